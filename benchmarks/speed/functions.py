"""The public functions of arrays and files, each on so many rows."""

import numpy as np

from benchmarks.speed.worker import Task

RHO = 0.5


def density(tool: str, rows: int) -> Task:
    """The log density of a Gaussian copula of three variables."""
    shares = np.random.default_rng(0).uniform(0.001, 0.999, (3, rows))
    if tool == "statsmodels":
        from statsmodels.distributions.copula.api import GaussianCopula

        copula = GaussianCopula(RHO + (1 - RHO) * np.eye(3), k_dim=3)
        return Task(lambda: copula.logpdf(shares.T))
    from gmcjax.copula_lpdfs import multivar_gaussian_copula_lpdf as lpdf

    named, rhos = dict(zip("abc", shares, strict=True)), dict.fromkeys(["ab", "ac", "bc"], RHO)
    return Task(lambda: lpdf(named, rhos))


def h_function(rows: int) -> Task:
    from gmcjax.copulas import StudentT

    shares = np.random.default_rng(0).uniform(0.001, 0.999, (2, rows))
    return Task(lambda: StudentT().h(*shares, rho=RHO, df=4))


def constrained_normal(tool: str, rows: int) -> Task:
    """The log density of eight shares that sum to one."""
    mean, covariance = np.full(8, 1 / 8), (np.eye(8) - 1 / 8) / 8000
    shares = np.random.default_rng(0).multinomial(1000, mean, rows) / 1000
    if tool == "scipy":
        from scipy.stats import multivariate_normal

        return Task(lambda: multivariate_normal.logpdf(shares, mean, covariance, True))
    from gmcjax.distributions import ConstrainedNormal

    return Task(lambda: np.asarray(ConstrainedNormal(mean, covariance).log_prob(shares)))


def read_table(tool: str, path: str) -> Task:
    if tool == "pandas":
        from pandas import read_csv

        return Task(lambda: read_csv(path))
    from gmcjax import read_table

    return Task(lambda: read_table(path))


def write_table(tool: str, rows: int, path: str) -> Task:
    from benchmarks.scale import mixed_table
    from gmcjax import write_table

    table = mixed_table(rows)
    if tool == "pandas":
        return Task(lambda: table.to_csv(path, index=False))
    return Task(lambda: write_table(table, path))


def gelman_rubin(rows: int) -> Task:
    from gmcjax.diagnostics import gelman_rubin

    draws = np.random.default_rng(0).normal(size=(4, rows // 4, 5))
    return Task(lambda: gelman_rubin(draws))
