"""Checks whose tolerances come from theory. Each fails a right sampler once in 10,000 seeds."""

import numpy as np
from scipy import stats

LEVEL = 1e-4


def assert_follows(draws, cdf):
    assert stats.kstest(np.asarray(draws, float).ravel(), cdf).pvalue > LEVEL


def assert_alike(first, second):
    assert stats.ks_2samp(np.asarray(first), np.asarray(second)).pvalue > LEVEL


def assert_normal(draws, mean, covariance):
    """Draws are (draw, dim). The mean and covariance may differ by draw."""
    error = np.asarray(draws, float) - mean
    white = np.linalg.solve(np.linalg.cholesky(covariance), error[..., None])[..., 0]
    for coordinate in white.T:
        assert_follows(coordinate, stats.norm.cdf)
    assert_follows((white**2).sum(1), stats.chi2(white.shape[1]).cdf)


def assert_shares(choices, shares):
    counts = np.bincount(np.asarray(choices), minlength=len(shares))
    assert stats.chisquare(counts, counts.sum() * shares / np.sum(shares)).pvalue > LEVEL
