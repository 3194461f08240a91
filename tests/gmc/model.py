"""The mixture copula's prior and likelihood in NumPy and SciPy: the oracle for the sampler."""

import jax
import numpy as np
from scipy import stats

from gmcjax.gmc.state import (
    FAR,
    Base,
    Cells,
    Components,
    Parameters,
    Prior,
    Regression,
    Rows,
    Shrinkage,
    Sticks,
)

ORDERED, LATENT, FACTORS, COMPS = 4, 6, 2, 3
GRID = np.linspace(-2.4, 2.4, 9)
PRIOR = Prior(*np.float32([2, 2, 3, 1.5, 6, 5, 4]), np.bool_(True))
# The scores that divide a count, an ordinal and a binary column. The first column is continuous.
CUTS = [np.arange(-0.5, 4, 0.4), np.array([-0.8, 0.1, 0.9]), np.array([0.3])]


def single(tree):
    return jax.tree.map(
        lambda x: np.asarray(x, "f4" if np.asarray(x).dtype.kind == "f" else None), tree
    )


def draw_prior(rng, prior=PRIOR):
    k, d = FACTORS, LATENT
    df = k + 1 + rng.lognormal(np.log(k), 1.5)
    scale = df * stats.wishart.rvs(k + 2, 0.3 * np.eye(k) / (k + 2), random_state=rng)
    kappa = rng.exponential()
    covariance = stats.invwishart.rvs(df, scale, size=COMPS, random_state=rng)
    root = np.linalg.cholesky(covariance)
    mean = (root @ rng.normal(size=(COMPS, k, 1)))[..., 0] / np.sqrt(kappa)
    alpha = rng.gamma(prior.a_alpha, 1 / prior.b_alpha)
    log_left = -rng.exponential(size=COMPS - 1) / alpha  # 1 - V is Beta(alpha, 1).
    log_weight = np.r_[np.log(-np.expm1(log_left)), 0] + np.r_[0, log_left.cumsum()]
    local = rng.gamma(prior.nu / 2, 2 / prior.nu, (d, k))
    decay = rng.gamma([prior.a1, *[prior.a2] * (k - 1)])
    loading = rng.normal(size=(d, k)) / np.sqrt(local * decay.cumprod())
    knots = np.pad(0.6 * rng.gamma(4, 1 / 4, (ORDERED, 8)), ((0, 0), (1, 0))).cumsum(1)
    return Parameters(
        Base(scale, df, kappa),
        Components(mean, np.linalg.inv(root)),
        Sticks(log_weight, alpha),
        Regression(loading, rng.normal(size=d), prior.b_sigma / rng.gamma(prior.a_sigma, size=d)),
        Shrinkage(local, decay),
        knots - knots[:, 4:5] + rng.normal(size=(ORDERED, 1)),
        rng.lognormal(0, 0.25, (ORDERED, 2)),
    )


def separated(rng):
    """Parameters with distinct components and strong loadings."""
    parameters = draw_prior(rng)
    root = np.tril(rng.normal(0, 0.3, (COMPS, FACTORS, FACTORS)), -1) + np.eye(FACTORS)
    components = Components(
        np.array([[-1.0, 0], [1, 0.5], [0, -1]]), np.linalg.inv(root * [[[0.3]], [[0.5]], [[0.8]]])
    )
    regression = Regression(
        rng.normal(0, 0.9, (LATENT, FACTORS)),
        rng.normal(0, 0.3, LATENT),
        rng.uniform(0.1, 0.4, LATENT),
    )
    sticks = Sticks(np.log([0.5, 0.3, 0.2]), 1.0)
    return single(parameters._replace(components=components, regression=regression, sticks=sticks))


def draw_rows(rng, parameters, n):
    weight = np.exp(np.float64(parameters.sticks.log_weight))
    label = rng.choice(COMPS, n, p=weight / weight.sum()).astype("i4")
    mean, whiten = parameters.components
    eta = (
        mean[label] + (np.linalg.inv(whiten)[label] @ rng.normal(size=(n, FACTORS, 1)))[..., 0]
    ).T
    return Rows(draw_z(rng, parameters.regression, eta), eta, label)


def draw_z(rng, regression, eta):
    fitted = regression.loading @ eta + regression.intercept[..., None]
    return rng.normal(fitted, np.sqrt(regression.noise_var)[..., None])


def follow(x, old, new):
    """The broken line through (old, new), with its ends extended. Takes leading axes."""
    old, new = np.broadcast_arrays(old, new)
    piece = (x[..., None] > old[..., None, 1:-1]).sum(-1)
    x0, x1, y0, y1 = (np.take_along_axis(a, piece + i, -1) for a in (old, new) for i in (0, 1))
    return y0 + (x - x0) * (y1 - y0) / (x1 - x0)


def observe(z, knots, gaps):
    """What a table shows of z: `gaps` has a row for each of the five columns."""
    score = follow(z[..., :ORDERED, :], knots, GRID)
    low, high = np.full(z.shape, -FAR), np.full(z.shape, FAR)
    low[..., 0, :] = high[..., 0, :] = score[..., 0, :]
    for j, cuts in enumerate(CUTS, 1):
        place, edges = np.searchsorted(cuts, score[..., j, :]), np.r_[-FAR, cuts, FAR]
        low[..., j, :], high[..., j, :] = edges[place], edges[place + 1]
    utility, outcome = z[..., ORDERED:, :], np.zeros(z.shape, "i1")
    outcome[..., ORDERED:, :] = np.where(utility == utility.max(-2, keepdims=True).clip(0), 1, -1)
    hidden = gaps[..., [0, 1, 2, 3, 4, 4], :]
    return Cells(
        np.where(hidden, -FAR, low).astype("f4"),
        np.where(hidden, FAR, high).astype("f4"),
        outcome * ~hidden,
        np.broadcast_to(np.arange(LATENT) >= ORDERED, (*z.shape[:-2], 1, LATENT)),
        np.ones((*z.shape[:-2], z.shape[-1]), bool),
    )


def component_moments(parameters):
    """The mean and covariance of z in each component."""
    (mean, whiten), (loading, intercept, noise_var) = jax.tree.map(
        np.float64, (parameters.components, parameters.regression)
    )
    covariance = loading @ np.linalg.inv(whiten.mT @ whiten) @ loading.T + np.diag(noise_var)
    return mean @ loading.T + intercept, covariance
