"""The Gaussian mixture copula: imputation and synthetic data."""
