"""A numeric column's kind, bounds and step."""

import math
from dataclasses import replace

import numpy as np
import pandas as pd

from gmcjax.errors import TableError
from gmcjax.tables.codec.column import Column, first_cell
from gmcjax.tables.declared import Entry
from gmcjax.tables.notation import DAY, Dtype, Numbers


def on_its_scale(
    column: Column, cells: pd.Series, entry: Entry, low: Numbers, high: Numbers
) -> Column:
    """Give a numeric column its kind, its bounds and its step."""
    assert column.notation is not None
    scale, exact = column.notation.scale, low[low == high]
    step = _step(exact, scale)
    capped = high[np.isinf(low) & np.isfinite(high)]
    natural = (exact >= 0).all() and (capped > 0).all()
    counted = scale == "number" and step == 1 and natural
    if entry.kind == "count" and not counted:
        _refuse_as_count(column, cells, low)
    if (entry.kind == "datetime" or entry.format) and scale == "number":
        raise TableError(
            f"{column.where}: the spec makes it a datetime, but it holds numbers. "
            "Convert them to dates, or to text that 'format' describes, or make it continuous."
        )
    if scale in ("instant", "period", "clock"):
        kind, reason = "datetime", "dates or times"
    elif counted and not len(capped):
        kind, reason = "count", "whole numbers, none negative"
    else:
        kind, reason = "continuous", "durations" if scale == "duration" else "numbers"
    kind = entry.kind or kind

    least, most = _dtype_range(cells.dtype, scale, step)
    whole = cells.dtype.kind in "iu"
    if kind == "continuous" and entry.censored is not None and len(capped) and not whole:
        # What lies under a detection limit can be smaller than the step of what was measured.
        step = min(step, 10.0 ** math.floor(math.log10(np.abs(capped).min() or 100) - 2))
    lowest, highest = (column.read_limit("bounds", end) for end in entry.bounds or (None, None))
    # An open lower bound in the spec says that negative values can occur.
    assumed = natural and scale in ("number", "duration") and (not entry.bounds or kind == "count")
    least = max(least, 0.0) if assumed else least
    least, most = (
        (least if lowest is None else max(least, lowest)),
        (most if highest is None else min(most, highest)),
    )
    if entry.bounds and (outside := (high < least) | (low > most)).any():
        raise TableError(
            f"{column.where}: {first_cell(cells, outside)} is outside the bounds "
            f"{list(entry.bounds)}. Correct the cell, widen the bounds, or if it is a code for a "
            "gap list it under 'missing'."
        )
    positive = bool(least == 0 and kind == "continuous" and (exact > 0).all())
    reason = reason if column.inferred else column.reason
    return replace(
        column, kind=kind, reason=reason, low=least, high=most, step=step, positive=positive
    )


def _refuse_as_count(column: Column, cells: pd.Series, low: Numbers) -> None:
    wrong = np.isfinite(low) & ((low < 0) | (low != np.round(low)))
    if wrong.any():
        raise TableError(
            f"{column.where}: the spec makes it a count, but {first_cell(cells, wrong)} is not "
            "a whole number of zero or more. Correct the cell, or make the column continuous."
        )


def _step(exact: Numbers, scale: str) -> float:
    """Return the coarsest usual resolution that all the values lie on, or 0."""
    if scale in ("instant", "duration", "clock"):
        return next((s for s in (DAY, 3600.0, 60.0, 1.0) if not (exact % s).any()), 1e-6)
    largest = np.abs(exact).max(initial=0)
    for decimals in range(16):
        if decimals and largest >= 10.0 ** (13 - decimals):
            break
        if all((np.round(part, decimals) == part).all() for part in (exact[:100], exact)):
            return 10.0**-decimals
    return 0.0


def _dtype_range(dtype: Dtype, scale: str, step: float) -> tuple[float, float]:
    if scale == "clock":
        return 0.0, DAY - step
    if scale in ("instant", "duration") and "ns" in str(dtype):
        return -106_750 * DAY, 106_750 * DAY
    if scale == "instant":
        return -719_160 * DAY, 2_932_890 * DAY
    if dtype.kind in "iu":
        limits = np.iinfo(getattr(dtype, "numpy_dtype", getattr(dtype, "subtype", dtype)))
        # The largest 64-bit integer rounds up as a float, and would overflow on the way back.
        return float(limits.min), math.floor(math.nextafter(limits.max + 1, 0))
    if isinstance(dtype, pd.ArrowDtype) and hasattr(decimal := dtype.pyarrow_dtype, "precision"):
        most = 10.0 ** min(decimal.precision - decimal.scale, 15) - step
        return -most, most
    return -math.inf, math.inf
