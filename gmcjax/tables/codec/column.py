"""One column of a table: what it is, and its cells as the sampler's intervals and back."""

import math
from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool

from gmcjax.arguments import listing, suggest
from gmcjax.errors import SpecError, TableError
from gmcjax.tables.codec.levels import UNSEEN, among, locate, spelled_like
from gmcjax.tables.declared import Censored
from gmcjax.tables.notation import (
    Dtype,
    Notation,
    Numbers,
    Values,
    decimals_of,
    distinct,
    holds_numbers,
)
from gmcjax.tables.spelling import is_gap_mark

Mask = Bool[np.ndarray, " row"]


class Cells(NamedTuple):
    """What is known of each cell, and whether a draw takes its place."""

    low: Numbers
    high: Numbers
    open: Mask

    @property
    def exact(self) -> Numbers:
        """The number that each cell states, with NaN for a gap or a censored cell."""
        return np.where(self.low == self.high, self.low, np.nan)

    @property
    def unknown(self) -> Mask:
        return np.isinf(self.low) & np.isinf(self.high)


class Rule(NamedTuple):
    """A question applies where the column at `parent` is in a range and, if given, in `values`."""

    parent: int
    low: float
    high: float
    values: tuple[float, ...] | None

    def holds(self, numbers: Numbers) -> Mask:
        if self.values is not None:
            return np.isin(numbers, self.values)
        return (self.low <= numbers) & (numbers <= self.high)


@dataclass(frozen=True)
class Column:
    """A column's kind and scale.

    `kind` is one of the spec's, or "constant", whose value is its only level. Numeric kinds have
    no `levels`; their fills lie from `low` to `high` and are multiples of `step` unless that is 0.
    `positive` keeps fills off zero too. A column of levels has a `notation` if they are numbers.
    `missing` lists codes for a gap, `valid` values that only look like such, and `blank` is the
    value that an empty cell stands for. A `slack` stands in no table: it is a constant plus other
    columns, given by their positions, times their weights.
    """

    name: Hashable
    label: str
    kind: str
    inferred: bool
    reason: str
    levels: tuple[Any, ...] | None = None
    fill: bool = True
    low: float = -math.inf
    high: float = math.inf
    step: float = 0.0
    positive: bool = False
    gaps: int = 0
    dtype: Any = None
    notation: Notation | None = None
    censored: Censored | None = None
    rules: tuple[Rule, ...] = ()
    missing: tuple[Any, ...] = ()
    valid: tuple[Any, ...] = ()
    blank: Any = None
    slack: tuple[Any, ...] = ()

    @property
    def where(self) -> str:
        return f"Column {self.label!r}"

    def read(self, cells: pd.Series, unseen: str = "refuse", limits: bool = True) -> Cells:
        """Return the cells' intervals. With `limits`, a number at or past one is censored."""
        if not self.missing and self.blank is None:
            return self._read(cells, unseen, limits)
        blank = is_blank(cells) & (self.blank is not None)
        plain = ~blank & ~self.coded(cells)
        low, high = np.full(len(cells), -np.inf), np.full(len(cells), np.inf)
        is_open = ~plain
        low[plain], high[plain], is_open[plain] = self._read(cells[plain], unseen, limits)
        if blank.any():
            low[blank], high[blank], _ = self._read(pd.Series([self.blank]), unseen, limits)
        return Cells(low, high, is_open)

    def coded(self, cells: pd.Series) -> Mask:
        """Tell which cells hold one of the codes for a gap, in any spelling."""
        if not self.missing:
            return np.zeros(len(cells), bool)
        if holds_numbers(cells.dtype):
            numbers = Notation("number", "float")
            codes = numbers.read_values(list(self.missing))[:, 0]
            return np.isin(numbers.read(cells)[0], codes[np.isfinite(codes)])
        return among(cells, self.missing)

    def read_limit(self, key: str, limit: object) -> float | None:
        """Return a limit from the spec's `key` on the column's number scale."""
        assert self.notation is not None
        if limit is None:
            return None
        low, high = self.notation.read_values([limit])[0]
        if low != high:
            raise SpecError(
                f"{self.where}: {limit!r} in {key!r} is not of the same sort as the column's "
                "cells. Give a number for numbers, and a date such as '2024-12-31' for dates."
            )
        return float(low)

    def _read(self, cells: pd.Series, unseen: str, limits: bool) -> Cells:
        if self.levels is not None:
            return self._read_levels(cells, self.levels, unseen)
        low, high = self._read_numbers(cells, limits)
        gap = np.isinf(low) & np.isinf(high)
        return Cells(low, high, gap if self.censored is None else low < high)

    def _read_numbers(self, cells: pd.Series, limits: bool) -> tuple[Numbers, Numbers]:
        assert self.notation is not None
        low, high = self.notation.for_cells(self.where, cells).read(cells)
        below, above, marks = self.censored or Censored()
        if marks:
            marked = among(cells, marks)
            low[marked], high[marked] = -np.inf, below
        if (unreadable := np.isnan(low)).any():
            what = "a number" if self.notation.scale == "number" else "a date or time"
            strays = [f"{value!r:.80}" for value in distinct(cells[unreadable])[1]]
            also = f" The column has {listing(strays, most=10)}." if len(strays) > 1 else ""
            raise TableError(
                f"{self.where}: {first_cell(cells, unreadable)} is not {what} like the others."
                f"{also} Correct it, or if it is a gap list it under 'missing' in the spec "
                "(--missing TEXT does so in every column). If the column is not numeric, give it "
                "the kind 'nominal' or 'ignore'."
            )
        exact = low == high
        if (infinite := exact & np.isinf(low)).any():
            raise TableError(
                f"{self.where}: {first_cell(cells, infinite)} is infinite. "
                "Replace it with a number, or with a gap to have it filled."
            )
        if limits and below is not None:
            under = exact & (low <= below)
            low[under], high[under] = -np.inf, below
        if limits and above is not None:
            over = exact & (low >= above)
            low[over], high[over] = above, np.inf
        if self.kind == "count":
            wide = low < high
            low[wide], high[wide] = np.ceil(low[wide]), np.floor(high[wide])
        return low, high

    def _read_levels(self, cells: pd.Series, levels: tuple[Any, ...], unseen: str) -> Cells:
        codes, values = distinct(cells)
        found = locate(values, levels)
        for i in np.flatnonzero(found == UNSEEN):
            found[i] = self._nearest(values[i], levels)
        positions = np.append(found, -1)[codes]
        strange = positions == UNSEEN
        if unseen == "refuse" and self.kind != "constant" and strange.any():
            raise TableError(
                f"{self.where}: {first_cell(cells, strange)} is not one of its levels. "
                f"{suggest(cells.iloc[strange.argmax()], levels)} Correct the cell, or list the "
                "level under 'levels' in the spec. For new rows, unseen='gap' (--unseen gap) "
                "lets it pass."
            )
        low = np.where(positions < 0, -np.inf, positions)
        return Cells(low, np.where(positions < 0, np.inf, low), positions == -1)

    def _nearest(self, value: object, levels: tuple[Any, ...]) -> int:
        """Place a value that is no level: a gap's mark, or a number on a scale we inferred."""
        if self.notation is None:
            return UNSEEN
        if isinstance(value, str) and is_gap_mark(value):
            return -1
        numbers = self.notation.read_values([value, *levels])[:, 0]
        if not np.isfinite(numbers).all():
            return UNSEEN
        distances = np.abs(numbers[1:] - numbers[0])
        elastic = self.inferred and self.kind == "ordinal"
        return int(distances.argmin()) if elastic or distances.min() == 0 else UNSEEN

    def snap(self, numbers: Numbers, low: Numbers, high: Numbers) -> Numbers:
        """Round draws to the column's step, inside its bounds and each cell's own interval."""
        if self.levels is not None:
            return np.clip(
                np.round(numbers), np.maximum(low, 0), np.minimum(high, len(self.levels) - 1)
            )
        floor = math.ulp(0) if self.positive else self.low
        low, high = (
            np.maximum(low, np.minimum(floor, high)),
            np.minimum(high, np.maximum(self.high, low)),
        )
        inside = np.clip(numbers, low, high)
        if not self.step:
            return inside
        rounded = self.rounded(inside)
        rounded = self.rounded(rounded + self.step * (rounded < low) - self.step * (rounded > high))
        return np.where((low <= rounded) & (rounded <= high), rounded, inside)

    def rounded(self, numbers: Numbers) -> Numbers:
        # Adding zero turns -0.0 into 0.0.
        if self.step > 1:
            return np.round(numbers / self.step) * self.step + 0.0
        return np.round(numbers, decimals_of(self.step) or 0) + 0.0

    def write(self, numbers: Numbers, like: pd.Series) -> pd.Series:
        """Return cells for snapped `numbers`, in the dtype of `like` if that can hold them."""
        dtype = like.dtype
        if isinstance(dtype, pd.CategoricalDtype):
            dtype = dtype.categories.dtype
        if self.levels is not None:
            codes, used = pd.factorize(numbers.astype(np.int64))
            levels = self.levels if like.empty else spelled_like(self.levels, like)
            return _series([levels[i] for i in used], dtype).take(codes)
        assert self.notation is not None
        notation = self.notation.for_cells(self.where, like)
        if dtype.kind not in "OU":
            return _series(notation.write(numbers, self.step, dtype), dtype)
        # Text and objects are made one by one, so each value is made once.
        used, codes = np.unique(numbers, return_inverse=True)
        return _series(notation.write(used, self.step, dtype), dtype).take(codes)

    def to_values(self, numbers: Numbers) -> pd.Index:
        """Return what numbers on the sampler's scale stand for: levels, dates or themselves."""
        if self.levels is not None:
            return pd.Index(list(self.levels), tupleize_cols=False).take(np.asarray(numbers, int))
        assert self.notation is not None
        dtype = (
            pd.DatetimeTZDtype("us", self.notation.zone)
            if self.notation.zone
            else np.dtype("M8[us]")
        )
        native = np.dtype(float) if self.notation.scale == "number" else dtype
        return pd.Index(self.notation.write(np.asarray(numbers, float), self.step, native))


def is_blank(cells: pd.Series) -> Mask:
    """Tell which cells are missing or hold only spaces."""
    if cells.dtype.kind not in "OU":
        return cells.isna().to_numpy()
    positions, values = distinct(cells)
    return np.array([*(isinstance(v, str) and not v.strip() for v in values), True])[positions]


def with_blanks_as(value: object, cells: pd.Series) -> pd.Series:
    """Return the cells with `value`, spelled as they would spell it, in the blank ones."""
    if not (rows := is_blank(cells)).any():
        return cells
    dtype = cells.cat.categories.dtype if cells.dtype == "category" else cells.dtype
    return put(cells, rows, _series(spelled_like([value], cells) * rows.sum(), dtype))


def first_cell(cells: pd.Series, mask: Mask) -> str:
    """Quote the first cell of `mask` for a message, with its row and the count of others."""
    row = int(mask.argmax())
    value, label = cells.iloc[[row]].tolist()[0], cells.index[[row]].tolist()[0]
    others = f" and {mask.sum() - 1:,} more" if mask.sum() > 1 else ""
    return f"{value!r:.80} ({cells.index.name or 'row'} {label!r}{others})"


def _series(values: Values, dtype: Dtype) -> pd.Series:
    """Return `values` in `dtype`, or in a type of their own if that would change them."""
    natural = pd.Series(values, dtype=object if dtype.type is np.object_ else None)
    if natural.dtype.kind not in "iufb" and (holds_numbers(dtype) or dtype.kind == "b"):
        return natural
    if dtype.kind in "iub":
        narrow = getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype))
        with np.errstate(invalid="ignore"):
            if (natural.to_numpy().astype(narrow) != natural.to_numpy()).any():
                return natural
    return natural.astype(dtype)


def put(cells: pd.Series, rows: Mask, values: pd.Series) -> pd.Series:
    """Return a copy of `cells` with `values` at `rows`. The dtype widens only if it must."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes, used = pd.factorize(values)
        new = used.difference(cells.cat.categories, sort=False)
        filled = (cells.cat.add_categories(new) if len(new) else cells).array.copy()
        filled[rows] = pd.Categorical(used, dtype=filled.dtype).take(codes, allow_fill=True)
        return pd.Series(filled, cells.index)
    if values.dtype != cells.dtype:
        if rows.all():
            return values.set_axis(cells.index)
        wider = "Float64" if holds_numbers(values.dtype) and holds_numbers(cells.dtype) else object
        cells, values = cells.astype(wider), values.astype(wider)
    if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
        plain = cells.to_numpy(copy=True)
        plain[rows] = values.to_numpy()
        return pd.Series(plain, cells.index, copy=False)
    # Taking from the joined cells works for every dtype, where assigning to some is refused.
    order = np.arange(len(cells))
    order[rows] = len(cells) + np.arange(len(values))
    return pd.concat([cells, values], ignore_index=True).take(order).set_axis(cells.index)
