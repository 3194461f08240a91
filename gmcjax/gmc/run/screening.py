"""Which products, squares, steps and random slopes are worth a slot in the regression layer.

Each candidate is scored against the residuals of a linear model, on the rows that show it. That
only shortlists: the sampler decides, at prior odds that allow for all the candidates searched.
"""

from collections.abc import Collection
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gmcjax.gmc.model.state import FAR, Cells, Terms
from gmcjax.gmc.run.candidates import FEWEST_ROWS, STEPS, Candidates, Factor, Term
from gmcjax.parallel import WorkerPool

SLOTS, PARENTS, VARYING = 12, 8, 4
# A term's prior odds are (EVEN_ODDS / candidates) ** SPARSITY. The power is over 1, so that false
# terms grow rarer as the candidates grow many.
EVEN_ODDS, SPARSITY = 70, 1.6
SHORT_TABLE = 300  # Rows, under which the odds fall: a term's noise costs more than its bias.
PLACES = 2 * STEPS  # Where a step can lie, in effect, once it is moved to the best edge.
BINARY_TARGET = 0.6  # Its gains count so much against a rival's, as its terms are slow to sample.
MOST_ROWS, MOST_WORK = 20_000, 2e10


class Layer(NamedTuple):
    """The terms to start from. The first `varying` have random slopes in one `grouping`."""

    terms: Terms
    grouping: int | None
    varying: int


def screen(cells: Cells, grouping: int | None, time: int | None) -> Layer | None:
    """Return the layer for a table. Slopes on the entry `time` always vary by the `grouping`."""
    d, rows = cells.low.shape
    most = int(min(MOST_ROWS, MOST_WORK / d**3))
    if min(rows, most) < FEWEST_ROWS or d < 2:
        return None
    # A stride could fall on one visit of a panel alone.
    some = np.sort(np.random.default_rng(0).permutation(rows)[:most])
    table = Candidates(cells, some)
    chosen = _Shortlist(table.column)
    if grouping is not None:
        for term in table.random_slopes(cells.group[grouping, some], time):
            chosen.take(term, VARYING)
    varying = len(chosen.terms)
    log_odds = SPARSITY * np.log(EVEN_ODDS / max(d * (d - 1) * (d + 2) / 2, EVEN_ODDS))
    log_odds += 2 * np.log(min(rows / SHORT_TABLE, 1))
    # Terms that set the same columns in the other direction are rivals, and the best one blocks
    # them. So the target with most to gain goes first.
    found = WorkerPool().map(lambda j: table.search(j, log_odds), range(d))
    weight = np.where(table.binary, BINARY_TARGET, 1)
    found.sort(key=lambda terms: -sum(max(gain, 0) * weight[t.target] for gain, t in terms))
    ranked = [(gain, term) for terms in found for gain, term in terms]
    clear = [(gain, term) for gain, term in ranked if gain > max(ranked[0][0] / 10, 0)]
    heirs: list[tuple[float, Term]] = []
    for gain, term in clear:
        # An heir becomes a target, so only a clearer one may go before a term that it would block.
        for _, heir in sorted((own for own in heirs if own[0] > gain), reverse=True):
            chosen.take(heir, SLOTS)
        if chosen.take(term, SLOTS):
            heirs += table.heirs(term) + [(gain, own) for own in table.siblings(term)]
    for _, term in [*sorted(heirs, reverse=True), *sorted(ranked, reverse=True)]:
        chosen.take(term, SLOTS)
    if not chosen.terms:
        return None
    return Layer(
        chosen.packed(varying, log_odds, table.staircase), grouping if varying else None, varying
    )


class _Shortlist:
    def __init__(self, column: Int[np.ndarray, " latent"]) -> None:
        self.column, self.terms = column, list[Term]()

    def take(self, term: Term, most: int) -> bool:
        """Add a term if it is new and there is room for it."""
        is_new = all(term[:3] != other[:3] for other in self.terms)
        if taken := is_new and len(self.terms) < most and self.allows(term):
            self.terms.append(term)
        return taken

    def allows(self, term: Term) -> bool:
        """No column may be both a parent and a target, and the parents' entries are few."""
        terms = [*self.terms, term]
        parents = self.column[_parents(terms)]
        both = np.isin(self.column[[t.target for t in terms]], parents).any()
        return not both and np.isin(self.column, parents).sum() <= PARENTS

    def packed(
        self, varying: int, log_odds: float, staircase: Float[np.ndarray, "2 latent stair"]
    ) -> Terms:
        """Pad to fixed shapes, so that tables of one shape share their compiled code."""
        parents, last = _parents(self.terms), self.terms[-1]
        spare = Term(last.target, Factor(last.first.entry), Factor(last.first.entry))
        slots = self.terms + [spare] * (SLOTS - len(self.terms))
        factors = [[t.first for t in slots], [t.second for t in slots]]
        parent = np.resize(parents, PARENTS)
        entry = np.arange(len(self.column))
        is_step = np.array([t.second.level == 1 and t.first.jump != 0 for t in slots])
        odds = log_odds - is_step * np.log(PLACES)
        free = (varying <= np.arange(SLOTS)) & (np.arange(SLOTS) < len(self.terms))
        return Terms(
            target=np.array([t.target for t in slots], np.int32),
            parent=parent.astype(np.int32),
            rivals=(self.column[parent, None] == self.column) & (parent[:, None] != entry),
            staircase=staircase[:, parent],
            factor=np.array([[parents.index(f.entry) for f in own] for own in factors], np.int32),
            basis=np.array([[f[1:] for f in own] for own in factors], np.float32).transpose(
                2, 0, 1
            ),
            centre=np.array([t.centre for t in slots], np.float32),
            log_odds=np.where(free, odds * [not t.inherited for t in slots], -FAR).astype(
                np.float32
            ),
            coefficient=np.zeros(SLOTS, np.float32),
        )


def _parents(terms: Collection[Term]) -> list[int]:
    return sorted({factor.entry for term in terms for factor in (term.first, term.second)})
