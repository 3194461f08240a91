"""Whether to trust a fit: its traced quantities, its verdict and the quality of its rows."""
