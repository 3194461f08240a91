"""From a user's table, names and choice of rows to checked arrays."""

from collections.abc import Hashable, Iterable, Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Int
from numpy.typing import ArrayLike

from gmcjax.arguments import real_number
from gmcjax.dprob.design import Rows, check_varies
from gmcjax.errors import GmcjaxError, TableError
from gmcjax.memory import check_memory
from gmcjax.tables.codec.numeric import find_columns, read_numbers

LEAST_ROWS, MOST_ROWS = 4, 5000
MOST_PREDICTORS = 200
Training: TypeAlias = float | ArrayLike | pd.Index | pd.Series


def check_table(table: pd.DataFrame, response: Hashable) -> None:
    """Refuse a table of the wrong type or size, or without the response, before reading it."""
    find_columns(table, [response])
    if not LEAST_ROWS <= (rows := len(table)) <= MOST_ROWS:
        remedy = f"Its time grows as the cube of the rows: use table.sample({MOST_ROWS}) or fewer."
        raise TableError(
            f"The table has {rows:,} rows, and the reference takes {LEAST_ROWS} to {MOST_ROWS:,}. "
            + (remedy if rows > MOST_ROWS else "Pass more.")
        )
    check_memory(8 * 8 * rows**2, f"A reference on {rows:,} rows", "Use a sample of the rows.")


def choose_predictors(
    table: pd.DataFrame, response: Hashable, predictors: object
) -> list[Hashable]:
    if predictors is None:
        predictors = [name for name in table.columns if name != response]
    names = as_list(predictors)
    if not 0 < len(names) <= MOST_PREDICTORS:
        raise TableError(
            f"The reference takes 1 to {MOST_PREDICTORS} predictors, not {len(names):,}. "
            "Name them in predictors=[...]."
        )
    find_columns(table, names)
    for k, name in enumerate(names):
        if name == response or name in names[:k]:
            cause = "is the response" if name == response else "is named twice"
            raise TableError(f"predictors: {name!r} {cause}. Remove it from the list.")
    return names


def as_list(value: object) -> list:
    """Let one name or formula stand for a list of it."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]


def read_sample(table: pd.DataFrame, names: list[Hashable]) -> Rows:
    """Return columns to fit to, none of them constant."""
    rows = read_rows(table, names, "The table")
    for name, column in rows.values.items():
        check_varies("The table", name, column)
    return rows


def read_rows(table: pd.DataFrame, names: Sequence[Hashable], role: str = "The new table") -> Rows:
    return Rows(read_numbers(table, names, role, codes=False), len(table))


def split(
    index: pd.Index, train: Training, seed: int
) -> tuple[Int[np.ndarray, " train"], Int[np.ndarray, " test"]]:
    """Return the positions of the training rows and of the others."""
    count = len(index)
    if isinstance(train, Real):
        size = round(count * real_number("train, as a share of the rows,", train, high=1))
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
