"""Drawn rows that keep the table's rules, and have one value for each entity where they must."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from gmcjax.gmc.model.encoding import Matrix
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.thinning import spread
from gmcjax.parallel import WorkerPool
from gmcjax.rules.keeping import Rulebook


class Ties(NamedTuple):
    """The columns that an entity's rows share, and what gives those rows the same values."""

    columns: Sequence[int]
    share: Callable[[Matrix], Matrix]


def keep_rules(
    book: Rulebook,
    posterior: Posterior,
    draw: int,
    known: tuple[Matrix, Matrix],
    numbers: Matrix,
    seeds: list[int],
    ties: Ties | None = None,
    adjust: bool = True,
) -> Matrix:
    """Return `numbers` under the rules, given the intervals that were `known` beforehand."""

    def keep(low: Matrix, high: Matrix, numbers: Matrix, turn: int) -> Matrix:
        def redraw(low: Matrix, high: Matrix, attempt: int) -> Matrix:
            own = [*seeds, turn, attempt]
            return posterior.rows_given(draw, low, high, own, adjust, WorkerPool())[0]

        book.keep(low, high, numbers, [*seeds, turn], redraw)
        return numbers

    numbers = keep(*known, ties.share(numbers) if ties else numbers, 0)
    if ties is None or not any({*ties.columns} & {*own.places} for own in book.sets):
        return numbers
    # A rule may have moved a shared value in some rows. It is shared again, and then held.
    numbers = ties.share(numbers)
    held = np.isin(np.arange(numbers.shape[1]), ties.columns) & np.isfinite(numbers)
    low, high = (np.where(held, numbers, end) for end in known)
    return keep(low, high, numbers, 1)


def synthetic_under_rules(
    book: Rulebook, posterior: Posterior, numbers: Matrix, seeds: list[int], adjust: bool
) -> Matrix:
    """Return synthetic rows under the rules. They begin with an entity's first row, if any."""
    if not book.rules:
        return numbers
    low, high = (np.full(numbers.shape, end, order="F") for end in (-np.inf, np.inf))
    [draw], panel, ties = spread(1, posterior.shape, seeds), posterior.panel, None
    if panel is not None:
        first = np.arange(len(numbers)) // panel.size * panel.size
        shared = np.isin(np.arange(numbers.shape[1]), panel.fixed)
        ties = Ties(panel.fixed, lambda rows: np.where(shared, rows[first], rows))
        if panel.time is not None:
            low[:, panel.time] = high[:, panel.time] = numbers[:, panel.time]
    return keep_rules(book, posterior, draw, (low, high), numbers, seeds, ties, adjust)
