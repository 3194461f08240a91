"""Gibbs blocks for the labels and factors of one block of rows."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.state import Parameters
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import pick, to_normal
from gmcjax.numerics.linalg import apply, diagonal, invert, log_det, whitener

SLOTS = 3  # The most gaps of one row that the label step integrates out.
LABEL_UNIFORMS = SLOTS + 2

Latent = Float[Array, "latent row"]
Labels = Int[Array, " row"]


class ComponentLaws(NamedTuple):
    """In each component: the law of u, with eta integrated out."""

    log_weight: Float[Array, " comp"]
    mean: Float[Array, "comp latent"]
    whiten: Float[Array, "comp latent latent"]
    precision: Float[Array, "comp latent latent"]
    log_peak: Float[Array, " comp"]  # The log weight, plus the log density at the mean.
    variance: Float[Array, "comp latent"]


def component_laws(parameters: Parameters) -> ComponentLaws:
    mean, whiten, _ = parameters.components
    if parameters.factors is not None:
        loading, intercept, noise_var = parameters.regression
        half = invert(whiten).mT @ loading.T
        mean, whiten = mean @ loading.T + intercept, whitener(half.mT @ half + diagonal(noise_var))
    log_weight, variance = parameters.sticks.log_weight, (invert(whiten) ** 2).sum(2)
    log_peak = log_weight + log_det(whiten)
    return ComponentLaws(log_weight, mean, whiten, whiten.mT @ whiten, log_peak, variance)


def pulls(
    u: Latent, precision: Float[Array, "comp entry latent"], laws: ComponentLaws
) -> tuple[Float[Array, "row entry comp"], Float[Array, "row comp"]]:
    """Return P (u - mean), and the log of each component's weight times its density.

    Components lie on the last axis, so that what a row gathers for all of them is contiguous.
    """
    (d, n), (comps, size, _) = u.shape, precision.shape
    table = jnp.concatenate([precision, -apply(precision, laws.mean)[..., None]], 2).T
    rows = barrier(jnp.pad(u.T, ((0, 0), (0, 1)), constant_values=1))
    pull = (rows @ table.reshape(d + 1, -1)).reshape(n, size, comps)
    # Sums over a short axis are written out: XLA vectorises those, and not a reduction's.
    mean = barrier(laws.mean.T)
    square = sum(pull[:, j] * (rows[:, j, None] - mean[j]) for j in range(d))
    return pull, barrier(laws.log_peak - square / 2)


def log_joint(u: Latent, label: Labels, laws: ComponentLaws) -> Float[Array, " row"]:
    """Return the log of the weight times the density, in each row's own component."""
    d, centred = len(u), barrier(u.T - look_up(laws.mean, label))
    # Each gather is of one contiguous run, padded to whole vector registers.
    columns = barrier(jnp.pad(laws.whiten.transpose(2, 0, 1), ((0, 0), (0, 0), (0, -d % 8))))
    gather = jax.jit(look_up)  # So that it is traced only once.
    white = barrier(sum(gather(columns[j], label) * centred[:, j, None] for j in range(d)))
    return look_up(laws.log_peak, label) - white**2 @ np.full(white.shape[1], 0.5, np.float32)


def choose_gaps(
    uniforms: Float[Array, " row"], gaps: Bool[Array, "latent row"]
) -> Int[Array, "slot row"]:
    """Return up to `SLOTS` gaps of each row, in a cyclic run from a random one.

    An unused slot points to a spare entry of its own, after the latent ones.
    """
    d, slot = len(gaps), np.arange(SLOTS)[:, None]
    so_far = np.tri(d) @ gaps.astype(float)
    count = so_far[-1]
    rank = jnp.floor(uniforms * count) + slot
    rank = jnp.where(rank < count, rank, rank - count)
    cell = sum((so_far[j] <= rank).astype(jnp.int32) for j in range(d))
    return barrier(jnp.where(slot < count, cell, d + slot))


def draw_labels(
    uniforms: Float[Array, "slot+2 row"],
    u: Latent,
    gaps: Bool[Array, "latent row"],
    laws: ComponentLaws,
    log_prior: Float[ArrayLike, "*row_comp"] = 0,
) -> tuple[Labels, Latent]:
    """Draw labels with eta and a few gaps M integrated out, then u[M] given the label.

    With P a component's precision and r = P (u - mean), integrating adds
    r[M]' P[M, M]^-1 r[M] / 2 - logdet P[M, M] / 2 to its log weight, and
    u[M] ~ N(u[M] - P[M, M]^-1 r[M], P[M, M]^-1). Without this a bad fill pins its row.
    """
    (d, n), comps = u.shape, len(laws.mean)
    cell, size = choose_gaps(uniforms[-1], gaps), d + SLOTS
    spare = np.diag(np.arange(size) >= d)
    precision = jnp.pad(laws.precision, ((0, 0), (0, SLOTS), (0, SLOTS))) + spare
    pull, logit = pulls(u, precision[..., :d], laws)

    pairs = jnp.stack(
        [cell[a] * size + cell[b] for a, b in zip(*np.tril_indices(SLOTS), strict=True)]
    )
    block = barrier(look_up(barrier(precision.reshape(comps, -1).T), barrier(pairs)))
    r = barrier(look_up(barrier(pull.reshape(-1, comps)), barrier(cell + size * jnp.arange(n))))
    tril, white = _eliminate(block, r)
    logit += log_prior + sum(w * w for w in white) / 2
    logit = barrier(logit + jnp.log(math.prod(tril[a, a] for a in range(SLOTS))))
    label = pick(uniforms[-2], barrier(logit.T))

    own = (barrier(take(x, label[None, :, None], 2)[..., 0]) for x in (block, r))
    (tril, white), normal = _eliminate(*own), barrier(to_normal(uniforms[:SLOTS]))
    move: dict[int, Array] = {}
    for a in reversed(range(SLOTS)):
        later = sum(tril[c, a] * move[c] for c in range(a + 1, SLOTS))
        move[a] = (normal[a] - white[a] - later) * tril[a, a]
    for a, step in barrier(move).items():
        u += jnp.where(cell[a] == np.arange(d)[:, None], step, 0)
    return label, barrier(u)


def _eliminate(
    block: Float[Array, "entry *batch"], r: Float[Array, "slot *batch"]
) -> tuple[dict[tuple[int, int], Array], list[Array]]:
    """Return the Cholesky factor L of packed matrices, with its diagonal inverted, and L^-1 r."""
    tril: dict[tuple[int, int], Array] = {}
    white: list[Array] = []
    for entry, (a, b) in enumerate((i, j) for i in range(SLOTS) for j in range(i + 1)):
        rest = block[entry] - sum(tril[a, c] * tril[b, c] for c in range(b))
        tril[a, b] = lax.rsqrt(rest) if a == b else rest * tril[b, b]
        if a == b:
            white.append((r[a] - sum(tril[a, c] * white[c] for c in range(a))) * tril[a, a])
    return tril, white


def draw_factors(
    uniforms: Float[Array, "factor row"], u: Latent, label: Labels, parameters: Parameters
) -> Float[Array, "factor row"]:
    """Draw eta given u and the label: normal, with precision P[h] + loading' loading / noise."""
    components, (loading, intercept, noise_var) = parameters.components, parameters.regression
    whiten = whitener(components.precision + (loading.T / noise_var) @ loading)

    def own(matrices: Float[Array, "comp factor factor"], x: Array) -> Array:
        # One product for all components is faster than gathering each row's matrix.
        every = (matrices.reshape(-1, len(x)) @ x).reshape(len(matrices), *x.shape)
        return take(every, label[None, None], 0)[0]

    pull = (loading.T / noise_var) @ (u - intercept[:, None]) + take(
        apply(components.precision, components.mean).T, label[None], 1
    )
    return own(whiten.mT, own(whiten, pull) + barrier(to_normal(uniforms)))


def look_up(table: Array, index: ArrayLike) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take(array: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(
        array, index, axis, mode="promise_in_bounds", wrap_negative_indices=False
    )
