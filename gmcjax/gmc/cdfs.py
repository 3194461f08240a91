"""Posterior draws of a column's distribution function, in the column's own terms."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import ndtr

from gmcjax.arguments import check_prob, suggest
from gmcjax.errors import GmcjaxError
from gmcjax.gmc.model.margins import Margin, Numbers, Vector
from gmcjax.parallel import WorkerPool
from gmcjax.tables.codec.column import Column

if TYPE_CHECKING:
    from gmcjax.gmc.fit import GMCFit

MOST_VALUES = 200  # At which a margin is reported by default.
SIMULATED_DRAWS = 100


@dataclass(frozen=True, repr=False)
class MarginDraws:
    """Posterior draws of P(column <= value), in the whole population, gaps included.

    `observed` is that share among the observed cells, to within half a cell. Gaps can bias it.
    """

    name: str
    values: pd.Index
    draws: Float[np.ndarray, "draw value"]
    observed: Float[np.ndarray, " value"]

    def band(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the `low`, `median` and `high` of each value's central interval."""
        check_prob(prob)
        levels = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
        # This convention leaves a further draw outside with exactly the stated probability.
        ends = np.quantile(self.draws, levels, axis=0, method="weibull")
        return pd.DataFrame(ends.T, self.values.rename(self.name), ["low", "median", "high"])

    def __repr__(self) -> str:
        table = self.band().assign(observed=self.observed)
        return f"P({self.name} <= value), with a 95% band:\n{table}"


def margin_draws(fit: "GMCFit", name: Hashable, values: Sequence[Any] | None) -> MarginDraws:
    columns, margins = fit.schema.modelled, fit._posterior.encoding.margins
    places = {columns[j].label: j for j in margins} | {columns[j].name: j for j in margins}
    if name not in places:
        known = any(name in (c.name, c.label) for c in fit.schema.columns)
        hint = "Count its levels in fit.simulate(n)." if known else suggest(name, places)
        raise GmcjaxError(f"The fit has no ordered column {name!r}, so no CDF of it. {hint}")
    column, margin = columns[j := places[name]], margins[j]
    if values is None:
        index = column.to_values(numbers := _over_range(column, margin))
    else:
        index = pd.Index(values if np.ndim(values) else [values])
        numbers = _thresholds(column, index)
    if column.rules:
        draws = _simulated(fit, column, numbers)
    else:
        draws = fit._posterior.cdf(j, numbers, fit.occupancy()[0, 0].sum())
    return MarginDraws(column.label, index, draws, margin.observed(numbers))


def _over_range(column: Column, margin: Margin) -> Vector:
    if column.levels is not None:
        return np.arange(len(column.levels), dtype=float)
    if len(numbers := np.unique(margin.values)) <= MOST_VALUES:
        return numbers
    place = np.searchsorted(ndtr(margin.scores), np.linspace(0, 1, MOST_VALUES))
    return np.unique(margin.values[place.clip(max=len(margin.values) - 1)])


def _thresholds(column: Column, values: pd.Index) -> Vector:
    """Put values on the sampler's scale. A number between two levels counts as the lower."""
    if column.notation is not None:
        numbers, upto = column.notation.read_values(list(values)).T
        if not (usable := (numbers == upto) & np.isfinite(numbers)).all() and not column.levels:
            raise GmcjaxError(
                f"{column.where}: {values[~usable][0]!r} in `values` is no finite value of the "
                "column's sort. Drop it."
            )
        if column.levels is None:
            return numbers
        grades = column.notation.read_values(list(column.levels))[:, 0]
        if usable.all() and (np.diff(grades) > 0).all():
            return (grades <= numbers[:, None]).sum(1) - 1.0
    if np.isinf(numbers := column.read(pd.Series(values)).low).any():
        raise GmcjaxError(f"{column.where}: `values` holds a gap. Drop it.")
    return numbers


def _simulated(fit: "GMCFit", column: Column, numbers: Vector) -> Numbers:
    """Simulate the rows that it applies to, enough that their noise adds little to the spread."""
    n = int(np.clip(10 * fit.occupancy()[0, 0].sum(), 2000, 50_000))
    place = [c for c in fit.schema.columns if c.kind != "ignore"].index(column)
    posterior = replace(fit._posterior, panel=None)
    uncensored, draws = replace(column, censored=None), []
    for seed in range(SIMULATED_DRAWS):
        rows = np.concatenate(
            [own for _, own in posterior.simulate(n, 1, seed, True, WorkerPool())]
        )
        cells = fit.schema.build(rows).iloc[:, place].dropna()
        if len(cells):
            drawn = np.sort(uncensored.read(cells).high)
            draws.append(np.searchsorted(drawn, numbers, "right") / len(drawn))
    return np.array(draws)
