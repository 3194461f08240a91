"""Latent vectors of rows that were not in the fit, given their cells and a draw of the parameters.

Gibbs steps alone would leave a row with many gaps in whichever component it starts in. So each
row starts from importance sampling with its gaps integrated out, and Gibbs steps only polish it.
"""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from scipy.special import ndtr

from gmcjax.gmc.gibbs import regrouping
from gmcjax.gmc.gibbs.groups import shift_of
from gmcjax.gmc.gibbs.hierarchy import LEAST_VARIANCE
from gmcjax.gmc.gibbs.sweep import Model, draw_rows
from gmcjax.gmc.model.state import Cells, Parameters, Rows
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.gmc.run.layout import cells_in_blocks, from_blocks
from gmcjax.numerics.compiling import barrier, on_cpu, quick_jit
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
from gmcjax.parallel import WorkerPool

ROWS = 64  # In every call, so that any number of rows shares one compiled program.
ROWS_ON_GPU = 2048
PARTICLES = 8  # For each component. Each grouping adds as many again, and as much polish.
POLISH = 8


class Particles(NamedTuple):
    """Paths through a row's known cells. In a component they share eta's covariance."""

    mean: Float[Array, "factor particle comp row"]
    covariance: Float[Array, "factor factor comp row"]
    offset: Float[Array, "factor comp row"]  # A draw from N(0, covariance).
    log_weight: Float[Array, "particle comp row"]
    winner: Float[Array, "particle comp row"]  # The last winning utility.
    path: Float[Array, "latent particle comp row"]


def draw_given(
    key: Key, cells: Cells, parameters: Parameters, workers: WorkerPool
) -> tuple[Float[np.ndarray, "latent row"], Int[np.ndarray, "grouping row"]]:
    """Draw u and the groups for cells that are not in blocks."""
    n, drawn, length = len(cells.present), [], ROWS if on_cpu() else ROWS_ON_GPU
    blocks = cells_in_blocks(cells, (-(-n // length), length))
    with jax.enable_x64(False):
        placed = jax.device_put(parameters)
        for b, block in enumerate(map(Cells._make, zip(*blocks, strict=True))):
            order, steps = _tightest_first(block), int((~block.gaps).sum(0).max())
            rows = _draw_block(key, b, block, order, order.argsort(0), steps, placed)
            drawn.append(jax.tree.map(np.asarray, rows))
            workers.tick(min(length, n - b * length))
    rows = jax.tree.map(lambda *parts: from_blocks(np.stack(parts), n), *drawn)
    return rows.u, rows.group


def with_new_groups(parameters: Parameters, fresh: list[int]) -> Parameters:
    """Return a draw for rows that are in unseen groups of the `fresh` groupings.

    Such a group's effect is a new draw from its spread, which is integrated out.
    """
    groupings, components, factors = (
        list(parameters.groupings),
        parameters.components,
        parameters.factors,
    )
    for c in fresh:
        groups = groupings[c]
        extra = np.linalg.inv(np.asarray(groups.spread.precision, float))
        groupings[c] = groups._replace(effect=0 * groups.effect + groups.spread.centre)
        if factors is None:
            root = np.linalg.inv(np.asarray(components.whiten, float))
            whiten = np.linalg.inv(np.linalg.cholesky(root @ root.mT + extra))
            components = components._replace(whiten=np.tril(whiten).astype(np.float32))
        else:
            noise_var = (factors.regression.noise_var + extra.diagonal()).astype(np.float32)
            factors = factors._replace(regression=factors.regression._replace(noise_var=noise_var))
    return parameters._replace(components=components, factors=factors, groupings=tuple(groupings))


def _tightest_first(cells: Cells) -> Int[np.ndarray, "latent row"]:
    """Order each row's entries: intervals by width, each winner before its losers, then gaps."""
    nominal = np.arange(len(cells.owns)) @ cells.owns
    rank = np.where(cells.bounded, ndtr(cells.high) - ndtr(cells.low), np.inf)
    return np.where(cells.outcome == 0, rank, 2 + nominal[:, None] - cells.outcome / 4).argsort(0)


@partial(quick_jit, brief=True)
def _draw_block(
    key: Key,
    number: int,
    cells: Cells,
    order: Array,
    place: Array,
    steps: int,
    parameters: Parameters,
) -> Rows:
    with jax.default_matmul_precision("highest"):
        model = Model.of(parameters)

        def polish(turn: Array, rows: Rows) -> Rows:
            return draw_rows(substream(key, number, 2 + turn), turn, rows, cells, model)

        start = draw_start(substream(key, number), cells, order, place, steps, model)
        return lax.fori_loop(0, POLISH * (1 + len(model.proposals)), polish, start)


def draw_candidates(
    key: Key, cells: Cells, model: Model, count: int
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
        key, lambda x: regrouping.GroupUniforms.draw(x, len(proposals), count * n)
    )
    group, ratio = regrouping.propose(uniforms, guess, blur, known, known.clip(0), proposals, laws)
    log_weight = (
        (regrouping.log_group_prior(proposals, group) + ratio[1, :, None]).reshape(count, n, -1).mT
    )
    shift = shift_of(parameters.groupings, group)
    return group.reshape(-1, count, n), shift.reshape(d, count, n), log_weight


def draw_start(
    key: Key,
    cells: Cells,
    order: Int[Array, "latent row"],
    place: Int[Array, "latent row"],
    steps: int,
    model: Model,
) -> Rows:
    """Draw rows, whose known cells lie within the first `steps` of `order`.

    Each particle draws one cell at a time from its Kalman forecast, truncated to the cell, and is
    weighted by the mass inside (the GHK simulator). `place` is the inverse of `order`.
    """
    parameters, count = model.parameters, PARTICLES * (1 + len(model.proposals))
    (d, n), (comps, k) = cells.low.shape, parameters.components.mean.shape
    loading, intercept, noise_var = map(jnp.asarray, parameters.regression)
    group, shift, log_weight = draw_candidates(substream(key, 0, 1), cells, model, count)
    offsets = jnp.take_along_axis(
        shift + intercept[:, None, None] + jnp.zeros(n), order[:, None], 0
    )
    knots = jnp.concatenate([parameters.knots, np.tile(GRID, (d - len(parameters.knots), 1))])
    owns = cells.owns.astype(float)
    won = cells.outcome > 0
    beaten = (cells.outcome < 0) & (owns.T @ (owns @ won) > 0)
    low = jnp.where(won, 0, rewarp(cells.low, GRID, knots))
    high = jnp.where(cells.outcome < 0, 0, rewarp(cells.high, GRID, knots))
    facts = jnp.take_along_axis(jnp.stack([low, high, won, beaten]), order[None], 1)
    u = open_uniform(key, (d + k + 1, count + 1, comps, n))

    def observe(t: Array, now: Particles) -> Particles:
        j, (low, high, won, beaten) = order[t], facts[:, t]
        load = barrier(loading.T[:, j])

        def along(x: Array) -> Array:
            return barrier(sum(x[a] * load[a] for a in range(k)))

        gain = along(now.covariance)
        variance = jnp.maximum(along(gain) + noise_var[j], LEAST_VARIANCE)
        forecast, sd = along(now.mean) + offsets[t, :, None], jnp.sqrt(variance)
        high = jnp.where(beaten > 0, now.winner, high)
        z = barrier(truncated_normal(u[t, 1:], forecast, sd, low, high))
        error = barrier(along(now.offset) + jnp.sqrt(noise_var[j]) * to_normal(u[t, 0]))
        pull = barrier(gain / variance)
        return Particles(
            now.mean + pull[:, None] * barrier(z - forecast),
            now.covariance - pull[:, None] * gain,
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
    end = lax.fori_loop(0, steps, observe, prior)
    chosen = (end.log_weight - jnp.log(-jnp.log(u[-1, 1:]))).reshape(-1, n).argmax(0)

    def of_chosen(x: Array) -> Array:
        return jnp.take_along_axis(x.reshape(len(x), -1, n), chosen[None, None], 1)[:, 0]

    def of_particle(x: Array) -> Array:
        return jnp.take_along_axis(x, chosen[None, None] // comps, 1)[:, 0]

    known = jnp.take_along_axis(of_chosen(end.path), place, 0)
    known -= of_particle(shift) if model.proposals else 0
    fitted = parameters.regression.fitted(of_chosen(end.mean + end.offset[:, None]))
    free = fitted + jnp.sqrt(noise_var)[:, None] * to_normal(
        jnp.take_along_axis(u[:d, 0, 0], place, 0)
    )
    eta = jnp.zeros((k * (parameters.factors is not None), n))
    return Rows(jnp.where(place < steps, known, free), eta, chosen % comps, of_particle(group))
