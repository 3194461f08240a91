"""A chain's random starting state: warps, groups' means, regression fills and k-means."""

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri

from gmcjax.gmc.gibbs.regrouping import BUCKET
from gmcjax.gmc.model import terms
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.model.state import (
    FAR,
    Base,
    Cells,
    Components,
    Factors,
    Groups,
    Parameters,
    Regression,
    Rows,
    Shrinkage,
    Spread,
    State,
    Sticks,
)
from gmcjax.gmc.model.warp import GRID, Knots, rewarp
from gmcjax.gmc.run.costs import SAMPLE_ROWS
from gmcjax.gmc.run.screening import Layer

NOISE_SHARE = 0.2  # With factors: of what the other entries leave unexplained.
ROWS_PER_CLUSTER = 50  # Spare clusters are slow to empty, and cost accuracy until they do.
WARP_ROWS, WARP_ROUNDS, LEAST_RISE = 3000, 3, 0.05
PAIRS_AT_ONCE = 2**22  # Of a row and a group.

Latent = Float[np.ndarray, "latent row"]


def start_state(
    rng: np.random.Generator,
    cells: Cells,
    options: Options,
    layer: Layer | None,
    shifted: Bool[np.ndarray, "grouping latent"],
) -> State:
    """Return a state that is not in blocks, as `cells` are not."""
    u, gaps, comps = _inside_cells(rng, cells), cells.gaps, options.components
    groupings: list[Groups] = []
    ordered, some = len(u) - cells.owns.sum(), slice(None, None, -(-u.shape[1] // WARP_ROWS))
    knots = _normalising_knots(rng, u[:, some], gaps[:, some], ordered)
    for entry, own in zip(u, knots, strict=False):
        entry[:] = rewarp(entry, GRID, own)
    group, context = cells.group.copy(), np.zeros(u.shape[1], int)
    for own, entries in zip(group, shifted, strict=True):
        contexts = len(groupings[-1].effect) if groupings else comps
        groupings.append(_take_off_effects(rng, u, ~gaps, entries, own, context, contexts))
        context = own
    _fill_by_regression(rng, u, gaps)
    offset = None if layer is None else np.zeros(u.shape, np.float32)  # Coefficients start at 0.
    if layer is not None and (c := layer.grouping) is not None:
        z = u + sum(own.effect.T[:, member] for own, member in zip(groupings, group, strict=True))
        x = terms.features(layer.terms, z.astype(np.float32), knots)
        target = layer.terms.target[: layer.varying]
        seen_x = ~gaps[target] * x[: layer.varying]
        groupings[c] = _with_slopes(groupings[c], group[c], seen_x, u[target])
        slopes = [own.slope for own in groupings]
        offset = terms.offset(layer.terms, x, slopes, group).astype(np.float32)
        u -= ~gaps * offset
    eta, factors = _principal_factors(rng, u, options.factors) if options.factors else (u, None)

    k, n = eta.shape
    excess = options.hyperparameters(*u.shape).most_scale_df / 3
    few = np.sort(rng.permutation(n)[:SAMPLE_ROWS]) if n > SAMPLE_ROWS else slice(None)
    label = _k_means(rng, eta, eta[:, few], min(comps, n, 2 + n // ROWS_PER_CLUSTER))
    centres, total = _means(eta, label, comps), _covariance(eta[:, few]) + 0.01 * np.eye(k)
    within = _covariance(eta[:, few] - centres.T[:, label[few]]) + 1e-3 * np.eye(k)
    whiten, base = np.linalg.inv(np.linalg.cholesky(within)), options.fixed_base(k)
    parameters = Parameters(
        base or Base(within, np.full(k, 8), k + 1 + excess, 0),
        None if base else Spread(eta.mean(1), np.linalg.inv(total)),
        Components(centres, np.tile(whiten, (comps, 1, 1)), np.ones(comps)),
        Sticks(np.full(comps, -np.log(comps)), 1.0),
        factors,
        tuple(groupings),
        knots,
        np.ones((len(knots), 2)),
    )
    rows = Rows(u, eta[: options.factors], label.astype(np.int32), group, offset)
    parameters = jax.tree.map(lambda x: np.asarray(x, np.float32), parameters)
    return State(parameters._replace(terms=layer and layer.terms), rows)


def _with_slopes(
    groups: Groups,
    group: Int[np.ndarray, " row"],
    x: Float[np.ndarray, "varying row"],
    y: Float[np.ndarray, "varying row"],
) -> Groups:
    """Start from each group's own slopes. From 0, the clusters would take their place."""
    y = y - x * ((x * y).sum(1) / (x * x).sum(1).clip(1e-9))[:, None]
    products, squares = (
        np.array([np.bincount(group, row, len(groups.effect)) for row in own]).T
        for own in (x * y, x * x)
    )
    slope, centre = products / (squares + 0.5), np.pad(groups.spread.centre, (0, len(x)))
    precision = np.diag(np.r_[groups.spread.precision.diagonal(), 1 / slope.var(0).clip(1e-3)])
    return groups._replace(spread=Spread(centre, precision), slope=slope)


def _inside_cells(rng: np.random.Generator, cells: Cells) -> Latent:
    """Spread each z over its cell: at the middle, a category would start as a cluster for good."""
    z = rng.random(cells.low.shape, np.float32).clip(1e-6)
    for t, low, high, outcome in zip(z, cells.low, cells.high, cells.outcome, strict=True):
        if (known := outcome != 0).any():
            t[:] = np.where(outcome > 0, ndtri(0.5 + t / 2), ndtri(0.84 * t) - 1).clip(-5, 5)
        else:
            known = (low > -FAR) | (high < FAR)
            t[:] = ndtri(ndtr(low) * (1 - t) + ndtr(high) * t).clip(-5, 5).clip(low, high)
        t[~known] = t[known].mean() if known.any() else 0
    return z


def _normalising_knots(
    rng: np.random.Generator, score: Latent, gaps: Bool[np.ndarray, "latent row"], ordered: int
) -> Knots:
    """Return warps under which each column is normal with its gaps filled, not just its cells.

    Where gaps hide a tail the two differ widely, and the sampler is slow to go from one to the
    other, with its fills too short meanwhile.
    """
    knots = np.tile(GRID, (ordered, 1))
    for _ in range(WARP_ROUNDS):
        z = np.vstack([rewarp(score[:ordered], GRID, knots), score[ordered:]])
        _fill_by_regression(rng, z, gaps)
        filled_below = ((z[:ordered, None] < knots[..., None]) & gaps[:ordered, None]).sum(2)
        seen = (~gaps[:ordered]).sum(1, keepdims=True) + 1
        rises = np.diff(ndtri((seen * ndtr(GRID) + filled_below) / (z.shape[1] + 1)), prepend=0)
        rises[:, 1:] = rises[:, 1:].clip(LEAST_RISE)
        knots = rises.cumsum(1, np.float32)
    return knots


def _take_off_effects(
    rng: np.random.Generator,
    u: Latent,
    seen: Bool[np.ndarray, "latent row"],
    shifted: Bool[np.ndarray, " latent"],
    group: Int[np.ndarray, " row"],
    context: Int[np.ndarray, " row"],
    contexts: int,
) -> Groups:
    """Fill in the unknown groups by naive Bayes, and subtract shrunken means of groups from u."""
    known, size = group >= 0, -(-(group.max() + 1) // BUCKET) * BUCKET
    x, listed = seen * (u - u.mean(1, keepdims=True)), np.arange(size) <= group.max()
    count, total, squares = (
        np.array([np.bincount(group[known], own[known], size) for own in terms])
        for terms in (seen, x, x * x)
    )
    within = (squares - total**2 / count.clip(1)).sum(1) / (count - 1).clip(0).sum(1).clip(1) + 1e-3
    between = (squares.sum(1) / count.sum(1).clip(1) - within).clip(1e-3)
    weight = count + (within / between)[:, None]
    effect, variance = total / weight, within[:, None] * (1 + 1 / weight)

    pairs = np.bincount((context * size + group)[known], minlength=contexts * size)
    share = np.where(listed, pairs.reshape(-1, size).sum(0) / known.sum(), 1)
    log_chance = np.where(listed, np.log(pairs.reshape(-1, size) + 3 * share), -np.inf)
    terms = np.vstack(
        [-2 * effect / variance, 1 / variance, effect**2 / variance + np.log(variance)]
    )
    for rows in np.array_split(np.flatnonzero(~known), 1 + len(group) * size // PAIRS_AT_ONCE):
        misfit = np.vstack([x[:, rows], x[:, rows] ** 2, seen[:, rows]]).T @ terms
        logit = log_chance[context[rows]] - misfit / 2
        group[rows] = (logit + rng.gumbel(size=logit.shape)).argmax(1)
    effect += (count == 0) * listed * rng.normal(size=effect.shape) * np.sqrt(between)[:, None]
    # The sampler takes effects that are all exactly 0 for none.
    effect = (effect + 1e-6) * shifted[:, None]
    u -= seen * effect.astype(np.float32)[:, group]
    log_share = np.where(listed, np.log(share * listed.sum()), -FAR)
    spread = Spread(np.zeros(len(u)), np.diag(1 / between))
    return Groups(effect.T, spread, log_share, np.zeros((contexts, size)), 1.0)


def _fill_by_regression(
    rng: np.random.Generator, u: Latent, gaps: Bool[np.ndarray, "latent row"]
) -> None:
    for noisy in [False] * 8 + [True] * 2:
        covariance = _covariance(u)
        ridge = np.diag(0.05 * covariance.diagonal() + 1e-4)
        precision = np.linalg.inv(covariance + ridge).astype(np.float32)
        shift = precision @ u.mean(1)
        for j, gap in enumerate(gaps):
            u[j] -= gap * (precision[j] @ u - shift[j]) / precision[j, j]
            if noisy:
                u[j, gap] += rng.normal(size=gap.sum()) / np.sqrt(precision[j, j])


def _principal_factors(
    rng: np.random.Generator, u: Latent, k: int
) -> tuple[Float[np.ndarray, "factor row"], Factors]:
    d, mean = len(u), u.mean(1, keepdims=True)
    covariance = _covariance(u) + 0.01 * np.eye(d)
    noise_var = NOISE_SHARE / np.linalg.inv(covariance).diagonal()
    variance, axes = np.linalg.eigh(covariance - np.diag(noise_var))
    loading = np.pad(axes[:, ::-1], ((0, 0), (0, max(k - d, 0))))[:, :k]
    variance, weighted = np.pad(variance[::-1], (0, k))[:k].clip(0.02), loading.T / noise_var
    doubt = np.linalg.inv(np.diag(1 / variance) + weighted @ loading)
    eta = (doubt @ weighted).astype(np.float32) @ (u - mean)
    eta += np.linalg.cholesky(doubt).astype(np.float32) @ rng.standard_normal(eta.shape, np.float32)
    regression = Regression(loading, mean[:, 0], noise_var)
    return eta, Factors(regression, Shrinkage(np.ones((d, k)), np.ones(k)))


def _covariance(u: Latent) -> Float[np.ndarray, "latent latent"]:
    centred = u - u.mean(1, keepdims=True)
    return np.asarray(centred @ centred.T / u.shape[1], float)


def _means(
    eta: Float[np.ndarray, "factor row"], label: Int[np.ndarray, " row"], count: int
) -> Float[np.ndarray, "comp factor"]:
    totals = np.array([np.bincount(label, x, count) for x in eta])
    return (totals / np.bincount(label, minlength=count).clip(1)).T.astype(np.float32)


def _k_means(
    rng: np.random.Generator,
    eta: Float[np.ndarray, "factor row"],
    sample: Float[np.ndarray, "factor some"],
    count: int,
) -> Int[np.ndarray, " row"]:
    """Return labels, the largest cluster first, as stick-breaking expects."""
    centres = sample.T[rng.choice(sample.shape[1], count, replace=False)]
    for rows in [sample] * 7 + [eta]:
        nearness = rows.T @ centres.T
        label = np.subtract(nearness, (centres**2).sum(1) / 2, out=nearness).argmax(1)
        centres = _means(rows, label, count)
    return np.argsort(np.argsort(-np.bincount(label, minlength=count)))[label]
