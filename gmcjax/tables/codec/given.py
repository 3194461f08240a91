"""The values that synthetic rows are given, in place of drawn ones."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from gmcjax.arguments import listing, suggest
from gmcjax.errors import GmcjaxError
from gmcjax.tables.codec.column import put
from gmcjax.tables.codec.schema import Matrix, Schema

Table = pd.DataFrame  # For the modules that only hand one on.
LABELS_REASON = "its values point to single entities"  # Why a shareable fit ignores a column.


def given_table(
    schema: Schema, given: Mapping[Hashable, Any] | pd.DataFrame, n: int
) -> pd.DataFrame:
    """Return `n` rows of the synthetic columns, empty but for what is given."""
    if not isinstance(given, Mapping | pd.DataFrame):
        raise GmcjaxError(f"given must be a dict or a DataFrame, not {type(given).__name__}.")
    names = [column.name for column in schema.shown if column.kind != "ignore"]
    cells = {}
    for name, values in given.items():
        if any(name == c.name and c.reason == LABELS_REASON for c in schema.columns):
            raise GmcjaxError(
                f"given names {name!r}, whose real values are kept out of synthetic rows. Leave "
                "it out or, if it is a category and names no entities, fit with entities=[]."
            )
        if name not in names:
            raise GmcjaxError(
                f"given names {name!r}, which is not modelled. {suggest(name, names)}"
            )
        listed = pd.api.types.is_list_like(values) and not isinstance(values, tuple)
        cells[name] = pd.Series(values if listed else [values] * n).reset_index(drop=True)
        if len(cells[name]) != n:
            raise GmcjaxError(
                f"given has {len(cells[name]):,} values of {name!r} for n={n:,} rows. "
                "Give one value, or one for each row."
            )
    for column in schema.columns:
        if column.kind == "constant" and column.name in cells:
            low, _, is_gap = column.read(cells[column.name])
            if (np.isinf(low) & ~is_gap).any():
                raise GmcjaxError(
                    f"{column.where} held only {listing(column.levels or ())} in the fit, which "
                    "knows nothing of other values. Leave it out of `given`."
                )
    empty = pd.Series(np.full(n, np.nan))
    table = pd.DataFrame({j: cells.get(name, empty) for j, name in enumerate(names)})
    return table.set_axis(pd.Index(names, tupleize_cols=False), axis=1)


def with_given(schema: Schema, numbers: Matrix, known: pd.DataFrame) -> pd.DataFrame:
    """Build synthetic rows in which given numbers stand as they are, not rounded or clipped."""
    if any(column.rules for column in schema.columns):
        # Completing makes each deciding answer agree with the questions that are given.
        low, high, _ = schema.encode(schema.complete(known, numbers))
        numbers = np.where(low == high, low, numbers)
    table = schema.build(numbers)
    for j in range(table.shape[1]):
        built, own = table.iloc[:, j], known.iloc[:, j]
        rows = own.notna().to_numpy()
        if built.dtype.kind in "iufM" and own.dtype.kind in "iufM" and (built != own)[rows].any():
            table.isetitem(j, put(built, rows, own[rows]))
    return table
