"""The mean of 1000 values from N(theta, 1) under a N(0, 10^2) prior: exact ABC posteriors."""

import jax
import numpy as np
import numpyro.distributions as dist
from scipy import stats
from scipy.special import ndtr

from gmcjax.inference.diagnostics import bulk_ess

N, YBAR = 1000, 3.3883518580616596
PRIOR = {"theta": dist.Normal(0, 10)}
MARGINAL = stats.norm(0, (100 + 1 / N) ** 0.5)


def simulate_values(key, params):
    return params["theta"] + jax.random.normal(key, (N,))


def simulate_mean(key, params):
    return params["theta"] + jax.random.normal(key) / N**0.5


def law_on(grid, density):
    """Return the CDF of a density that is known up to a factor on a fine, even grid."""
    mass = (np.cumsum(density) - density / 2) / density.sum()
    return lambda x: np.interp(x, grid, mass)


def exact_cdf(ybar, epsilon):
    theta = np.linspace(ybar - epsilon - 0.3, ybar + epsilon + 0.3, 20_001)
    hit = ndtr(N**0.5 * (ybar + epsilon - theta)) - ndtr(N**0.5 * (ybar - epsilon - theta))
    return law_on(theta, stats.norm.pdf(theta, 0, 10) * hit)


def assert_share(events, share):
    """Compare the share of (chain, draw) events with the truth, by their effective sample size."""
    ess = min(bulk_ess(events[None].astype(float))[0], events.size)
    assert abs(events.mean() - share) < 4.5 * (share * (1 - share) / ess) ** 0.5


def assert_chains_follow(chains, cdf):
    for level in (0.025, 0.25, 0.5, 0.75, 0.975):
        assert_share(cdf(chains) < level, level)


def posterior(result, name="theta"):
    return result.groups["posterior"].values[name]
