"""Latent vectors of rows that were not in the fit, given their cells and a draw of the parameters.

Gibbs steps alone would leave a row with many gaps in whichever component it starts in. So each
row starts from importance sampling with its gaps integrated out, and Gibbs steps only polish it.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int
from scipy.special import ndtr

from gmcjax.gmc import rows
from gmcjax.gmc.encoding import cells_in_blocks, from_blocks
from gmcjax.gmc.entries import draw_entries
from gmcjax.gmc.rows import Labels, Latent
from gmcjax.gmc.state import Cells, Parameters
from gmcjax.gmc.warps import GRID, rewarp
from gmcjax.numerics.compiling import quick_jit, settle
from gmcjax.numerics.draws import Key, log_normal_mass, open_uniform, to_normal, truncated_normal
from gmcjax.numerics.linalg import invert
from gmcjax.parallel import Crew

ROWS = 64  # In every call, so that any number of rows shares one compiled program.
PARTICLES = 8  # For each component.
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
    keys: list[Key], cells: Cells, parameters: Parameters, crew: Crew
) -> Float[np.ndarray, "latent row"]:
    """Draw z for cells that are not in blocks, with one key for every `ROWS` rows."""
    n, drawn = len(cells.present), []
    blocks = cells_in_blocks(cells, (len(keys), ROWS))
    with jax.enable_x64(False):
        for b, key in enumerate(keys):
            block = Cells(*(array[b] for array in blocks))
            order = _tightest_first(block)
            steps = int((~block.gaps).sum(0).max())
            drawn.append(
                np.asarray(_draw_block(key, block, order, order.argsort(0), steps, parameters))
            )
            crew.tick(min(ROWS, n - b * ROWS))
    return from_blocks(np.stack(drawn), n)


def _tightest_first(cells: Cells) -> Int[np.ndarray, "latent row"]:
    """Order each row's entries: intervals by width, each winner before its losers, then gaps."""
    nominal = np.arange(len(cells.owns)) @ cells.owns
    rank = np.where(cells.bounded, ndtr(cells.high) - ndtr(cells.low), np.inf)
    return np.where(cells.outcome == 0, rank, 2 + nominal[:, None] - cells.outcome / 4).argsort(0)


@quick_jit
def _draw_block(
    key: Key, cells: Cells, order: Array, place: Array, steps: int, parameters: Parameters
) -> Float[Array, "latent row"]:
    for_start, for_polish = jax.random.split(key)
    with jax.default_matmul_precision("highest"):
        laws, d = rows.component_laws(parameters), len(cells.low)
        every = open_uniform(for_polish, (POLISH, d + rows.LABEL_UNIFORMS, ROWS))

        def polish(now: tuple[Labels, Latent], u: Array) -> tuple[tuple[Labels, Latent], None]:
            z, _ = draw_entries(u[:d], now[1], now[0], cells, laws, parameters.knots)
            return rows.draw_labels(u[d:], z, cells.gaps, laws), None

        start = draw_start(for_start, cells, order, place, steps, parameters)
        return lax.scan(polish, start, every)[0][1]


def draw_start(
    key: Key,
    cells: Cells,
    order: Int[Array, "latent row"],
    place: Int[Array, "latent row"],
    steps: int,
    parameters: Parameters,
) -> tuple[Labels, Latent]:
    """Draw labels and z, whose known cells lie within the first `steps` of `order`.

    Each particle draws one cell at a time from its Kalman forecast, truncated to the cell, and is
    weighted by the mass inside (the GHK simulator). `place` is the inverse of `order`.
    """
    (d, n), (comps, k) = cells.low.shape, parameters.components.mean.shape
    loading, intercept, noise_var = parameters.regression
    knots = jnp.concatenate([parameters.knots, np.tile(GRID, (d - len(parameters.knots), 1))])
    owns = cells.owns.astype(float)
    won = cells.outcome > 0
    beaten = (cells.outcome < 0) & (owns.T @ (owns @ won) > 0)
    low = jnp.where(won, 0, rewarp(cells.low, GRID, knots))
    high = jnp.where(cells.outcome < 0, 0, rewarp(cells.high, GRID, knots))
    facts = jnp.take_along_axis(jnp.stack([low, high, won, beaten]), order[None], 1)
    u = open_uniform(key, (d + k + 1, PARTICLES + 1, comps, n))

    def observe(t: Array, now: Particles) -> Particles:
        j, (low, high, won, beaten) = order[t], facts[:, t]
        load = settle(loading.T[:, j])

        def along(x: Array) -> Array:
            return settle(sum(x[a] * load[a] for a in range(k)))

        gain = along(now.covariance)
        variance = jnp.maximum(along(gain), 0) + noise_var[j]
        forecast, sd = along(now.mean) + intercept[j], jnp.sqrt(variance)
        high = jnp.where(beaten > 0, now.winner, high)
        z = settle(truncated_normal(u[t, 1:], forecast, sd, low, high))
        error = settle(along(now.offset) + jnp.sqrt(noise_var[j]) * to_normal(u[t, 0]))
        pull = settle(gain / variance)
        return Particles(
            now.mean + pull[:, None] * settle(z - forecast),
            now.covariance - pull[:, None] * gain,
            now.offset - pull * error,
            now.log_weight + log_normal_mass(forecast, sd, low, high),
            jnp.where(won > 0, z, now.winner),
            now.path.at[t].set(z),
        )

    root, every = invert(parameters.components.whiten), jnp.zeros((PARTICLES, comps, n))
    prior = Particles(
        parameters.components.mean.T[:, None, :, None] + every,
        (root @ root.mT).T[..., None] + every[0],
        jnp.einsum("cab,bcr->acr", root, to_normal(u[d:-1, 0])),
        parameters.sticks.log_weight[:, None] + every,
        every,
        jnp.zeros((d, *every.shape)),
    )
    end = lax.fori_loop(0, steps, observe, prior)
    chosen = (end.log_weight - jnp.log(-jnp.log(u[-1, 1:]))).reshape(-1, n).argmax(0)

    def of_chosen(x: Array) -> Array:
        return jnp.take_along_axis(x.reshape(len(x), -1, n), chosen[None, None], 1)[:, 0]

    known = jnp.take_along_axis(of_chosen(end.path), place, 0)
    fitted = parameters.regression.fitted(of_chosen(end.mean + end.offset[:, None]))
    free = fitted + jnp.sqrt(noise_var)[:, None] * to_normal(
        jnp.take_along_axis(u[:d, 0, 0], place, 0)
    )
    return chosen % comps, jnp.where(place < steps, known, free)
