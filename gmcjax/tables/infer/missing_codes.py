"""Find codes for no answer among numbers and dates, such as 9 on a scale of 1 to 5.

A code is spelled as codes are, lies at an end of the column, and stands further from the other
values than their own tail would put it. Small negative codes adjoin zero, so their sign tells.
"""

import math
import re

import numpy as np
from jaxtyping import Int

from gmcjax.tables.notation import DAY, Numbers

Counts = Int[np.ndarray, " value"]
TAIL_CELLS = 10
SHORT_COUNT = 25  # Distinct values.

_CODE = re.compile(r"-[1-9]|[789]|-?(9+[4-9]|([6-8])\2+|1111+|9+\.9*[89]|99+\.0*9|8+8\.8+|999+0)")
# The days from which software counts, and round years.
_PLACEHOLDER = re.compile(r"(\d{3}0|1753|1901|1904)-01-01|\d{3}9-12-3[01]|\d\d(99-01-01|00-12-31)")
_FAR_DAYS = (-150_000, 80_000)  # About the years 1560 and 2190.


def spelled_as_code(number: float, dated: bool = False) -> bool:
    """Tell 9, 98, 888, 99.9 and -1 from other numbers, and 1900-01-01 from other dates."""
    if not dated:
        return _CODE.fullmatch(f"{number:.15g}") is not None
    if not _FAR_DAYS[0] < number / DAY < _FAR_DAYS[1]:
        return True
    return _PLACEHOLDER.fullmatch(str(np.datetime64(int(number), "s"))[:10]) is not None


def find_codes(numbers: Numbers, dated: bool, signed: bool) -> list[float]:
    """Return the codes among `numbers`. `signed` says that negative values are to be expected."""
    if not len(numbers) or not any(spelled_as_code(f(numbers), dated) for f in (np.min, np.max)):
        return []
    distinct, counts = np.unique(numbers, return_counts=True)
    values = distinct
    for side in (1, -1, 1):  # Codes at one end can hide those at the other.
        while found := _outermost(values[::side], counts[::side], dated):
            values, counts = (part[::side][:-found][::side] for part in (values, counts))
    if not dated and not signed and _negatives_are_codes(values, counts):
        values = values[values >= 0]
    return np.setdiff1d(distinct, values, assume_unique=True).tolist()


def _outermost(values: Numbers, counts: Counts, dated: bool) -> int:
    """Return how many of the last values are a cluster of codes. Values run towards that end."""
    for size in range(1, min(len(values) - 1, 10)):
        if not spelled_as_code(values[-size], dated):
            break
        if not _fit_in(values, counts, size, dated) and _stand_apart(values, counts, size):
            return size
    return 0


def _fit_in(values: Numbers, counts: Counts, size: int, dated: bool) -> bool:
    """Tell whether the last values, though spelled as codes, follow the pattern of the others."""
    rest, first, last = values[:-size], values[-size], values[-1]
    if dated:
        return 2 * sum(spelled_as_code(x, dated) for x in rest[-20:]) > len(rest[-20:])
    if (first < 0) != (first < rest[0]):
        return True  # A code lies away from zero: 99 below a column of hundreds is none.
    if np.array_equal(values, -values[::-1]):
        return True  # A scale such as -2, -1, 1, 2.
    if first in (7, 8, 9):
        # One digit is a code only beside a scale or a count: not in 4, 6, 8 or 1, 2, 4, 8. Without
        # a 9, it must be an 8 beside a scale, whose top level is no thin tail.
        scale = -3 <= rest[0] <= 1 <= rest[-1] and (np.diff(rest) == 1).all()
        closed = rest[-1] > 1 and counts[-size - 1] > 0.03 * counts.sum()
        return not (scale and (last >= 9 or (last == 8 and closed)))
    if -9 < last < 0:
        centred = last > -7 and rest[-1] <= 0 and rest[0] < -3 * last
        return bool(rest[-1] < 0 or centred or counts[-size:].sum() == 1)
    if first > 0 and first - rest[-1] < 0.09 * np.ptp(rest):
        return True  # The top of a scale on which answers heap, such as 90, 95, 99.
    return all(f"{x:.15g}".endswith("9") for x in rest[-3:])  # Prices.


def _stand_apart(values: Numbers, counts: Counts, size: int) -> bool:
    """Test the empty stretch before the last `size` values against two honest accounts of it."""
    depth, cells = np.abs(values - values[0]), counts[-size:].sum()
    rest, inner = depth[:-size], counts[:-size]
    step = np.quantile(np.diff(rest[-4:]), 0.5, method="lower")
    empty = depth[-size] - rest[-1] - step
    if empty < step / 2:
        return False
    scale = len(rest) <= 11 and np.allclose(np.diff(rest), step)
    if scale and cells > 1 and inner[-1] >= max(inner.mean() / 2, 4):
        return True  # A scale whose last level is well used has no tail at all.

    # A power-law tail, perhaps top-coded: on a log scale, each spacing times its rank from the end
    # is exponential with one mean. Tied cells are spread over the step that they were rounded to.
    tail, ties = rest[::-1][: TAIL_CELLS + 1], inner[::-1][: TAIL_CELLS + 1]
    spread = [
        x - step * np.arange(min(n, TAIL_CELLS + 1)) / n for x, n in zip(tail, ties, strict=True)
    ]
    logs = np.log(np.sort(np.concatenate(spread))[::-1][: TAIL_CELLS + 1] + 2 * step)
    usual = -np.diff(logs) @ (cells + np.arange(1, len(logs)))
    stretch = cells * math.log1p(empty / (rest[-1] + 2 * step))
    by_tail = (1 + stretch / usual) ** (1 - len(logs))

    # A few outliers: any place in the stretch was as likely for each as the place where all are.
    by_outliers = (size / (size + empty / step)) ** cells
    far = empty > 0.4 * rest[-1]  # Nearer than this, top-coding is the likelier cause of a pile.
    return bool(by_tail < (0.05 if far else 0.002) and by_tail * by_outliers < 1e-4)


def _negatives_are_codes(values: Numbers, counts: Counts) -> bool:
    """Tell whether the only negative values are codes beside a count or an amount."""
    negative = values < 0
    cells, reach = counts[negative].sum(), -values[0]
    if cells < 2 or values[-1] < 3 * reach or not all(map(spelled_as_code, values[negative])):
        return False
    # A tail that crosses zero has fewer cells below it than just above it.
    if cells > 2 * counts[~negative & (values <= reach)].sum() + 1:
        return True
    zeros = counts[values == 0].sum()
    if reach > 1:  # A tail falls ever faster, whereas -1, -2 and -3 as codes are about as common.
        return bool(
            negative.sum() == reach and counts[0] >= 5 and counts[0] * zeros > 3 * counts[1] ** 2
        )
    # A short count starts abruptly at zero. A wide scale may run just past it, as the years since
    # school do, so there a code must be clearly commoner than zero.
    short = zeros > 0.05 * counts.sum() and (
        len(values) <= SHORT_COUNT or zeros > 0.1 * counts.sum()
    )
    return bool(short or cells > zeros + 3 * math.sqrt(cells + zeros))
