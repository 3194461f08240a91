"""Gibbs blocks for one block of rows, which are independent given the parameters."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.state import FAR, Cells, Parameters, Regression
from gmcjax.gmc.warps import GRID, all_knots, rewarp
from gmcjax.numerics.compiling import settle
from gmcjax.numerics.draws import pick, to_normal, truncated_normal
from gmcjax.numerics.linalg import apply, diagonal, invert, log_det, whitener

SLOTS = 3  # The most gaps of one row that the label step integrates out.

Latent = Float[Array, "latent row"]
Labels = Int[Array, " row"]


class Laws(NamedTuple):
    """In each component: the law of z with eta integrated out, and of eta given z."""

    log_peak: Float[Array, " comp"]  # The log weight, plus the log density at the mean.
    mean: Float[Array, "comp latent"]
    precision: Float[Array, "comp latent latent"]
    eta_whiten: Float[Array, "comp factor factor"]  # W, with covariance W' W.
    eta_pull: Float[Array, "comp factor"]


def component_laws(parameters: Parameters) -> Laws:
    components, (loading, intercept, noise_var) = parameters.components, parameters.regression
    half = invert(components.whiten).mT @ loading.T
    whiten = whitener(half.mT @ half + diagonal(noise_var))
    return Laws(
        parameters.sticks.log_weight + log_det(whiten),
        components.mean @ loading.T + intercept,
        whiten.mT @ whiten,
        whitener(components.precision + (loading.T / noise_var) @ loading),
        apply(components.precision, components.mean),
    )


def uniform_cuts(cells: Cells) -> tuple[int, int]:
    """Return where a row's uniforms for z end, and those for the label. The rest are eta's."""
    first = sum(cells.owns.shape[-2:])
    return first, first + SLOTS + 2


def draw_latent(
    u: Float[Array, "latent+nominal row"],
    z: Latent,
    fitted: Latent,
    cells: Cells,
    parameters: Parameters,
) -> Latent:
    """Draw z given eta: independent normals, truncated to what the cells allow.

    A nominal column's winning utility is drawn above its best rival and the reference level's 0.
    Then the losing ones are drawn below it.
    """
    sd, knots = (
        jnp.sqrt(parameters.regression.noise_var)[:, None],
        all_knots(parameters.knots, len(z)),
    )
    # Bounds travel as slices of one array: a loop that overwrites its own input is not vectorised.
    bounds = rewarp(settle(jnp.stack([cells.low, cells.high])), GRID, knots)
    if len(cells.owns):
        won, owns = cells.outcome > 0, cells.owns.astype(float)
        rival = jnp.where(cells.owns[..., None] & ~won, z, 0).max(1)
        mean, spread = owns @ jnp.where(won, fitted, 0), (owns * sd.T) @ won.astype(float)
        mean, spread, rival = settle(jnp.stack([mean, spread, settle(rival)]))
        top = truncated_normal(u[len(z) :], mean, spread + 1e-9, rival, FAR)
        top = owns.T @ jnp.where(spread > 0, top, 0)
        bounds = jnp.where(cells.outcome == np.array([1, -1])[:, None, None], top, bounds)
    return settle(truncated_normal(u[: len(z)], fitted, sd, *settle(bounds)))


def choose_gaps(u: Float[Array, " row"], gaps: Bool[Array, "latent row"]) -> Int[Array, "slot row"]:
    """Return up to `SLOTS` gaps of each row, in a cyclic run from a random one.

    An unused slot points to a spare entry of its own, after the latent ones.
    """
    d, slot = len(gaps), np.arange(SLOTS)[:, None]
    so_far = np.tri(d) @ gaps.astype(float)
    count = so_far[-1]
    rank = jnp.floor(u * count) + slot
    rank = jnp.where(rank < count, rank, rank - count)
    cell = sum((so_far[j] <= rank).astype(jnp.int32) for j in range(d))
    return settle(jnp.where(slot < count, cell, d + slot))


def draw_labels(
    u: Float[Array, "slot+2 row"], z: Latent, gaps: Bool[Array, "latent row"], laws: Laws
) -> tuple[Labels, Latent]:
    """Draw labels with eta and a few gaps M integrated out, then z[M] given the label.

    With P a component's precision and r = P (z - mean), integrating adds
    r[M]' P[M, M]^-1 r[M] / 2 - logdet P[M, M] / 2 to its log weight, and
    z[M] ~ N(z[M] - P[M, M]^-1 r[M], P[M, M]^-1). Without this a bad fill pins its row.
    """
    (d, n), comps = z.shape, len(laws.mean)
    cell, size = choose_gaps(u[-1], gaps), d + SLOTS
    precision = jnp.pad(laws.precision, ((0, 0), (0, SLOTS), (0, SLOTS))) + np.diag(
        np.arange(size) >= d
    )
    pull = (precision[..., :d].reshape(-1, d) @ z).reshape(comps, size, n)
    shift = apply(precision[..., :d], laws.mean)
    # Sums over a short axis are written out: XLA vectorises those, and not a reduction's.
    square = sum(
        (pull[:, j] - shift[:, j, None]) * (z[j] - laws.mean[:, j, None]) for j in range(d)
    )

    first, second = np.tril_indices(SLOTS)
    pair = settle(cell[first] * size + cell[second])
    block = settle(_take(precision.reshape(comps, -1, 1), pair[None], 1))
    r = settle(_take(pull, cell[None], 1) - _take(shift[..., None], cell[None], 1))
    tril, white = _eliminate(block, r)
    logit = laws.log_peak[:, None] + (sum(w * w for w in white) - square) / 2
    label = pick(u[-2], settle(logit + jnp.log(math.prod(tril[a, a] for a in range(SLOTS)))))

    tril, white = _eliminate(*(_take(x, label[None, None], 0) for x in (block, r)))
    move: dict[int, Array] = {}
    for a in reversed(range(SLOTS)):
        later = sum(tril[c, a] * move[c] for c in range(a + 1, SLOTS))
        move[a] = (to_normal(u[a]) - white[a] - later) * tril[a, a]
    for a, step in settle(move).items():
        z += jnp.where(cell[a] == np.arange(d)[:, None], step, 0)
    return label, settle(z)


def _eliminate(
    block: Float[Array, "comp entry row"], r: Float[Array, "comp slot row"]
) -> tuple[dict[tuple[int, int], Array], list[Array]]:
    """Return the Cholesky factor L of packed matrices, with its diagonal inverted, and L^-1 r."""
    tril: dict[tuple[int, int], Array] = {}
    white: list[Array] = []
    for entry, (a, b) in enumerate(zip(*np.tril_indices(SLOTS), strict=True)):
        rest = block[:, entry] - sum(tril[a, c] * tril[b, c] for c in range(b))
        tril[a, b] = lax.rsqrt(rest) if a == b else rest * tril[b, b]
        if a == b:
            white.append((r[:, a] - sum(tril[a, c] * white[c] for c in range(a))) * tril[a, a])
    return tril, white


def draw_factors(
    u: Float[Array, "factor row"], z: Latent, label: Labels, regression: Regression, laws: Laws
) -> Float[Array, "factor row"]:
    """Draw eta given z and the label: normal, with precision P[h] + loading' loading / noise."""
    loading, intercept, noise_var = regression
    whiten = laws.eta_whiten

    def own(matrices: Float[Array, "comp factor factor"], x: Array) -> Array:
        # One product for all components is faster than gathering each row's matrix.
        every = (matrices.reshape(-1, len(x)) @ x).reshape(len(matrices), *x.shape)
        return _take(every, label[None, None], 0)[0]

    pull = (loading.T / noise_var) @ (z - intercept[:, None]) + _take(
        laws.eta_pull.T, label[None], 1
    )
    return own(whiten.mT, own(whiten, pull) + settle(to_normal(u)))


def _take(array: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(array, index, axis, mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS)
