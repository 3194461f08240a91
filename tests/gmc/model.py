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
    Terms,
)

ORDERED, LATENT, FACTORS, COMPS = 4, 6, 2, 3
DFS = np.array([2.0, 8, 40, 300])
GROUPS, PADDED = (4, 3), 16
GRID = np.linspace(-2.4, 2.4, 9)
PRIOR = Prior(*np.float32([2, 2, 3, 1.5, 6, 5, 4, 30]))
PUBLISHED = Base(np.array([[2.0, 0.6], [0.6, 1.0]]), np.full(2, 5.0), 0.0, 0.7)
# The scores that divide a count, an ordinal and a binary column. The first column is continuous.
CUTS = [np.arange(-0.5, 4, 0.4), np.array([-0.8, 0.1, 0.9]), np.array([0.3])]
# Two layers, since a column is a parent or a target: each slot's target, and the parents.
LAYERS = {
    "ordered parents": ([1, 1, 4, 2, 1], [0, 3, 0, 0]),
    "nominal parent": ([0, 0, 0, 3, 0], [1, 4, 2, 5]),
}
SLAB_SD, ODDS = 0.5, np.array([0, 3, 1, 2, 0.5])  # The first slot has only random slopes.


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


def draw_groups(rng, size, contexts, slopes=0):
    spread, vectors = draw_spread(rng, LATENT + slopes, PADDED)
    effect, slope = vectors[:, :LATENT], vectors[:, LATENT:] if slopes else None
    log_share = np.where(np.arange(PADDED) < size, np.log(rng.exponential(size=PADDED)), -FAR)
    evenness, shape = rng.lognormal(0, 2), (contexts, PADDED)
    log_gamma = np.log(rng.gamma(evenness + 1, size=shape)) - rng.exponential(size=shape) / evenness
    return Groups(effect, spread, log_share, log_gamma - np.log(evenness), evenness, slope)


def draw_terms(rng, layer):
    """The table of slots that stands for `features_of`, with coefficients from their prior."""
    target, parent = map(np.int32, LAYERS[layer])
    staircase, rivals = np.zeros((2, 4, 5)), np.zeros((4, LATENT), bool)
    if layer == "ordered parents":
        staircase[:, 1, :2] = [0, 0.3], [-1, 2.5]
        factor = [[0, 0, 1, 0, 1], [0, 0, 0, 0, 0]]
    else:
        staircase[:, 1, :2] = staircase[:, 3, :2] = [0, 0], [-1, 2.5]
        staircase[:, 2, :4] = [0, *CUTS[1]], [-1.5, 1, 1, 1]
        rivals[1, 5] = rivals[3, 4] = True
        factor = [[0, 0, 1, 0, 2], [0, 0, 0, 0, 3]]
    line, one, step = [0, 1, 0, 0], [0, 0, 0, 1], [0.5, -0.5, 3, -1]
    basis = np.array([[line, line, line, step, line], [one, line, line, one, line]], float)
    return Terms(
        target,
        parent,
        rivals,
        staircase,
        np.int32(factor),
        basis.transpose(2, 0, 1),
        centre=np.array([0, 1, 0.2, 0, 0]),
        log_odds=np.r_[-FAR, np.log(ODDS[1:])],
        coefficient=rng.normal(0, SLAB_SD, 5) * (rng.random(5) < ODDS / (1 + ODDS)),
    )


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


def draw_prior(rng, prior=PRIOR, published=False, layer=None):
    """The published model has factors. The other has the learned prior and two groupings.

    With one of the `LAYERS`, the first grouping has a random slope.
    """
    if published:
        base, size, spread = PUBLISHED, np.ones(COMPS), None
        precision = [wishart(rng, base.df[0], np.linalg.inv(base.scale)) for _ in size]
        root = np.linalg.cholesky(np.linalg.inv(precision))
        mean = (root @ rng.normal(size=(COMPS, FACTORS, 1)))[..., 0] / base.kappa**0.5
        whiten = np.tril(np.linalg.inv(root))
    else:
        size, most = rng.gamma(3, 1 / 3, COMPS), float(prior.most_scale_df)
        excess = rng.lognormal(np.log(most / 3), 1.5, 40)
        scale_df = LATENT + 1 + excess[excess < most][0]
        scale = wishart(rng, scale_df, np.diag(1 / rng.gamma(3, size=LATENT)) / scale_df)
        base = Base(scale, rng.choice(DFS, LATENT), scale_df, 0.0)
        whiten = np.array([draw_regressions(rng, base, own) for own in size])
        spread, mean = draw_spread(rng, LATENT, COMPS)
    alpha = rng.gamma(prior.a_alpha, 1 / prior.b_alpha)
    log_left = -rng.exponential(size=COMPS - 1) / alpha  # 1 - V is Beta(alpha, 1).
    log_weight = np.r_[np.log(-np.expm1(log_left)), 0] + np.r_[0, log_left.cumsum()]
    knots = np.pad(0.6 * rng.gamma(4, 1 / 4, (ORDERED, 8)), ((0, 0), (1, 0))).cumsum(1)
    groupings = zip(GROUPS, (COMPS, PADDED), (int(layer is not None), 0), strict=True)
    return Parameters(
        base,
        spread,
        Components(mean, whiten, size),
        Sticks(log_weight, alpha),
        draw_factors(rng, prior) if published else None,
        () if published else tuple(draw_groups(rng, *sizes) for sizes in groupings),
        knots - knots[:, 4:5] + rng.normal(size=(ORDERED, 1)),
        rng.lognormal(0, 0.25, (ORDERED, 2)),
        layer and draw_terms(rng, layer),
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


def layered(rng, layer):
    """As `grouped`, with every term in use and telling random slopes."""
    parameters = grouped(rng)
    first, second = parameters.groupings
    spread = Spread(np.zeros(LATENT + 1), 4 * np.eye(LATENT + 1))
    first = first._replace(spread=spread, slope=np.resize([0.8, -0.6, 0.2, -0.2], (PADDED, 1)))
    terms = draw_terms(rng, layer)._replace(coefficient=np.array([0, 0.5, -0.6, 0.5, 0.4]))
    return single(parameters._replace(groupings=(first, second), terms=terms))


def draw_rows(rng, parameters, n):
    weight = np.exp(np.float64(parameters.sticks.log_weight))
    context = label = rng.choice(COMPS, n, p=weight / weight.sum()).astype("i4")
    group = np.zeros((len(parameters.groupings), n), "i4")
    for own, groups in zip(group, parameters.groupings, strict=True):
        chance = special.softmax(np.float64(groups.log_share + groups.log_affinity), 1)
        context = own[:] = (chance.cumsum(1)[context] < rng.random((n, 1))).sum(1)
    eta = draw_in_components(rng, parameters.components, label)
    if parameters.factors is None:
        return Rows(eta, eta[:0], label, group, offset_of(parameters, eta, group))
    return Rows(draw_u(rng, parameters.regression, eta), eta, label, group)


def draw_in_components(rng, components, label):
    """Takes leading axes, as the functions below do."""
    mean = np.take_along_axis(components.mean, label[..., None], -2)
    root = np.take_along_axis(np.linalg.inv(components.whiten), label[..., None, None], -3)
    return (mean + (root @ rng.normal(size=(*mean.shape, 1)))[..., 0]).mT


def draw_u(rng, regression, eta):
    fitted = regression.loading @ eta + regression.intercept[..., None]
    return rng.normal(fitted, np.sqrt(regression.noise_var)[..., None])


def with_effects(parameters, u, group):
    effects = (
        np.take_along_axis(own.effect, group[..., c, :, None], -2).mT
        for c, own in enumerate(parameters.groupings)
    )
    return u + sum(effects)


def features_of(parameters, u, group):
    """A line, a square, a product with a level, a step and another product, and their targets."""
    z = with_effects(parameters, u, group)
    score = np.moveaxis(follow(z[..., :ORDERED, :], parameters.knots, GRID), -2, 0)
    if parameters.terms.parent.flat[0] == 0:
        x, level = score[0].clip(-4, 4), np.where(score[3] > CUTS[2], 1.5, -1)
        last, layer = level * x, "ordered parents"
    else:
        a, b = z[..., 4, :], z[..., 5, :]
        x, level = score[1].clip(-4, 4), np.where((a > 0) & (a > b), 1.5, -1)
        grade = np.searchsorted(CUTS[1], score[2]) - 1.5
        last, layer = grade * np.where((b > 0) & (b > a), 1.5, -1), "nominal parent"
    step = 3 * (x > 0.5) - x / 2 - 1
    return np.stack([x, x**2 - 1, level * x - 0.2, step, last], -2), LAYERS[layer][0]


def offset_of(parameters, u, group):
    """The sum of (coefficient + the group's slope) * feature."""
    if parameters.terms is None:
        return None
    (x, targets), offset = features_of(parameters, u, group), np.zeros_like(u)
    slope = np.take_along_axis(parameters.groupings[0].slope[..., 0], group[..., 0, :], -1)
    for s, target in enumerate(targets):
        coefficient = parameters.terms.coefficient[..., s, None] + slope * (s == 0)
        offset[..., target, :] += coefficient * x[..., s, :]
    return offset


def z_of(parameters, u, group):
    z = with_effects(parameters, u, group)
    return z if parameters.terms is None else z + offset_of(parameters, u, group)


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
