"""The mixture copula's prior and likelihood in NumPy and SciPy: the oracle for the sampler."""

import jax
import numpy as np
from scipy import special

from gmcjax.gmc.model.state import (
    FAR,
    Base,
    Cells,
    Components,
    Factors,
    Groups,
    Parameters,
    Prior,
    Regression,
    Rows,
    Shrinkage,
    Spread,
    Sticks,
)

ORDERED, LATENT, FACTORS, COMPS = 4, 6, 2, 3
DFS = np.array([2.0, 8, 40, 300])
GROUPS, PADDED = (4, 3), 16
GRID = np.linspace(-2.4, 2.4, 9)
PRIOR = Prior(*np.float32([2, 2, 3, 1.5, 6, 5, 4]))
PUBLISHED = Base(np.array([[2.0, 0.6], [0.6, 1.0]]), np.full(2, 5.0), 0.0, 0.7)
# The scores that divide a count, an ordinal and a binary column. The first column is continuous.
CUTS = [np.arange(-0.5, 4, 0.4), np.array([-0.8, 0.1, 0.9]), np.array([0.3])]


def single(tree):
    return jax.tree.map(
        lambda x: np.asarray(x, "f4" if np.asarray(x).dtype.kind == "f" else None), tree
    )


def wishart(rng, df, scale):
    """Bartlett's construction, which is many times quicker than SciPy's checks."""
    k = len(scale)
    root = np.tril(rng.normal(size=(k, k)), -1) + np.diag(rng.chisquare(df - np.arange(k)) ** 0.5)
    root = np.linalg.cholesky(scale) @ root
    return root @ root.T


def draw_spread(rng, k, count):
    """Huang and Wand's prior, and vectors from the law that it gives."""
    precision = wishart(rng, 4 + k - 1, np.diag(1 / (2 * 4 * rng.gamma(0.5, size=k))))
    vectors = rng.normal(size=(count + 1, k)) @ np.linalg.inv(np.linalg.cholesky(precision))
    centre = vectors[0] / 0.1**0.5
    return Spread(centre, precision), centre + vectors[1:]


def draw_factors(rng, prior):
    local = rng.gamma(prior.nu / 2, 2 / prior.nu, (LATENT, FACTORS))
    decay = rng.gamma([prior.a1, *[prior.a2] * (FACTORS - 1)])
    loading = rng.normal(size=local.shape) / np.sqrt(local * decay.cumprod())
    noise_var = prior.b_sigma / rng.gamma(prior.a_sigma, size=LATENT)
    return Factors(Regression(loading, rng.normal(size=LATENT), noise_var), Shrinkage(local, decay))


def draw_groups(rng, size, contexts):
    spread, effect = draw_spread(rng, LATENT, PADDED)
    log_share = np.where(np.arange(PADDED) < size, np.log(rng.exponential(size=PADDED)), -FAR)
    evenness, shape = rng.lognormal(0, 2), (contexts, PADDED)
    log_gamma = np.log(rng.gamma(evenness + 1, size=shape)) - rng.exponential(size=shape) / evenness
    return Groups(effect, spread, log_share, log_gamma - np.log(evenness), evenness)


def draw_regressions(rng, base, size):
    """The root of a precision, from each entry's normal-gamma regression on the earlier ones."""
    scale, whiten = size * base.scale, np.zeros_like(base.scale)
    for j, df in enumerate(base.df):
        inverse = np.linalg.inv(scale[:j, :j])
        slope = inverse @ scale[:j, j]
        precision = rng.chisquare(df) / df / (scale[j, j] - slope @ scale[:j, j])
        slope += np.linalg.cholesky(inverse / df / precision) @ rng.normal(size=j)
        whiten[j, : j + 1] = precision**0.5 * np.r_[-slope, 1]
    return whiten


def draw_prior(rng, prior=PRIOR, published=False):
    """The published model has factors. The other has the learned prior and two groupings."""
    if published:
        base, size, spread = PUBLISHED, np.ones(COMPS), None
        precision = [wishart(rng, base.df[0], np.linalg.inv(base.scale)) for _ in size]
        root = np.linalg.cholesky(np.linalg.inv(precision))
        mean = (root @ rng.normal(size=(COMPS, FACTORS, 1)))[..., 0] / base.kappa**0.5
        whiten = np.tril(np.linalg.inv(root))
    else:
        size, excess = rng.gamma(3, 1 / 3, COMPS), rng.lognormal(np.log(10), 1.5, 40)
        scale_df = LATENT + 1 + excess[excess < 30][0]
        scale = wishart(rng, scale_df, np.diag(1 / rng.gamma(3, size=LATENT)) / scale_df)
        base = Base(scale, rng.choice(DFS, LATENT), scale_df, 0.0)
        whiten = np.array([draw_regressions(rng, base, own) for own in size])
        spread, mean = draw_spread(rng, LATENT, COMPS)
    alpha = rng.gamma(prior.a_alpha, 1 / prior.b_alpha)
    log_left = -rng.exponential(size=COMPS - 1) / alpha  # 1 - V is Beta(alpha, 1).
    log_weight = np.r_[np.log(-np.expm1(log_left)), 0] + np.r_[0, log_left.cumsum()]
    knots = np.pad(0.6 * rng.gamma(4, 1 / 4, (ORDERED, 8)), ((0, 0), (1, 0))).cumsum(1)
    groupings = zip(GROUPS, (COMPS, PADDED), strict=True)
    return Parameters(
        base,
        spread,
        Components(mean, whiten, size),
        Sticks(log_weight, alpha),
        draw_factors(rng, prior) if published else None,
        () if published else tuple(draw_groups(rng, *sizes) for sizes in groupings),
        knots - knots[:, 4:5] + rng.normal(size=(ORDERED, 1)),
        rng.lognormal(0, 0.25, (ORDERED, 2)),
    )


def separated(rng):
    """Parameters with distinct components and strong loadings."""
    parameters = draw_prior(rng, published=True)
    root = np.tril(rng.normal(0, 0.3, (COMPS, FACTORS, FACTORS)), -1) + np.eye(FACTORS)
    whiten = np.linalg.inv(root * [[[0.3]], [[0.5]], [[0.8]]])
    components = Components(np.array([[-1.0, 0], [1, 0.5], [0, -1]]), whiten, np.ones(COMPS))
    regression = Regression(
        rng.normal(0, 0.9, (LATENT, FACTORS)),
        rng.normal(0, 0.3, LATENT),
        rng.uniform(0.1, 0.4, LATENT),
    )
    sticks, factors = Sticks(np.log([0.5, 0.3, 0.2]), 1.0), parameters.factors
    factors = factors._replace(regression=regression)
    return single(parameters._replace(components=components, factors=factors, sticks=sticks))


def grouped(rng):
    """The same law of u without factors, and two groupings of telling effects and affinities."""
    parameters = separated(rng)
    mean, covariance = component_moments(parameters)
    components = Components(mean, np.linalg.inv(np.linalg.cholesky(covariance)), np.ones(COMPS))
    groupings = tuple(
        own._replace(
            effect=rng.normal(0, 0.5, own.effect.shape),
            spread=Spread(np.zeros(LATENT), 4 * np.eye(LATENT)),
            log_share=own.log_share.clip(max=0) * (own.log_share == -FAR),
            log_affinity=rng.normal(size=own.log_affinity.shape),
        )
        for own in draw_prior(rng).groupings
    )
    return single(parameters._replace(components=components, factors=None, groupings=groupings))


def draw_rows(rng, parameters, n):
    weight = np.exp(np.float64(parameters.sticks.log_weight))
    context = label = rng.choice(COMPS, n, p=weight / weight.sum()).astype("i4")
    group = np.zeros((len(parameters.groupings), n), "i4")
    for own, groups in zip(group, parameters.groupings, strict=True):
        chance = special.softmax(np.float64(groups.log_share + groups.log_affinity), 1)
        context = own[:] = (chance.cumsum(1)[context] < rng.random((n, 1))).sum(1)
    eta = draw_in_components(rng, parameters.components, label)
    if parameters.factors is None:
        return Rows(eta, eta[:0], label, group)
    return Rows(draw_u(rng, parameters.regression, eta), eta, label, group)


def draw_in_components(rng, components, label):
    """Takes leading axes, as the functions below do."""
    mean = np.take_along_axis(components.mean, label[..., None], -2)
    root = np.take_along_axis(np.linalg.inv(components.whiten), label[..., None, None], -3)
    return (mean + (root @ rng.normal(size=(*mean.shape, 1)))[..., 0]).mT


def draw_u(rng, regression, eta):
    fitted = regression.loading @ eta + regression.intercept[..., None]
    return rng.normal(fitted, np.sqrt(regression.noise_var)[..., None])


def z_of(parameters, u, group):
    effects = (
        np.take_along_axis(own.effect, group[..., c, :, None], -2).mT
        for c, own in enumerate(parameters.groupings)
    )
    return u + sum(effects)


def follow(x, old, new):
    """The broken line through (old, new), with its ends extended."""
    old, new = np.broadcast_arrays(old, new)
    piece = (x[..., None] > old[..., None, 1:-1]).sum(-1)
    x0, x1, y0, y1 = (np.take_along_axis(a, piece + i, -1) for a in (old, new) for i in (0, 1))
    return y0 + (x - x0) * (y1 - y0) / (x1 - x0)


def observe(parameters, u, group, gaps):
    """What a table shows: `gaps` has a row for each of the five columns, then for each grouping."""
    z = z_of(parameters, u, group)
    score = follow(z[..., :ORDERED, :], parameters.knots, GRID)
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
        np.where(gaps[..., 5 : 5 + group.shape[-2], :], -1, group),
        np.broadcast_to(np.arange(LATENT) >= ORDERED, (*z.shape[:-2], 1, LATENT)),
        np.ones((*z.shape[:-2], z.shape[-1]), bool),
    )


def component_moments(parameters):
    """The mean and covariance of u in each component."""
    (mean, whiten, _), (loading, intercept, noise_var) = jax.tree.map(
        np.float64, (parameters.components, parameters.regression)
    )
    covariance = loading @ np.linalg.inv(whiten.mT @ whiten) @ loading.T + np.diag(noise_var)
    return mean @ loading.T + intercept, covariance
