"""Tell serial numbers and the numbers of people from measurements."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from gmcjax.tables.naming import FEW, named_as
from gmcjax.tables.notation import Numbers

LONG_DIGITS = 9


def looks_serial(label: str, cells: Numbers) -> bool:
    """Tell whether whole numbers, NaN for a gap, could be row numbers or serial numbers."""
    numbers = cells[np.isfinite(cells)]
    if len(numbers) < FEW or named_as(label, "time"):
        return False
    values = np.unique(numbers)
    # Short numbers are told from measurements only by being nearly complete and unique.
    tidy = len(cells) - len(values) <= max(0.05 * len(cells), 1)
    ordered = (numbers[1:] >= numbers[:-1]).all()
    ranks = not ordered and len(values) < len(numbers)  # Ranks have ties.
    if tidy and not ranks and values[-1] - values[0] < len(cells) * (2 if ordered else 1):
        return True
    if named_as(label, "amount") or _are_timestamps(values) or (values % 100 == 0).all():
        return False
    digits = len(f"{values[-1]:.0f}")
    full_length = (values >= 10.0 ** (digits - 1)).mean()
    if digits > 20:  # No integer type holds these, so they were computed.
        return False
    if digits >= LONG_DIGITS:  # A tenth of random digits start with a zero, which a number loses.
        return bool(full_length >= 0.8 and 2 * len(values) > len(numbers))
    return bool(tidy and digits >= 7 and full_length == 1)


def could_be_keys(label: str, values: Numbers) -> bool:
    """Tell whether the distinct values of a column that repeats could be the numbers of people.

    Measurements would tie where numbers lie densely, and long ones would not spread evenly.
    """
    count = len(values)
    if named_as(label, "time", "amount", "birth"):
        return False
    if count < 2 or not np.ptp(values) or (values % 1).any() or _are_timestamps(values):
        return False
    uneven = np.abs((values - values[0]) / np.ptp(values) - np.linspace(0, 1, count)).max()
    long = (
        values[0] >= (1e3 if count >= 30 and np.ptp(values) > 1e3 else 1e4)
        and values[-1] < 10 * values[0]
        and (values % 100 > 0).any()
    )
    return bool(count**2 >= 6 * np.ptp(values) or (long and uneven < 2 / count**0.5))


def share_a_prefix(cells: Numbers) -> bool:
    """Tell long numbers that differ only in their last digits, which no measurements do."""
    numbers = cells[np.isfinite(cells)]
    return bool(numbers.min() >= max(10.0 ** (LONG_DIGITS - 1), 100 * np.ptp(numbers)))


def _are_timestamps(values: Numbers) -> bool:
    """Tell seconds since 1970, or thousandths and so on, of the years 2005 to 2030."""
    seconds = values / 1000.0 ** np.round(np.log10(max(values[0], 1) / 1.5e9) / 3).clip(0, 3)
    return bool(seconds[0] > 1.1e9 and seconds[-1] < 1.93e9 and np.ptp(seconds) > 10 * len(values))


def predicts_any(numbers: Numbers, others: Iterable[Numbers]) -> bool:
    """Tell whether `numbers` trend with another column, so that dropping them would lose much."""
    for other in others:
        pair = pd.DataFrame({"a": numbers, "b": other})[np.isfinite(other) & np.isfinite(numbers)]
        if len(pair) >= 5 and abs(pair.corr("spearman").iloc[0, 1]) > min(
            max(4 / np.sqrt(len(pair)), 0.1), 0.8
        ):
            return True
    return False
