"""Columns whose values come in steps larger than their last digit, such as pay in 500s."""

from collections.abc import Iterator, Mapping

import numpy as np

from gmcjax.rules.kinds import Cells, Grid
from gmcjax.rules.relations import name
from gmcjax.rules.variables import Variable

FINEST = 1e-4  # Of the values' sd. A finer step is only the trace of a narrow float.


def find_grids(sample: Cells, cells: Cells, variables: Mapping[str, Variable]) -> Iterator[Grid]:
    for label in sample:
        variable = variables[label]
        if variable.levels is not None or not variable.step:
            continue
        for rows in (sample, cells):
            values = rows[label]
            steps = np.unique(np.round(values[np.isfinite(values)] / variable.step))
            usable = len(steps) and np.abs(steps).max() < 2**53
            if (common := np.gcd.reduce(np.diff(steps).astype(np.int64)) if usable else 0) == 1:
                break
        if common > 1 and common > FINEST * steps.std():
            step, offset = (float(f"{x * variable.step:.12g}") for x in (common, steps[0] % common))
            days = " days" if variable.unit > 1 else ""
            yield Grid(
                text=f"{name(label)} comes in steps of {step:g}{days}",
                kind="steps",
                columns=(label,),
                rows=int(np.isfinite(values).sum()),
                log_chance=float(np.log(len(cells)) - (len(steps) - 2) * np.log(common)),
                step=step,
                offset=offset,
            )
