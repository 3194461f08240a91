"""From a user's table, names and choice of rows to checked arrays."""

from collections.abc import Hashable, Iterable
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from gmcjax.arguments import suggest
from gmcjax.dprob.design import Rows, check_varies
from gmcjax.dprob.options import number
from gmcjax.errors import GmcjaxError, TableError
from gmcjax.memory import check_memory

LEAST_ROWS, MOST_ROWS = 4, 5000
MOST_PREDICTORS = 200


def check_table(table: Any, response: Any) -> None:
    """Refuse a table of the wrong type or size, or without the response, before reading it."""
    _locate(table, [response], "The table")
    if not LEAST_ROWS <= (rows := len(table)) <= MOST_ROWS:
        remedy = f"Its time grows as the cube of the rows: use table.sample({MOST_ROWS}) or fewer."
        raise TableError(
            f"The table has {rows:,} rows, and the reference takes {LEAST_ROWS} to {MOST_ROWS:,}. "
            + (remedy if rows > MOST_ROWS else "Pass more.")
        )
    check_memory(8 * 8 * rows**2, f"A reference on {rows:,} rows", "Use a sample of the rows.")


def choose_predictors(table: pd.DataFrame, response: Hashable, predictors: Any) -> list[Hashable]:
    if predictors is None:
        predictors = [name for name in table.columns if name != response]
    several = isinstance(predictors, Iterable) and not isinstance(predictors, str)
    names = list(predictors) if several else [predictors]
    if not 0 < len(names) <= MOST_PREDICTORS:
        raise TableError(
            f"The reference takes 1 to {MOST_PREDICTORS} predictors, not {len(names):,}. "
            "Name them in predictors=[...]."
        )
    _locate(table, names, "The table")
    for k, name in enumerate(names):
        if name == response or name in names[:k]:
            cause = "is the response" if name == response else "is named twice"
            raise TableError(f"predictors: {name!r} {cause}. Remove it from the list.")
    return names


def read_sample(table: pd.DataFrame, names: list[Hashable]) -> Rows:
    """Return columns to fit to, none of them constant."""
    rows = read_rows(table, names, "The table")
    for name, column in rows.values.items():
        check_varies("The table", name, column)
    return rows


def read_rows(table: Any, names: list[Hashable], role: str = "The new table") -> Rows:
    """Return copies of complete numeric columns."""
    values = {}
    for name, place in zip(names, _locate(table, names, role), strict=True):
        cells, where = table.iloc[:, place].infer_objects(), f"{role}: column {name!r}"
        if gaps := cells.isna().sum():
            raise TableError(
                f"{where} has gaps in {gaps:,} of {len(cells):,} rows. Fill them with "
                "gx.impute(table), or drop those rows."
            )
        if len(cells) and cells.dtype.kind not in "biuf":
            raise TableError(
                f"{where} is not numeric: its dtype is {cells.dtype}. Leave it out of predictors, "
                "convert it with astype(float), or code its categories with "
                "pandas.get_dummies(table, drop_first=True)."
            )
        values[name] = cells.to_numpy(float, copy=True)
        if np.isinf(values[name]).any():
            raise TableError(f"{where} has infinite values. Drop those rows.")
    return Rows(values, len(table))


def _locate(table: Any, names: list[Any], role: str) -> list[int]:
    if not isinstance(table, pd.DataFrame):
        raise TableError(f"{role} must be a pandas DataFrame, not {type(table).__name__}.")
    columns = list(table.columns)
    for name in names:
        if not isinstance(name, Hashable):
            raise TableError(f"Expected the name of one column, not a {type(name).__name__}.")
        if name not in columns:
            raise TableError(f"{role} has no column {name!r}. {suggest(name, columns)}")
        if columns.count(name) > 1:
            raise TableError(f"{role} has several columns named {name!r}. Rename or drop one.")
    return [columns.index(name) for name in names]


def split(
    index: pd.Index, train: Any, seed: int
) -> tuple[Int[np.ndarray, " train"], Int[np.ndarray, " test"]]:
    """Return the positions of the training rows and of the others."""
    count = len(index)
    if isinstance(train, Real):
        size = round(count * number("train, as a share of the rows,", train, below=1))
        train = np.random.default_rng(seed).permutation(count)[:size]
    elif isinstance(train, pd.Index):
        if not index.is_unique or not train.isin(index).all():
            raise GmcjaxError("train: an Index must hold unique row labels of the table.")
        train = index.get_indexer(train)
    elif isinstance(train, pd.Series) and train.dtype.kind == "b":
        if not train.index.equals(index):
            raise GmcjaxError("train: the mask's index is not the table's. Reindex it.")
        train = train.fillna(False).astype(bool)
    chosen = np.asarray(train)
    if chosen.dtype == bool and chosen.shape == (count,):
        chosen = np.flatnonzero(chosen)
    valid = chosen.ndim == 1 and chosen.dtype.kind in "iu"
    if not valid or len(np.intersect1d(chosen, np.arange(count))) < len(chosen):
        raise GmcjaxError(
            f"train must be a share of the rows, a mask of length {count}, an Index of row "
            f"labels, or distinct positions from 0 to {count - 1}."
        )
    if not LEAST_ROWS <= len(chosen) < count:
        raise GmcjaxError(
            f"train selects {len(chosen)} of {count} rows. Select at least {LEAST_ROWS}, and "
            "leave some to test on."
        )
    return np.sort(chosen), np.setdiff1d(np.arange(count), chosen)
