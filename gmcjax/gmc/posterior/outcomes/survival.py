"""Covariates that suit a Cox model, in a table that has a follow-up time and its event."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from jaxtyping import Bool

from gmcjax.gmc.model.encoding import Matrix
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.outcomes.covariates import Covariates, as_written
from gmcjax.gmc.posterior.outcomes.hazards import Cox
from gmcjax.gmc.posterior.outcomes.resampling import Resampler, completed
from gmcjax.gmc.posterior.thinning import Fills
from gmcjax.rules.keeping import Rulebook
from gmcjax.tables.codec.schema import Schema

Intervals = tuple[Matrix, Matrix, Bool[np.ndarray, "row column"]]  # Low, high and wanted.


@dataclass(frozen=True)
class Survival:
    """What was chosen for a table. Columns count among the modelled ones."""

    time: int
    event: int
    covariates: Covariates
    served: list[int]  # The covariates whose gaps are drawn under the hazards.
    spared: list[int]  # Those that the mixture alone predicts better.

    @classmethod
    def learn(
        cls,
        schema: Schema,
        posterior: Posterior,
        intervals: Intervals,
        pair: tuple[int, int],
        fills: Fills,
        seed: int,
    ) -> "Survival | None":
        """Return None if there is no gap that the hazards could serve."""
        low, high, wanted = intervals
        fixed = {j for own in posterior.encoding.fixed.values() for j in own}
        numbers = as_written(schema, completed(low, high, fills))
        numbers = numbers[np.isfinite(numbers[:, pair]).all(1)]
        columns = [j for j in range(wanted.shape[1]) if not _follows(schema, j, pair)]
        echoes = _echoes(schema, pair)
        columns = [j for j in columns if not schema.modelled[j].slack and j not in echoes]
        covariates = Covariates.learn(schema, numbers, columns)
        # A row's likelihood cannot speak for a value that its entity's other rows share.
        gappy = sorted({f.column for f in covariates.features if wanted[:, f.column].any()} - fixed)
        if not gappy or fixed.intersection(pair):
            return None
        x = covariates(numbers)
        hazards = Cox(*numbers[:, pair].T).draw(None, x)
        expected = hazards.expected(x)
        covariates = covariates.with_products(x, hazards.ended - expected, expected)
        trial = cls(*pair, covariates, gappy, []).resampler(posterior, intervals)
        harmed = np.array(trial.harms(fills, gappy, seed))
        return cls(*pair, covariates, *(np.array(gappy)[own].tolist() for own in (~harmed, harmed)))

    def resampler(self, posterior: Posterior, intervals: Intervals) -> Resampler:
        low, high, wanted = intervals
        wanted = np.pad(wanted, ((0, 0), (0, low.shape[1] - wanted.shape[1])))
        outcome = [self.time, self.event]
        echoes = _echoes(self.covariates.schema, outcome)
        return Resampler(posterior, low, high, wanted, outcome, _cox, self.covariates, echoes)


def _echoes(schema: Schema, outcome: Sequence[int]) -> list[int]:
    """Return the columns that a rule ties to the outcome, as the dates of entry and exit are."""
    book, found = Rulebook(schema), set(outcome)
    exact = (r for r in book.rules if r.kind in ("band", "look-up") or getattr(r, "solves", False))
    ties = [{book.variables[label].place for label in rule.columns} for rule in exact]
    return sorted(found.union(*(own for own in ties if own & found)) - found)


def _cox(outcome: Matrix) -> Cox:
    return Cox(*outcome.T)


def _follows(schema: Schema, j: int, pair: tuple[int, int]) -> bool:
    """Tell the outcome's columns, and questions that hang on them, such as the cause of death."""
    places = schema.positions
    parents = (rule.parent for rule in schema.modelled[j].rules if rule.parent in places)
    return j in pair or any(_follows(schema, places.index(parent), pair) for parent in parents)
