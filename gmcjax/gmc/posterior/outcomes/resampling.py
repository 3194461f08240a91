"""Draw covariates' gaps again, from p(covariates) p(outcome | covariates), as smcfcs does.

The mixture supplies the first factor: candidates for each row, drawn with its outcome hidden. A
short Gibbs sampler then draws the outcome's model given the completed rows, and picks each row's
candidate by its likelihood (Bartlett and others, 2015).

A pick among a few candidates leans towards their own law, which knows nothing of the outcome. So
the row's earlier fill joins them, as in conditional importance sampling: the pick would be exact
if that fill were, and keeps only the share of its bias with which it is picked again.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Protocol

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import softmax

from gmcjax.gmc.model.encoding import Matrix
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.outcomes.covariates import Covariates, Design, as_written
from gmcjax.gmc.posterior.thinning import Fills, spread
from gmcjax.memory import check_memory
from gmcjax.parallel import WorkerPool, core_count

Indices = Int[np.ndarray, " row"]

STARTS, EACH = 2, 20  # Independent runs for a row, and the candidates from each.
CANDIDATES = STARTS * EACH
ROWS = 1024  # Whose candidates are handled at once.
ROUNDS = 10
PROBED_CELLS, FEWEST_PROBED = 6144, 256  # In all, and in each column.
PROBED_DRAWS = 4
CLEARLY = 2.5  # Standard errors.


class Law(Protocol):
    """One draw of an outcome's model."""

    def log_likelihood(self, x: Design, rows: Indices) -> Float[np.ndarray, "candidate row"]: ...


class Regression(Protocol):
    """The outcomes of some rows, which can draw their model given a design matrix."""

    def draw(self, rng: np.random.Generator | None, x: Design) -> Law:
        """Return a posterior draw or, without `rng`, the mode."""


@dataclass(frozen=True)
class Resampler:
    """A table's intervals, and the model of its outcome."""

    posterior: Posterior
    low: Matrix
    high: Matrix
    wanted: Bool[np.ndarray, "row column"]
    outcome: list[int]  # Its columns.
    regression: Callable[[Matrix], Regression]  # Given those columns.
    covariates: Covariates
    echoes: Sequence[int] = ()  # Columns that would give the outcome away.

    def resample(
        self, fills: Sequence[Fills], columns: Sequence[int], seed: int, workers: WorkerPool
    ) -> list[Fills]:
        """Return the mixture's `fills` with those of `columns` drawn again, given the others."""
        count = int(self.wanted[:, columns].any(1).sum())
        size = 8 * CANDIDATES * count * (len(self.covariates) + len(columns))
        remedy = "Fit with terms=False, which leaves the outcome's model out."
        check_memory(size * min(len(fills), core_count()), "The candidates for the gaps", remedy)
        draws = spread(len(fills), self.posterior.shape, seed)

        def one(i: int) -> Fills:
            rng = np.random.default_rng([seed, i])
            return self._resample(rng, fills[i], draws[i], list(columns), workers)

        workers.plan(len(fills) * CANDIDATES * count)
        return workers.map(one, range(len(fills)))

    def harms(self, fills: Fills, columns: Sequence[int], seed: int) -> list[bool]:
        """Tell for each column whether the mixture alone predicts its observed cells better.

        It does if the outcome's model is far off: where a column follows from the outcome, or
        the outcome is not what its name suggests.
        """
        numbers, rows = completed(self.low, self.high, fills), self._with_outcome(fills)
        regression = self.regression(numbers[rows][:, self.outcome])
        # The mode, since the doubt about a right model is no harm.
        law = regression.draw(None, self.covariates(numbers[rows]))
        draws = spread(PROBED_DRAWS, self.posterior.shape, seed)
        observed = (self.low == self.high)[rows]
        cells = max(FEWEST_PROBED, PROBED_CELLS // len(columns))

        def excess(j: int) -> Float[np.ndarray, " cell"]:
            rng = np.random.default_rng([seed, j])
            seen = np.flatnonzero(observed[:, [j, *self.outcome]].all(1))
            parts = np.array_split(rng.permutation(seen)[:cells], PROBED_DRAWS)
            losses = [
                self._excess_loss(rng, j, rows[part], part, draw, law)
                for part, draw in zip(parts, draws, strict=True)
                if len(part)
            ]
            return np.concatenate([[], *losses])

        losses = WorkerPool().map(excess, columns)
        sums = np.array([own.sum() for own in losses])
        variances = np.array([own.var() * len(own) if len(own) else 0 for own in losses])
        score = sums / np.sqrt(variances + 1e-12)
        # A model that is a little off does slight harm to every column, which only their sum shows.
        overall = score.clip(max=CLEARLY).sum() / len(score) ** 0.5
        return (np.maximum(score, overall) > CLEARLY).tolist()

    def _resample(
        self,
        rng: np.random.Generator,
        fills: Fills,
        draw: int,
        columns: list[int],
        workers: WorkerPool,
    ) -> Fills:
        numbers, rows = completed(self.low, self.high, fills), self._with_outcome(fills)
        regression = self.regression(numbers[rows][:, self.outcome])
        gappy = np.flatnonzero(self.wanted[rows][:, columns].any(1))
        chunks = [gappy[start : start + ROWS] for start in range(0, len(gappy), ROWS)]
        pools, designs = [], []
        for own in (rows[chunk] for chunk in chunks):
            redrawn = self.wanted[own] & np.isin(np.arange(numbers.shape[1]), columns)
            kept = self.wanted[own] & ~redrawn
            low, high = (np.where(kept, numbers[own], end[own]) for end in (self.low, self.high))
            pool = self._candidates(rng, draw, low, high, self.outcome, workers)
            pool = np.concatenate([numbers[None, own], np.where(redrawn, pool, numbers[own])])
            pools.append(pool[..., columns])
            designs.append(self.covariates(pool))
        x, picked = self.covariates(numbers[rows]), np.zeros(len(rows), int)
        for _ in range(ROUNDS):
            law = regression.draw(rng, x)
            for chunk, design in zip(chunks, designs, strict=True):
                log_weight = law.log_likelihood(design, chunk)
                picked[chunk] = (log_weight + rng.gumbel(size=log_weight.shape)).argmax(0)
                x[chunk] = design[picked[chunk], np.arange(len(chunk))]
        for chunk, pool in zip(chunks, pools, strict=True):
            numbers[rows[chunk, None], columns] = pool[picked[chunk], np.arange(len(chunk))]
        return fills | {j: (fills[j][0], numbers[fills[j][0], j]) for j in columns}

    def _excess_loss(
        self, rng: np.random.Generator, j: int, rows: Indices, places: Indices, draw: int, law: Law
    ) -> Float[np.ndarray, " row"]:
        """Hide column j, and return what the outcome's model adds to each cell's squared error."""
        low, high, workers = self.low[rows], self.high[rows], WorkerPool()
        known = np.where(low == high, low, np.nan)
        drawn = self.wanted[rows] | (np.arange(low.shape[1]) == j)
        direct, blind = (
            self.covariates(
                np.where(drawn, self._candidates(rng, draw, low, high, hidden, workers), known)
            )
            for hidden in ([j], [j, *self.outcome])
        )
        own = [place for place, f in enumerate(self.covariates.features) if f.column == j]
        truth, log_weight = self.covariates(known)[:, own], law.log_likelihood(blind, places)
        weighted = _loss(blind[..., own] - truth, log_weight)
        # The mixture was fitted to these very cells, which flatters it on a short, wide table.
        optimism = len(self.covariates) / len(self.low) / 2
        return weighted - (1 + optimism) * _loss(direct[..., own] - truth, 0 * log_weight)

    def _candidates(
        self,
        rng: np.random.Generator,
        draw: int,
        low: Matrix,
        high: Matrix,
        hidden: list[int],
        workers: WorkerPool,
    ) -> Float[np.ndarray, "candidate row column"]:
        """Draw the rows many times over, given their intervals in all but the `hidden` columns."""
        low, high = np.tile(low, (STARTS, 1)), np.tile(high, (STARTS, 1))
        hidden = [*hidden, *self.echoes] if self.outcome[0] in hidden else hidden
        low[:, hidden], high[:, hidden] = -np.inf, np.inf
        seeds = [int(rng.integers(2**31))]
        drawn = self.posterior.rows_given(draw, low, high, seeds, True, workers, EACH)
        keys = low.shape[1] - drawn.shape[2]
        return np.pad(drawn, ((0, 0), (0, 0), (0, keys))).reshape(CANDIDATES, -1, low.shape[1])

    def _with_outcome(self, fills: Fills) -> Indices:
        numbers = as_written(self.covariates.schema, completed(self.low, self.high, fills))
        return np.flatnonzero(np.isfinite(numbers[:, self.outcome]).all(1))


def completed(low: Matrix, high: Matrix, fills: Fills) -> Matrix:
    """Return the table's numbers, with NaN in the cells that are not filled."""
    numbers = np.where(low == high, low, np.nan)
    for j, (rows, values) in fills.items():
        numbers[rows, j] = values
    return numbers


def _loss(
    error: Float[np.ndarray, "candidate row feature"],
    log_weight: Float[np.ndarray, "candidate row"],
) -> Float[np.ndarray, " row"]:
    """Return the squared error of the weighted mean. A product of two runs' adds no noise to it."""
    first, second = (
        (softmax(log_weight[start::STARTS], 0)[..., None] * error[start::STARTS]).sum(0)
        for start in range(2)
    )
    return (first * second).sum(1)
