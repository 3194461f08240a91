"""Latent vectors of rows that were not in the fit, given their cells and a draw of the parameters.

Gibbs steps alone would leave a row with many gaps in whichever component it starts in. So each
row starts from importance sampling with its gaps integrated out, and Gibbs steps only polish it.
"""

from functools import cache
from itertools import pairwise
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int, UInt32

from gmcjax.gmc.gibbs.rows import Model, draw_rows
from gmcjax.gmc.model.state import Cells, Parameters, Rows
from gmcjax.gmc.model.terms import offset_at
from gmcjax.gmc.posterior.particles import Block, blocks_of, run_filter
from gmcjax.gmc.run.layout import from_blocks
from gmcjax.numerics.draws import (
    GENERATOR,
    Key,
    substream,
    to_normal,
)
from gmcjax.numerics.programs import Program
from gmcjax.parallel import WorkerPool

POLISH = 8  # Gibbs steps, and as many again for each grouping.
APART = 4  # Gibbs steps between a row's successive draws.


class Drawn(NamedTuple):
    z: Float[np.ndarray, "latent row"]
    group: Int[np.ndarray, "grouping row"]
    label: Int[np.ndarray, " row"]


def draw_given(
    key: Key, cells: Cells, parameters: Parameters, workers: WorkerPool, count: int = 1
) -> tuple[Float[np.ndarray, "latent row"], Int[np.ndarray, "grouping row"]]:
    """Draw z less the effects, and the groups, for cells that are not in blocks.

    The rows come back `count` times over. Those draws share their start, which is the costly part.
    """
    return draw_labelled(key, cells, parameters, workers, count)[:2]


def draw_labelled(
    key: Key, cells: Cells, parameters: Parameters, workers: WorkerPool, count: int = 1
) -> Drawn:
    """As `draw_given`, with the rows' components."""
    drawn, n = [], len(cells.present)
    with jax.enable_x64(False):
        placed, words = jax.device_put(parameters), jax.random.key_data(key)
        for number, block in enumerate(blocks_of(cells, parameters)):
            drawn.append(jax.tree.map(np.asarray, _drawer(count)(words, number, block, placed)))
            workers.tick(count * int(block.cells.present.sum()))
    return Drawn(*(np.hstack(list(from_blocks(np.stack(x), n))) for x in zip(*drawn, strict=True)))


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
        centre, d = groups.spread.centre, groups.effect.shape[1]
        covariance = np.linalg.inv(np.asarray(groups.spread.precision, float))
        extra, slope = covariance[:d, :d], None
        if groups.slope is not None and parameters.terms is not None:
            target, slope = (
                parameters.terms.target[: len(centre) - d],
                0 * groups.slope + centre[d:],
            )
            extra += np.diag(np.bincount(target, covariance.diagonal()[d:], d))
        groupings[c] = groups._replace(effect=0 * groups.effect + centre[:d], slope=slope)
        if factors is None:
            root = np.linalg.inv(np.asarray(components.whiten, float))
            whiten = np.linalg.inv(np.linalg.cholesky(root @ root.mT + extra))
            components = components._replace(whiten=np.tril(whiten).astype(np.float32))
        else:
            noise_var = (factors.regression.noise_var + extra.diagonal()).astype(np.float32)
            factors = factors._replace(regression=factors.regression._replace(noise_var=noise_var))
    return parameters._replace(components=components, factors=factors, groupings=tuple(groupings))


@cache
def _drawer(count: int) -> Program:
    def draw_block(
        words: UInt32[Array, " 2"], number: int, block: Block, parameters: Parameters
    ) -> tuple[Array, ...]:
        """Return the fields of `Drawn`, each behind an axis of draws."""
        key = jax.random.wrap_key_data(words, impl=GENERATOR)
        with jax.default_matmul_precision("highest"):
            model = Model.of(parameters)
            ends = POLISH * (1 + len(model.proposals)) + APART * np.arange(count)

            def polish(turn: Array, rows: Rows) -> Rows:
                return draw_rows(substream(key, number, 2 + turn), turn, rows, block.cells, model)

            def advance(rows: Rows, turns: Array) -> tuple[Rows, tuple[Array, ...]]:
                rows = lax.fori_loop(turns[0], turns[1], polish, rows)
                return rows, (rows.ungrouped, rows.group, rows.label)

            start = _draw_start(substream(key, number), block, model)
            return lax.scan(advance, start, jnp.asarray(list(pairwise([0, *ends]))))[1]

    return Program(draw_block, count)


def _draw_start(key: Key, block: Block, model: Model) -> Rows:
    """Pick one particle of each row by its weight, and draw the gaps given it."""
    parameters, place = model.parameters, block.place
    (d, n), (comps, k) = place.shape, parameters.components.mean.shape
    found, noise_var = run_filter(key, block, model, streams=n), parameters.regression.noise_var
    end, u = found.particles, found.uniforms
    chosen = (end.log_weight - jnp.log(-jnp.log(u[-1, 1:]))).reshape(-1, n).argmax(0)

    def of_chosen(x: Array) -> Array:
        return jnp.take_along_axis(x.reshape(len(x), -1, n), chosen[None, None], 1)[:, 0]

    def of_particle(x: Array) -> Array:
        return jnp.take_along_axis(x, chosen[None, None] // comps, 1)[:, 0]

    z, group = jnp.take_along_axis(of_chosen(end.path), place, 0), of_particle(found.group)
    offset = None if parameters.terms is None else offset_at(parameters, z, group)
    known = (
        z - (of_particle(found.shift) if model.proposals else 0) - (0 if offset is None else offset)
    )
    fitted = parameters.regression.fitted(of_chosen(end.mean + end.offset[:, None]))
    free = fitted + jnp.sqrt(noise_var)[:, None] * to_normal(
        jnp.take_along_axis(u[:d, 0, 0], place, 0)
    )
    eta = jnp.zeros((k * (parameters.factors is not None), n))
    return Rows(jnp.where(block.skipped, free, known), eta, chosen % comps, group, offset)
