"""Importance sampling of rows that were not in the fit, with their gaps integrated out."""

from collections.abc import Iterator
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr

from gmcjax.gmc.gibbs import regrouping
from gmcjax.gmc.gibbs.groups import shift_of
from gmcjax.gmc.gibbs.hierarchy import LEAST_VARIANCE
from gmcjax.gmc.gibbs.rows import Model
from gmcjax.gmc.model import terms
from gmcjax.gmc.model.state import AnyArray, Cells, Parameters
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.gmc.run.layout import cells_in_blocks
from gmcjax.numerics.compiling import barrier, on_cpu
from gmcjax.numerics.draws import (
    Key,
    log_normal_mass,
    open_uniform,
    substream,
    to_normal,
    truncated_normal,
)
from gmcjax.numerics.linalg import invert
from gmcjax.numerics.noise import with_noise

ROWS = 64  # In every call, so that any number of rows shares one compiled program.
ROWS_ON_GPU = 2048
PARTICLES = 8  # For each component. Each grouping adds as many again.


class Block(NamedTuple):
    """Some rows, and the order in which to visit their entries."""

    cells: Cells
    order: Int[AnyArray, "latent row"]
    place: Int[AnyArray, "latent row"]  # The inverse of `order`.
    skipped: Bool[AnyArray, "latent row"]
    steps: Int[AnyArray, " 3"]  # Where the first entries end, and the targets begin and end.


class Particles(NamedTuple):
    """Paths through a row's known cells. In a component they share eta's covariance."""

    mean: Float[Array, "factor particle comp row"]
    covariance: Float[Array, "factor factor comp row"]
    offset: Float[Array, "factor comp row"]  # A draw from N(0, covariance).
    log_weight: Float[Array, "particle comp row"]
    winner: Float[Array, "particle comp row"]  # The last winning utility.
    path: Float[Array, "latent particle comp row"]


class Filtered(NamedTuple):
    particles: Particles
    group: Int[Array, "grouping particle row"]
    shift: Float[Array, "latent particle row"]
    uniforms: Float[Array, "step particle comp row"]


def blocks_of(cells: Cells, parameters: Parameters) -> Iterator[Block]:
    """Cut cells into blocks of one length, the last one padded."""
    length, d = ROWS if on_cpu() else ROWS_ON_GPU, len(cells.low)
    feeds = late = np.zeros(d, bool)
    if (layer := parameters.terms) is not None:
        feeds = terms.feeding(layer, parameters.varying)
        late = np.isin(np.arange(d), layer.target)
        late |= cells.owns[cells.owns[:, late].any(1)].any(0)
    blocks = cells_in_blocks(cells, (-(-len(cells.present) // length), length))
    for block in map(Cells._make, zip(*blocks, strict=True)):
        # Intervals go by width, and each winner before its losers. Then come the parents' gaps,
        # and the targets, which depend on them. Other gaps are passed over.
        skipped, nominal = block.gaps & ~feeds[:, None], np.arange(len(block.owns)) @ block.owns
        rank = np.where(block.bounded, ndtr(block.high) - ndtr(block.low), 2 * d)
        rank = np.where(block.outcome == 0, rank, 2 + nominal[:, None] - block.outcome / 4)
        order = (rank + d * skipped + 4 * d * late[:, None]).argsort(0)
        early, later = ((~skipped[part]).sum(0).max() for part in (~late, late))
        steps = np.array([early, d - late.sum(), d - late.sum() + later], np.int32)
        yield Block(block, order, order.argsort(0), skipped, steps)


def _draw_candidates(
    key: Key, cells: Cells, model: Model, count: int, streams: int
) -> tuple[
    Int[Array, "grouping particle row"],
    Float[Array, "latent particle row"],
    Float[Array, "particle comp row"],
]:
    """Propose each particle's groups. Return them, their effects and their log weights."""
    parameters, laws, proposals = model.parameters, model.laws, model.proposals
    d, n = cells.low.shape
    if not proposals:
        return jnp.zeros((0, count, n), int), jnp.zeros((d, 1, 1)), jnp.zeros(())
    guess, blur = regrouping.guesses(cells, parameters.knots, proposals, laws)
    guess, blur, known = (jnp.tile(x, count) for x in (guess, blur, cells.group))
    uniforms = with_noise(
        key, lambda x: regrouping.GroupUniforms.draw(x, len(proposals), count * streams)
    )
    uniforms = jax.tree.map(lambda x: x.repeat(n // streams, -1), uniforms)
    group, ratio = regrouping.propose(uniforms, guess, blur, known, known.clip(0), proposals, laws)
    log_weight = (
        (regrouping.log_group_prior(proposals, group) + ratio[1, :, None]).reshape(count, n, -1).mT
    )
    shift = shift_of(parameters.groupings, group)
    return group.reshape(-1, count, n), shift.reshape(d, count, n), log_weight


def run_filter(key: Key, block: Block, model: Model, streams: int) -> Filtered:
    """Weigh particles by the rows' known cells. With 1 of `streams`, all rows share their noise.

    Each particle draws one cell at a time from its Kalman forecast, truncated to the cell, and is
    weighted by the mass inside (the GHK simulator).
    """
    cells, order = block.cells, block.order
    parameters, count = model.parameters, PARTICLES * (1 + len(model.proposals))
    (d, n), (comps, k) = cells.low.shape, parameters.components.mean.shape
    loading, intercept, noise_var = map(jnp.asarray, parameters.regression)
    group, shift, log_weight = _draw_candidates(substream(key, 0, 1), cells, model, count, streams)
    offsets = jnp.take_along_axis(
        shift + intercept[:, None, None] + jnp.zeros(n), order[:, None], 0
    )[:, :, None]
    knots = jnp.concatenate([parameters.knots, np.tile(GRID, (d - len(parameters.knots), 1))])
    owns = cells.owns.astype(float)
    won = cells.outcome > 0
    beaten = (cells.outcome < 0) & (owns.T @ (owns @ won) > 0)
    low = jnp.where(won, 0, rewarp(cells.low, GRID, knots))
    high = jnp.where(cells.outcome < 0, 0, rewarp(cells.high, GRID, knots))
    facts = jnp.take_along_axis(jnp.stack([low, high, won, beaten, ~block.skipped]), order[None], 1)
    u = open_uniform(key, (d + k + 1, count + 1, comps, streams)) + jnp.zeros(n)

    def observe(offsets: Array, t: Array, now: Particles) -> Particles:
        j, (low, high, won, beaten, visited) = order[t], facts[:, t]
        load = barrier(loading.T[:, j])

        def along(x: Array) -> Array:
            return barrier(sum(x[a] * load[a] for a in range(k)))

        gain = along(now.covariance)
        variance = jnp.maximum(along(gain) + noise_var[j], LEAST_VARIANCE)
        forecast, sd = along(now.mean) + offsets[t], jnp.sqrt(variance)
        high = jnp.where(beaten > 0, now.winner, high)
        z = barrier(truncated_normal(u[t, 1:], forecast, sd, low, high))
        error = barrier(along(now.offset) + jnp.sqrt(noise_var[j]) * to_normal(u[t, 0]))
        pull = barrier(visited * gain / variance)
        return Particles(
            barrier(now.mean + pull[:, None] * barrier(z - forecast)),
            barrier(now.covariance - pull[:, None] * gain),
            now.offset - pull * error,
            now.log_weight + barrier(log_normal_mass(forecast, sd, low, high)),
            jnp.where(won > 0, z, now.winner),
            now.path.at[t].set(z),
        )

    root, every = invert(parameters.components.whiten), jnp.zeros((count, comps, n))
    prior = Particles(
        parameters.components.mean.T[:, None, :, None] + every,
        (root @ root.mT).T[..., None] + every[0],
        jnp.einsum("cab,bcr->acr", root, to_normal(u[d:-1, 0])),
        parameters.sticks.log_weight[:, None] + log_weight + every,
        every,
        jnp.zeros((d, *every.shape)),
    )
    end = lax.fori_loop(0, block.steps[0], partial(observe, offsets), prior)
    if parameters.terms is not None:
        z = jnp.take_along_axis(end.path, block.place[:, None, None], 0).reshape(d, -1)
        members = jnp.broadcast_to(group[:, :, None], (len(group), *every.shape))
        added = terms.offset_at(parameters, z, members.reshape(len(group), z.shape[1]))
        offsets += jnp.take_along_axis(added.reshape(end.path.shape), order[:, None, None], 0)
        end = lax.fori_loop(block.steps[1], block.steps[2], partial(observe, offsets), end)
    return Filtered(end, group, shift, u)
