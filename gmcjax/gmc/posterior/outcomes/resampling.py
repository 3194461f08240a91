"""Draw covariates' gaps again, from p(covariates) p(outcome | covariates), as smcfcs does.

The mixture supplies the first factor: candidates for each row, drawn with its outcomes hidden. A
short Gibbs sampler then draws each outcome's model given the completed rows, and picks each row's
candidate by its likelihood (Bartlett and others, 2015).

A pick among a few candidates leans towards their own law, which knows nothing of the outcome. So
the row's earlier fill joins them, as in conditional importance sampling: the pick would be exact
if that fill were, and keeps only the share of its bias with which it is picked again.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Protocol, runtime_checkable

import numpy as np
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.encoding import Encoding, Matrix
from gmcjax.gmc.posterior.outcomes.covariates import Design, as_written
from gmcjax.gmc.posterior.thinning import Fills, spread
from gmcjax.gmc.run.chains import Chains, Stage
from gmcjax.memory import check_memory
from gmcjax.parallel import WorkerPool, core_count
from gmcjax.rules.keeping import Rulebook

Indices = Int[np.ndarray, " row"]
Pool = Float[np.ndarray, "*candidate row column"]
Intervals = tuple[Matrix, Matrix, Bool[np.ndarray, "row column"]]  # Low, high and wanted.

CANDIDATES = Stage(warmup=12, sweeps=32, draws=32)  # The warm-up forgets the outcomes.
APART = 40  # Sweeps between the draws of one chain that serve different tables.
ROWS = 2048  # Whose candidates are handled at once.
ROUNDS = 12


class Law(Protocol):
    """One draw of an outcome's model. `places` count among the rows of its regression."""

    def log_likelihood(self, x: Design, places: Indices) -> Float[np.ndarray, "candidate row"]: ...


class Regression(Protocol):
    """The outcomes of some rows, which can draw their model given a design matrix."""

    def draw(self, rng: np.random.Generator, x: Design) -> Law: ...


class Outcome(Protocol):
    """An outcome's model for a table. Columns count among the modelled ones."""

    @property
    def columns(self) -> Sequence[int]:
        """Its own."""

    @property
    def needs(self) -> Sequence[int]:
        """Those that a row must have for the model to apply."""

    def design(self, numbers: Pool, rows: Indices) -> Design:
        """Return all that the likelihood needs of these rows, or NaN for an impossible one."""

    def regression(self, numbers: Matrix, rows: Indices, seen: np.ndarray) -> Regression:
        """Only the rows whose outcome is `seen` inform it."""


@runtime_checkable
class Drawable(Outcome, Protocol):
    """An outcome whose model also fills its gaps. The others keep the mixture's fills."""

    def draw(
        self, rng: np.random.Generator, law: Law, numbers: Pool, rows: Indices, places: Indices
    ) -> Float[np.ndarray, "*candidate row"]: ...


@dataclass(frozen=True)
class Resampler:
    """A table's intervals, and the models of its outcomes. Each may depend on the earlier ones."""

    chains: Chains
    book: Rulebook
    intervals: Intervals
    outcomes: Sequence[Outcome]
    columns: Sequence[int]  # The covariates to draw again, given the fills of all the others.
    echoes: Sequence[int] = ()  # Columns that would give an outcome away.
    latest: dict[tuple[int, int], list[Fills]] = field(default_factory=dict)  # By m and the seed.

    def resample(
        self, fills: Sequence[Fills], shape: tuple[int, int], seed: int, workers: WorkerPool
    ) -> list[Fills]:
        """Return the mixture's `fills`, made compatible. `shape` is that of the chains' draws."""
        low, high, wanted = self.intervals
        count, first = int(wanted[:, self.columns].any(1).sum()), np.arange(1)
        features = sum(x.design(np.zeros_like(low[first]), first).shape[1] for x in self.outcomes)
        size = 8 * CANDIDATES.draws * count * (features + len(self.columns))
        remedy = "Fit with terms=False and no analysis, which leaves the outcome's model out."
        check_memory(size * min(len(fills), core_count()), "The candidates for the gaps", remedy)
        chain_of = np.array(spread(len(fills), shape, seed)) // shape[1]

        def of_chain(c: int) -> dict[int, Fills]:
            done = {}
            for turn, i in enumerate(np.flatnonzero(chain_of == c).tolist()):
                rng = np.random.default_rng([seed, i])
                if not turn:
                    chain = self.chains.alone(c, int(rng.integers(2**31)))
                elif count:
                    chain = chain.run(Stage(APART - 1, 1, 1), WorkerPool())
                numbers = completed(low, high, fills[i])
                self._resample(rng, chain, numbers)
                done[i] = {j: (rows, numbers[rows, j]) for j, (rows, _) in fills[i].items()}
                workers.tick(1)
            return done

        workers.plan(len(fills))
        every = np.unique(chain_of).tolist()
        # Devices must all enter their exchanges in the same order.
        parts = map(of_chain, every) if self.chains.layout.mesh else workers.map(of_chain, every)
        merged = {i: own for part in parts for i, own in part.items()}
        return [merged[i] for i in range(len(fills))]

    def _candidates(self, chain: Chains, numbers: Matrix, steps: Sequence["_Step"]) -> Fills:
        """Draw the gaps of `columns` many times over, under the chain's last parameters."""
        low, high, wanted = self.intervals
        rows = {j: np.flatnonzero(wanted[:, j]) for j in self.columns if wanted[:, j].any()}
        if not rows:
            return {}
        held = wanted & ~np.isin(np.arange(low.shape[1]), self.columns)
        low, high = (np.where(held, numbers, end) for end in (low, high))
        for step in steps:
            hidden = np.ix_(step.rows, np.array([*step.outcome.columns, *self.echoes]))
            low[hidden], high[hidden] = -np.inf, np.inf
        cells = chain.encoding.cells(low, high)._replace(group=chain.cells.group)
        return {j: (rows[j], x) for j, x in chain.fills_given(cells, rows, CANDIDATES).items()}

    def _resample(self, rng: np.random.Generator, chain: Chains, numbers: Matrix) -> None:
        """Change `numbers` in place."""
        steps = [_Step(self, own, numbers, own is self.outcomes[-1]) for own in self.outcomes]
        candidates, last = self._candidates(chain, numbers, steps), steps[-1]
        open_rows = self.intervals[2][:, self.columns].sum(1) > 0
        moving = [step.rows[open_rows[step.rows] | step.drawn] for step in steps]
        rows = np.unique(np.concatenate(moving))
        chunks = [
            _Chunk(
                self.pool(int(rng.integers(2**31)), numbers, candidates, own),
                own,
                steps,
                self.columns,
            )
            for own in np.split(rows, range(ROWS, len(rows), ROWS))
            if len(own)
        ]
        for _ in range(ROUNDS):
            laws = [step.regression.draw(rng, step.design) for step in steps]
            for chunk in chunks:
                chunk.pick(rng, laws, numbers)
        if isinstance(last.outcome, Drawable) and len(places := np.flatnonzero(last.gaps)):
            rows = last.rows[places]
            drawn = last.outcome.draw(rng, laws[-1], numbers[rows], rows, places)
            numbers[rows, last.outcome.columns[0]] = drawn

    def pool(self, seed: int, numbers: Matrix, candidates: Fills, rows: Indices) -> Pool:
        """Return some rows as they are, and then with each candidate."""
        pool = np.repeat(numbers[None, rows], 1 + CANDIDATES.draws, 0)
        for j, (every, values) in candidates.items():
            own = self.intervals[2][rows, j]
            pool[1:, own, j] = values[:, np.searchsorted(every, rows[own])]
        if self.book.solving:  # The outcome must see a derived column as it will be written.
            low, high = (np.tile(end[rows], (len(pool), 1)) for end in self.intervals[:2])
            self.book.keep(low, high, pool.reshape(low.shape), [seed], None)
        return pool


class _Step:
    """An outcome's model in one imputation, on the rows to which it applies."""

    def __init__(self, resampler: Resampler, outcome: Outcome, numbers: Matrix, last: bool) -> None:
        self.outcome, self.rows = outcome, rows_of(resampler.book, numbers, outcome)
        low, high, wanted = (x[self.rows, outcome.columns[0]] for x in resampler.intervals)
        self.gaps = wanted & np.isinf(low) & np.isinf(high) & isinstance(outcome, Drawable)
        # The last outcome's gaps inform nothing, so they are integrated out until the end.
        self.drawn = self.gaps & (not last)
        self.regression = outcome.regression(numbers[self.rows], self.rows, self.drawn | ~self.gaps)
        self.design = np.nan_to_num(outcome.design(numbers[self.rows], self.rows))


class _Chunk:
    """The candidates of some rows, and which of them each row holds."""

    def __init__(
        self, pool: Pool, rows: Indices, steps: Sequence[_Step], columns: Sequence[int]
    ) -> None:
        self._rows, self._steps, self._picked = rows, steps, np.zeros(len(rows), int)
        # For each step: which of these rows it applies to, and their places among its own.
        self._shared = [np.intersect1d(rows, x.rows, True, True)[1:] for x in steps]
        self._designs = [
            step.outcome.design(pool[:, own], rows[own])
            for step, (own, _) in zip(steps, self._shared, strict=True)
        ]
        # Only an outcome that later ones depend on needs whole rows again.
        self._whole = any(step.drawn.any() for step in steps)
        self._columns = np.arange(pool.shape[2]) if self._whole else np.array(columns)
        self._pool = pool[..., self._columns]

    def pick(self, rng: np.random.Generator, laws: Sequence[Law], numbers: Matrix) -> None:
        """Write each row's pick into `numbers`, and into the steps' designs."""
        pool, rows, each = self._pool, self._rows, np.arange(len(self._rows))
        log_weight = np.zeros(pool.shape[:2])
        for k, (step, (own, places)) in enumerate(zip(self._steps, self._shared, strict=True)):
            outcome, drawn = step.outcome, step.drawn[places]
            if isinstance(outcome, Drawable) and drawn.any():
                held, gaps = pool[self._picked, each], own[drawn]
                values = outcome.draw(rng, laws[k], pool[:, gaps], rows[gaps], places[drawn])
                pool[:, gaps, outcome.columns[0]], pool[self._picked, each] = values, held
            if self._whole:
                self._designs[k] = outcome.design(pool[:, own], rows[own])
            # An outcome that was drawn from its law is weighed only by the later ones.
            log_weight[:, own] += ~drawn * laws[k].log_likelihood(self._designs[k], places)
        log_weight = np.where(np.isnan(log_weight), -np.inf, log_weight)
        self._picked = (log_weight + rng.gumbel(size=log_weight.shape)).argmax(0)
        numbers[rows[:, None], self._columns] = pool[self._picked, each]
        for step, (own, places), x in zip(self._steps, self._shared, self._designs, strict=True):
            step.design[places] = np.nan_to_num(x[self._picked[own], np.arange(len(own))])


def can_hide(encoding: Encoding, columns: Sequence[int]) -> bool:
    """A column that names groups, or is shared within them, would still show in their effects."""
    shown = {*(own.column for own in encoding.groupings), *encoding.fixed_columns}
    return shown.isdisjoint(columns)


def rows_of(book: Rulebook, numbers: Matrix, outcome: Outcome) -> Indices:
    """Return the rows to which a model applies. A skipped question rules a row out."""
    return np.flatnonzero(np.isfinite(as_written(book.schema, numbers)[:, outcome.needs]).all(1))


def completed(low: Matrix, high: Matrix, fills: Fills) -> Matrix:
    """Return the table's numbers, with NaN in the cells that are not filled."""
    numbers = np.where(low == high, low, np.nan)
    for j, (rows, values) in fills.items():
        numbers[rows, j] = np.where(low[rows, j] < high[rows, j], values, low[rows, j])
    return numbers
