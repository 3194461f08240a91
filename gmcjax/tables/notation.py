"""A column's cells as numbers and back, whichever way the column holds them.

Dates are seconds since 1970 on the wall clock of the column's zone, so that a pure date is a whole
number of days in every season. Durations and times of day are seconds, and periods are ordinals.
"""

import datetime
import math
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cache
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Float, Int

from gmcjax.tables import spelling
from gmcjax.tables.spelling import GAP, ISO, SHORT_NUMBER, UNREADABLE, NumberStyle

Numbers = Float[np.ndarray, " row"]
Dtype: TypeAlias = np.dtype | pd.api.extensions.ExtensionDtype
Values: TypeAlias = list[Any] | np.ndarray | pd.Index
DAY = 86_400.0
HEAD_ROWS = 1000  # These show how a column is spelled, once the rest are known to be alike.

# The first match names a cell's form. The order matters: a datetime is also a date.
_FORMS: dict[str, tuple[Any, str | None]] = {
    "text": (str, None),
    "flag": (bool | np.bool_, None),
    "duration": (datetime.timedelta | np.timedelta64, "duration"),
    "int": (int | np.integer, "number"),
    "decimal": (Decimal, "number"),
    "float": (Real, "number"),
    "datetime": (datetime.datetime | np.datetime64, "instant"),
    "date": (datetime.date, "instant"),
    "time": (datetime.time, "clock"),
    "period": (pd.Period, "period"),
}


def form_of(cell: object) -> str:
    kind: type = type(cell)
    return _form_of_type(kind)


@cache
def _form_of_type(kind: type) -> str:
    return next((form for form, (types, _) in _FORMS.items() if issubclass(kind, types)), "other")


def scale_of(form: str) -> str | None:
    return _FORMS[form][1] if form in _FORMS else None


def distinct(cells: pd.Series) -> tuple[Int[np.ndarray, " row"], list[Any]]:
    """Return each cell's position among the distinct values (-1 for a gap), and those values."""
    codes, values = pd.factorize(cells)
    return codes, [v.item() if isinstance(v, np.number) else v for v in values.tolist()]


def matching(cells: pd.Series, pattern: str) -> Bool[np.ndarray, " row"]:
    """Tell which texts match as a whole. To Arrow, all digits and spaces are ASCII."""
    # pandas' own method leaves Arrow for a Python loop if the pattern has a class of spaces.
    found = pc.match_substring_regex(pa.array(cells.astype("string[pyarrow]")), f"^(?:{pattern})$")
    return found.fill_null(False).to_numpy(zero_copy_only=False)


def plain_numbers(texts: pd.Series) -> Numbers:
    """Return the plain numbers among texts, and NaN for the rest."""
    plain = pa.array(
        texts.where(matching(texts, SHORT_NUMBER)), pa.large_string(), from_pandas=True
    )
    return plain.cast(pa.float64()).to_numpy(zero_copy_only=False).copy()  # Arrow's is read-only.


def holds_numbers(dtype: Dtype) -> bool:
    return dtype.kind in "iuf"


def holds_text(dtype: Dtype) -> bool:
    return dtype.kind in "OU" and dtype.type is str


def decimals_of(step: float) -> int | None:
    return max(round(-math.log10(step)), 0) if step else None


@dataclass(frozen=True)
class Notation:
    """How a column's cells stand for numbers.

    `scale` is number, instant, duration, clock or period. `form` is the type that fills take in a
    column of objects. `pattern` spells dates in text, or is a period's frequency.
    """

    scale: str
    form: str
    style: NumberStyle = field(default_factory=NumberStyle)
    pattern: str | None = None
    zone: str | None = None

    def read(self, cells: pd.Series) -> tuple[Numbers, Numbers]:
        """Return each cell's interval: the whole line for a gap, NaN if it cannot be read."""
        if self.scale == "number" and holds_numbers(cells.dtype):
            numbers = _as_written(cells)
        elif self.scale == "instant" and isinstance(cells.array, pd.arrays.DatetimeArray):
            numbers = self._seconds(pd.DatetimeIndex(cells))
        else:
            return self._read_each(cells)
        gap = np.isnan(numbers)
        return np.where(gap, -np.inf, numbers), np.where(gap, np.inf, numbers)

    def _read_each(self, cells: pd.Series) -> tuple[Numbers, Numbers]:
        low = np.full(len(cells), np.nan)
        if self.scale == "number" and self.style == NumberStyle() and holds_text(cells.dtype):
            low = plain_numbers(cells)  # Most text, which Arrow reads far faster than a loop.
        high, plain = low.copy(), ~np.isnan(low)
        codes, values = distinct(cells[~plain])
        low[~plain], high[~plain] = np.vstack([self.read_values(values), GAP])[codes].T
        return low, high

    def read_values(self, values: list[Any]) -> Float[np.ndarray, "value 2"]:
        intervals = np.array([self._read_value(value) for value in values]).reshape(-1, 2)
        if self.scale == "instant":
            for pattern in dict.fromkeys([self.pattern or ISO, ISO]):
                left = np.flatnonzero(np.isnan(intervals[:, 0]))
                if texts := [i for i in left if isinstance(values[i], str)]:
                    dates = spelling.read_dates([values[i] for i in texts], pattern)
                    intervals[texts] = self._seconds(dates)[:, None]
        return intervals

    def _read_value(self, value: Any) -> spelling.Interval:  # noqa: ANN401
        if isinstance(value, str):
            if self.scale == "number":
                return self.style.read(value)
            return GAP if spelling.is_gap_mark(value) else UNREADABLE
        if scale_of(form_of(value)) != self.scale:
            return UNREADABLE
        match self.scale:
            case "number":
                number = float(Decimal(value) if isinstance(value, int) else value)
            case "duration":
                number = pd.Timedelta(value).total_seconds()
            case "clock":
                number = value.hour * 3600 + value.minute * 60 + value.second
                number += value.microsecond / 1e6
            case "period":
                number = value.asfreq(self.pattern).ordinal
            case _:
                moment = pd.Timestamp(value)
                if moment.tz is not None and self.zone:
                    moment = moment.tz_convert(self.zone)
                number = moment.tz_localize(None).timestamp()
        return GAP if math.isnan(number) else (number, number)

    def _seconds(self, dates: pd.DatetimeIndex) -> Numbers:
        if dates.tz is not None and self.zone:
            dates = dates.tz_convert(self.zone)
        micros = dates.tz_localize(None).as_unit("us").asi8
        return np.where(dates.isna(), np.nan, micros / 1e6)

    def write(self, numbers: Numbers, step: float, dtype: Dtype) -> Values:
        """Return cells for `numbers`, as values that `dtype` takes."""
        form = "text" if holds_text(dtype) else self.form
        if self.scale == "number":
            if holds_numbers(dtype):
                return numbers
            return self._write_numbers(numbers, step, "decimal" if dtype.type is Decimal else form)
        if self.scale == "period":
            periods = pd.PeriodIndex.from_ordinals(numbers.astype(np.int64), freq=self.pattern)
            return periods.astype(str) if form == "text" else periods
        micros = np.round(numbers * 1e6).astype(np.int64)
        if self.scale == "duration":
            return pd.TimedeltaIndex(micros.astype("m8[us]"))
        dates = pd.DatetimeIndex(micros.astype("M8[us]"))
        if self.scale == "clock":
            return dates.time
        if zone := self.zone or getattr(dtype, "tz", None):
            first = np.ones(len(dates), bool)
            dates = dates.tz_localize(zone, ambiguous=first, nonexistent="shift_forward")
        if form == "date" and not issubclass(dtype.type, np.datetime64 | pd.Timestamp):
            return dates.date
        if form != "text" or dtype.kind == "M":
            return dates.tz_localize(None) if dtype.type is np.datetime64 else dates
        if self.pattern not in (None, ISO):
            return dates.strftime(self.pattern)
        pure = step == DAY and not zone
        return [(date.date() if pure else date).isoformat() for date in dates]

    def _write_numbers(self, numbers: Numbers, step: float, form: str) -> list[Any]:
        values, decimals = numbers.tolist(), decimals_of(step)
        if form == "text":
            return [self.style.write(value, decimals) for value in values]
        if form == "decimal":
            return [Decimal(NumberStyle().write(value, decimals)) for value in values]
        return [int(value) for value in values] if form == "int" and step == 1 else values

    def for_cells(self, where: str, cells: pd.Series) -> "Notation":
        """Return this notation as new cells, which may be held in another form, need it."""
        if cells.dtype.kind not in "OU" or not (present := cells.notna().to_numpy()).any():
            return self
        form = form_of(cells.iloc[present.argmax()])
        if "text" not in (form, self.form) or (form == "text") == (self.form == "text"):
            return self
        if form != "text":
            return replace(self, form=form) if scale_of(form) == self.scale else self
        if cells.dtype == object and pd.api.types.infer_dtype(cells) != "string":
            return self
        texts = [text for text in distinct(cells)[1] if not spelling.is_gap_mark(text)]
        if self.scale == "instant":
            return replace(self, form=form, pattern=spelling.date_pattern(where, texts))
        return replace(self, form=form, style=spelling.number_style(texts) or self.style)


def _as_written(cells: pd.Series) -> Numbers:
    """Return float64 values, taking a narrow float for the short decimal that it stands for."""
    numbers = cells.to_numpy(dtype=float, na_value=np.nan)
    narrow = getattr(cells.dtype, "numpy_dtype", cells.dtype)
    if narrow != np.float32:
        return numbers
    with np.errstate(all="ignore"):
        scale = 10 ** (5 - np.floor(np.log10(np.abs(numbers))))
        short = np.round(numbers * scale) / scale
        return np.where((short.astype(np.float32) == numbers) & (scale >= 1), short, numbers)


def zone_name(zone: datetime.tzinfo | None) -> str | None:
    """Return a name by which pandas finds the zone again, or UTC if it has none."""
    if zone is None:
        return None
    try:
        pd.Timestamp(0, tz=str(zone))
    except (KeyError, ValueError):
        return "UTC"
    return str(zone)
