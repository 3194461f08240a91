"""Gibbs blocks for the labels and factors of one block of rows."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.state import Parameters, Regression
from gmcjax.numerics.compiling import settle
from gmcjax.numerics.draws import pick, to_normal
from gmcjax.numerics.linalg import apply, diagonal, invert, log_det, whitener

SLOTS = 3  # The most gaps of one row that the label step integrates out.
LABEL_UNIFORMS = SLOTS + 2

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
    block = settle(take(precision.reshape(comps, -1, 1), pair[None], 1))
    r = settle(take(pull, cell[None], 1) - take(shift[..., None], cell[None], 1))
    tril, white = _eliminate(block, r)
    logit = laws.log_peak[:, None] + (sum(w * w for w in white) - square) / 2
    label = pick(u[-2], settle(logit + jnp.log(math.prod(tril[a, a] for a in range(SLOTS)))))

    tril, white = _eliminate(*(take(x, label[None, None], 0) for x in (block, r)))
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
    for entry, (a, b) in enumerate((i, j) for i in range(SLOTS) for j in range(i + 1)):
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
        return take(every, label[None, None], 0)[0]

    pull = (loading.T / noise_var) @ (z - intercept[:, None]) + take(
        laws.eta_pull.T, label[None], 1
    )
    return own(whiten.mT, own(whiten, pull) + settle(to_normal(u)))


def take(array: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(array, index, axis, mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS)
