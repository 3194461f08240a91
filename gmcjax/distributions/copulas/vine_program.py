"""Run a vine's pairs as one loop, so that each family is compiled once for all its pairs."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from itertools import count
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax

from gmcjax.distributions.copulas.base import Params
from gmcjax.distributions.copulas.pair_family import PairFamily
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.scores import Rows

Node = tuple[int, int]  # A member's conditional CDF, and the edge that gives it, or -1 for its own.
Values = dict[Node, Rows]
Outputs = tuple[Rows, Rows, Rows]  # For the new member, for the earlier one, and a log density.
Kernel = Callable[[PairFamily, Rows, Rows, Params], Outputs]


class Move(NamedTuple):
    """One pair's work. Each field with two entries has the new member first."""

    family: PairFamily
    parameters: Sequence[Rows]  # In the order of the family's slots.
    by_tau: bool  # Whether the first of them is Kendall's tau.
    signs: tuple[int, int]  # -1 mirrors a member.
    reads: tuple[Node, Node]
    writes: tuple[Node, Node]


def observe(family: PairFamily, score: Rows, given: Rows, params: Params) -> Outputs:
    # End to end, both h-functions come from one copy of the family's code.
    params = {slot: jnp.tile(x, 2) if x.ndim else x for slot, x in params.items()}
    state = family.begin(0, jnp.concatenate([given, score]), params)
    step = family.observe(state, 1, jnp.concatenate([score, given]), params)
    noise, back = jnp.split(step.noise, 2)
    return noise, back, step.log_density[: len(score)]


def draw(family: PairFamily, noise: Rows, given: Rows, params: Params) -> Outputs:
    score, _ = family.draw(family.begin(0, given, params), 1, noise, params)
    return (
        score,
        family.observe(family.begin(1, score, params), 0, given, params).noise,
        jnp.zeros(()),
    )


def draw_folded(family: PairFamily, noise: Rows, given: Rows, params: Params) -> Outputs:
    return *family.draw_pair(given, noise, params), jnp.zeros(())


def run(
    kernel: Kernel, moves: Sequence[Move], known: Mapping[Node, Rows], wanted: Collection[Node]
) -> tuple[Values, Rows]:
    """Make the moves in turn. Return the `wanted` values, and the sum of the log densities."""
    written = {node for move in moves for node in move.writes}
    kept = {node: known[node] for node in wanted if node not in written}
    if not moves:
        return kept, jnp.zeros(())
    inputs = sorted({node for move in moves for node in move.reads} - written)
    arrays = [*(known[node] for node in inputs), *(x for move in moves for x in move.parameters)]
    shape = jnp.broadcast_shapes(*map(jnp.shape, arrays))
    families = list(dict.fromkeys(move.family for move in moves))

    def branch(family: PairFamily, new: Rows, given: Rows, values: list[Rows]) -> Outputs:
        return kernel(family, new, given, dict(zip(family.slots(), values, strict=False)))

    def step(registers: Rows, move: tuple) -> tuple[Rows, Rows]:
        kind, signs, reads, writes, values = move
        # Without the barriers, XLA reads the old array while it writes, and so copies all of it.
        new, given = barrier([signs[i] * _row(registers, reads[i]) for i in range(2)])
        *results, log_density = lax.switch(
            kind, [partial(branch, f) for f in families], new, given, values
        )
        for i, result in enumerate(barrier(results)):
            registers = lax.dynamic_update_index_in_dim(registers, signs[i] * result, writes[i], 0)
        return registers, log_density

    places, reads, writes = _allocate(moves, inputs, wanted)
    start = jnp.stack([jnp.broadcast_to(known[node], shape).ravel() for node in inputs])
    start = jnp.pad(start, ((0, max(writes.max() + 1 - len(inputs), 0)), (0, 0)))
    kinds = np.array([families.index(move.family) for move in moves])
    signs = np.array([move.signs for move in moves], start.dtype)
    end, logs = lax.scan(step, start, (kinds, signs, reads, writes, _parameters(moves, shape)))
    found = {node: end[places[node]].reshape(shape) for node in wanted if node in written}
    return kept | found, logs.sum(0).reshape(shape if logs.ndim > 1 else ())


def _row(registers: Rows, place: Rows) -> Rows:
    return lax.dynamic_index_in_dim(registers, place, keepdims=False)


def _allocate(
    moves: Sequence[Move], inputs: Sequence[Node], wanted: Collection[Node]
) -> tuple[dict[Node, int], np.ndarray, np.ndarray]:
    """Give each value a row of one array, which it gives up when nothing more will read it."""
    last = {node: index for index, move in enumerate(moves) for node in move.reads}
    places, reads, writes = {node: place for place, node in enumerate(inputs)}, [], []
    for index, move in enumerate(moves):
        reads.append([places[node] for node in move.reads])
        places = {n: place for n, place in places.items() if last.get(n, -1) > index or n in wanted}
        for node in move.writes:
            places[node] = next(place for place in count() if place not in places.values())
        writes.append([places[node] for node in move.writes])
    return places, np.array(reads), np.array(writes)


def _parameters(moves: Sequence[Move], shape: tuple[int, ...]) -> list[Rows]:
    """Stack each of the parameters over the moves. One that no row changes stays a number."""
    columns = []
    for index in range(max(len(move.parameters) for move in moves)):
        values = [m.parameters[index] if index < len(m.parameters) else 1.0 for m in moves]
        if any(map(jnp.ndim, values)):
            columns.append(jnp.array([jnp.broadcast_to(x, shape).ravel() for x in values], float))
            continue
        # XLA would compile a kernel for each number of a stack, but makes one of this choice.
        each = (jnp.full(len(moves), x, float) for x in values)
        columns.append(lax.select_n(np.arange(len(moves), dtype=np.int32), *each))
    for family in dict.fromkeys(move.family for move in moves if move.by_tau):
        own = np.flatnonzero([move.by_tau and move.family == family for move in moves])
        columns[0] = columns[0].at[own].set(family.parameter_at(columns[0][own]))
    return columns
