"""Complete numeric columns, for the methods that take no gaps and no text."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from gmcjax.arguments import suggest
from gmcjax.errors import TableError


def check_frame(table: object, role: str = "The table") -> None:
    if not isinstance(table, pd.DataFrame):
        raise TableError(
            f"{role} must be a pandas DataFrame, not {type(table).__name__}. "
            "Make one with pandas.DataFrame(...) or pandas.read_csv(...)."
        )


def find_columns(table: pd.DataFrame, names: Sequence[Any], role: str = "The table") -> list[int]:
    """Return the position of each name, which must stand exactly once."""
    check_frame(table, role)
    columns = list(table.columns)
    for name in names:
        if not isinstance(name, Hashable):
            raise TableError(f"Expected the name of one column, not a {type(name).__name__}.")
        if name not in columns:
            raise TableError(f"{role} has no column {name!r}. {suggest(name, columns)}")
        if columns.count(name) > 1:
            raise TableError(f"{role} has several columns named {name!r}. Rename or drop one.")
    return [columns.index(name) for name in names]


def read_numbers(
    table: pd.DataFrame, names: Sequence[Any], role: str, *, codes: bool
) -> dict[Any, Float[np.ndarray, " row"]]:
    """Return copies of the columns. With `codes`, a categorical of numbers counts as those."""
    columns = {}
    for name, place in zip(names, find_columns(table, names, role), strict=True):
        cells, where = table.iloc[:, place], f"{role}: column {name!r}"
        if codes and isinstance(cells.dtype, pd.CategoricalDtype):
            cells = cells.astype(object)
        cells = cells.infer_objects()
        if gaps := cells.isna().sum():
            raise TableError(
                f"{where} has gaps in {gaps:,} of {len(cells):,} rows. Fill them with "
                "gx.impute(table), or drop those rows."
            )
        if len(cells) and cells.dtype.kind not in "biuf":
            coding = "as 0, 1, 2, ..." if codes else "by pandas.get_dummies(table, drop_first=True)"
            raise TableError(
                f"{where} is not numeric: it holds {cells.dtype} values such as "
                f"{cells.iloc[0]!r:.80}. Turn it into numbers, with categories {coding}."
            )
        columns[name] = cells.to_numpy(float, copy=True)
        if np.isinf(columns[name]).any():
            raise TableError(f"{where} has infinite values. Drop those rows.")
    return columns
