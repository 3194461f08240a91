"""Gibbs blocks for one block of rows, which are independent given the parameters."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.state import FAR, Cells, Parameters, Regression
from gmcjax.gmc.warps import GRID, rewarp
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


def find_gaps(cells: Cells) -> Bool[Array, "latent row"]:
    """Mark the latent entries that nothing constrains, for NumPy or JAX cells."""
    free = (cells.low <= -FAR) & (cells.high >= FAR)
    return free.__array_namespace__().concatenate([free, cells.outcome == 0], axis=-2)


def draw_latent(
    u: Float[Array, "latent+nominal row"], z: Latent, fitted: Latent, cells: Cells, parameters: Parameters
) -> Latent:
    """Draw z given eta: independent normals, truncated to what the cells allow.

    A nominal column's winning utility is drawn above its best rival and the reference level's 0.
    Then the losing ones are drawn below it.
    """
    ordered, sd = len(cells.low), jnp.sqrt(parameters.regression.noise_var)[:, None]
    low, high = (rewarp(x, GRID, parameters.knots) for x in (cells.low, cells.high))
    if len(z) > ordered:
        won, owns = cells.outcome > 0, cells.owns.astype(float)
        rival = jnp.where(cells.owns[..., None] & ~won, z[ordered:], 0).max(1)
        winner_sd = owns @ (won * sd[ordered:])
        top = truncated_normal(
            u[len(z) :], owns @ (won * fitted[ordered:]), winner_sd + 1e-9, rival, FAR
        )
        top = owns.T @ jnp.where(winner_sd > 0, top, 0)
        low = jnp.concatenate([low, jnp.where(won, top, -FAR)])
        high = jnp.concatenate([high, jnp.where(cells.outcome == 0, FAR, top)])
    return truncated_normal(u[: len(z)], fitted, sd, low, high)


def choose_gaps(
    u: Float[Array, " row"], gaps: Bool[Array, "latent row"]
) -> Bool[Array, "slot latent row"]:
    """Mark up to `SLOTS` gaps of each row, in a cyclic run from a random one."""
    count, slot = gaps.sum(0), np.arange(SLOTS)[:, None]
    rank = jnp.floor(u * count) + slot
    rank = jnp.where(slot < count, jnp.where(rank < count, rank, rank - count), -1)
    return gaps & (np.tri(len(gaps), k=-1) @ gaps.astype(float) == rank[:, None])


def draw_labels(
    u: Float[Array, "slot+2 row"], z: Latent, gaps: Bool[Array, "latent row"], laws: Laws
) -> tuple[Labels, Latent]:
    """Draw labels with eta and a few gaps M integrated out, then z[M] given the label.

    With P a component's precision and r = P (z - mean), integrating adds
    r[M]' P[M, M]^-1 r[M] / 2 - logdet P[M, M] / 2 to its log weight, and
    z[M] ~ N(z[M] - P[M, M]^-1 r[M], P[M, M]^-1). Without this a bad fill pins its row.
    """
    (d, n), comps = z.shape, len(laws.mean)
    chosen = choose_gaps(u[-1], gaps)
    cell, live = (chosen * np.arange(d)[:, None]).sum(1), chosen.any(1)

    pull = (laws.precision.reshape(-1, d) @ z).reshape(comps, d, n)
    shift = apply(laws.precision, laws.mean)
    logit = (laws.log_peak - (shift * laws.mean).sum(1) / 2)[:, None] + shift @ z
    logit -= laws.precision.reshape(comps, -1) @ (z[:, None] * z).reshape(-1, n) / 2

    # A Cholesky factor of P[M, M], written out by entry: each is an array over (comp, row).
    flat = laws.precision.reshape(comps, -1)
    tril: dict[tuple[int, int], Array] = {}
    white: list[Array] = []
    for a in range(SLOTS):
        for b in range(a + 1):
            entry = jnp.where(live[a], _take(flat, (cell[a] * d + cell[b])[None], 1), float(a == b))
            entry -= sum(tril[a, c] * tril[b, c] for c in range(b))
            tril[a, b] = jnp.sqrt(entry) if a == b else entry / tril[b, b]
        own = live[a] * (_take(pull, cell[a][None, None], 1)[:, 0] - _take(shift, cell[a][None], 1))
        white.append((own - sum(tril[a, c] * white[c] for c in range(a))) / tril[a, a])
        logit += white[a] ** 2 / 2 - jnp.log(tril[a, a])
    label = pick(u[-2], logit)

    tril, white = jax.tree.map(lambda x: _take(x, label[None], 0)[0], (tril, white))
    move: dict[int, Array] = {}
    for a in reversed(range(SLOTS)):
        later = sum(tril[c, a] * move[c] for c in range(a + 1, SLOTS))
        move[a] = (to_normal(u[a]) - white[a] - later) / tril[a, a]
        z += chosen[a] * move[a]
    return label, z


def draw_factors(
    u: Float[Array, "factor row"], z: Latent, label: Labels, regression: Regression, laws: Laws
) -> Float[Array, "factor row"]:
    """Draw eta given z and the label: normal, with precision P[h] + loading' loading / noise."""
    loading, intercept, noise_var = regression
    (comps, k), whiten = laws.eta_pull.shape, laws.eta_whiten
    member = (label == np.arange(comps)[:, None]).astype(float)
    pull = (loading.T / noise_var) @ (z - intercept[:, None]) + laws.eta_pull.T @ member
    white = (whiten.reshape(-1, k) @ pull).reshape(comps, k, -1) + to_normal(u)
    return whiten.reshape(-1, k).T @ (member[:, None] * white).reshape(comps * k, -1)


def _take(array: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(array, index, axis, mode=lax.GatherScatterMode.PROMISE_IN_BOUNDS)
