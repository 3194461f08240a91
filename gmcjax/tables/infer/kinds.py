"""Decide what one column is, from its cells and from what the spec says of it."""

from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gmcjax.arguments import listing
from gmcjax.errors import SpecError, TableError
from gmcjax.tables import naming, spelling
from gmcjax.tables.codec.column import Column, Mask, is_blank, with_blanks_as
from gmcjax.tables.codec.levels import UNSEEN, key_of, locate, spelled_like
from gmcjax.tables.declared import LEVELLED_KINDS, NUMERIC_KINDS, Censored, Entry
from gmcjax.tables.infer.scales import on_its_scale
from gmcjax.tables.notation import (
    HEAD_ROWS,
    Notation,
    Numbers,
    distinct,
    form_of,
    holds_text,
    matching,
    scale_of,
    zone_name,
)

MOST_LEVELS = 500
MOST_INFERRED_GRADES = 12
OPTION_NUMBERS = range(1, 31)  # With which survey tools mark a ticked box.
STATED = "stated in the spec"


class Profile(NamedTuple):
    """A column, with its cells as inference parsed them, so that no check parses them again.

    The arrays are empty if the column is ignored.
    """

    column: Column
    numbers: Numbers = np.empty(0)  # Each cell's number, or its level's position; else NaN.
    gaps: Mask = np.empty(0, bool)
    coded: Mask = np.empty(0, bool)  # The gaps that hold one of the spec's `missing` codes.


def ignored(column: Column, reason: str, inferred: bool = True) -> Column:
    """Return a column that is carried through. It keeps nothing of its cells."""
    return Column(
        column.name, column.label, "ignore", inferred, reason, None, False, gaps=column.gaps
    )


def profile_column(name: Hashable, label: str, cells: pd.Series, entry: Entry) -> Profile:
    """Infer a column from the cells that hold values: its codes for a gap have no say."""
    coded = Column(name, label, "", True, "", missing=entry.missing).coded(cells)
    if blanks := entry.blank is not None and is_blank(cells).any():
        cells = with_blanks_as(entry.blank, cells)
    if entry.missing:
        cells = cells[~coded]
        if isinstance(cells.dtype, pd.CategoricalDtype):
            codes = locate(cells.cat.categories.tolist(), entry.missing) != UNSEEN
            cells = cells.cat.remove_categories(cells.cat.categories[codes])
    found = _from_values(name, label, cells, entry)
    column = replace(found.column, gaps=found.column.gaps + int(coded.sum()))
    if column.kind == "ignore":
        return Profile(column)
    if blanks:  # Refuses a value of another sort, which a column of dates would have converted.
        column.read(pd.Series([entry.blank]))
    numbers, gaps = np.full(len(coded), np.nan), coded.copy()
    numbers[~coded], gaps[~coded] = found.numbers, found.gaps
    column = replace(column, missing=entry.missing, valid=entry.valid, blank=entry.blank)
    return Profile(column, numbers, gaps, coded)


def _from_values(name: Hashable, label: str, cells: pd.Series, entry: Entry) -> Profile:
    stated = entry.kind is not None or entry.levels is not None
    column = Column(name, label, entry.kind or "", not stated, STATED, None, entry.fill)
    column = replace(column, gaps=int(cells.isna().sum()), dtype=cells.dtype)
    if entry.kind == "ignore":
        return Profile(ignored(column, STATED, inferred=False))
    numeric = entry.kind in NUMERIC_KINDS or any(
        [entry.bounds, entry.censored is not None, entry.format]
    )
    if not stated and not numeric and naming.named_as(label, "person"):
        return Profile(ignored(column, "its name marks an identifier"))
    try:
        codes, values = distinct(_representative(cells, entry))
    except (TypeError, NotImplementedError):
        return _unusable(column, entry, "its cells are not single values")
    if not values:
        return _unusable(column, entry, "nothing is observed")

    counts = np.bincount(codes[codes >= 0])
    if entry.levels is not None:
        return _with_stated_levels(column, cells, entry.levels)
    categorical = isinstance(cells.dtype, pd.CategoricalDtype)
    if categorical and not numeric and (cells.cat.ordered or stated):
        # R and Stata also order the levels of identifiers.
        texts = isinstance(values[0], str) and len(values) > MOST_INFERRED_GRADES
        suspect = not stated and (texts or naming.named_as_code(label))
        if suspect and (reason := naming.why_not_categories(label, values, counts, len(codes))):
            return Profile(ignored(column, reason))
        kind = "ordinal" if cells.cat.ordered else "nominal"
        return _levelled(column, cells, cells.cat.categories.tolist(), kind, "ordered categories")
    if numeric or not categorical:
        if notation := _notation(column, values, entry, numeric):
            return _from_numbers(replace(column, notation=notation), cells, values, entry, numeric)
        if numeric:
            raise TableError(
                f"{column.where}: the spec makes it numeric, but it holds {values[0]!r:.80}. "
                "Give it the kind 'nominal', or 'ordinal' with its 'levels'."
            )
    if not stated and (reason := naming.why_not_categories(label, values, counts, len(codes))):
        return Profile(ignored(column, reason))
    if entry.kind == "ordinal" and {form_of(value) for value in values} != {"flag"}:
        raise SpecError(
            f"{column.where}: the order of {listing(map(repr, values))} is not known. "
            "List them under 'levels', from lowest to highest."
        )
    levels = cells.cat.categories.tolist() if categorical else sorted(values, key=str)
    return _levelled(column, cells, levels, "nominal", "categories with no order")


def _representative(cells: pd.Series, entry: Entry) -> pd.Series:
    """Return the cells whose values decide the kind: of many numbers or dates, only the first."""
    head = cells.iloc[:HEAD_ROWS]
    if len(head) == len(cells) or entry.kind in LEVELLED_KINDS:
        return cells
    typed = cells.dtype.kind in "iufmM"
    if not (typed or holds_text(cells.dtype)) or head.nunique() <= 3 * MOST_INFERRED_GRADES:
        return cells
    if typed:
        return head
    dated = entry.kind == "datetime" or entry.format is not None
    plain = not dated and matching(cells, spelling.SHORT_NUMBER).sum() == cells.count()
    return head if plain else cells


def _unusable(column: Column, entry: Entry, reason: str) -> Profile:
    if not column.inferred and entry.fill:
        raise TableError(
            f"{column.where}: {reason}, so it cannot be modelled. "
            "Drop the column, or give it the kind 'ignore'."
        )
    return Profile(ignored(column, reason))


def _notation(column: Column, values: list[Any], entry: Entry, numeric: bool) -> Notation | None:
    """Return how the values stand for numbers, or None if they are mere labels."""
    typed = column.dtype.kind not in "OU"
    forms = {form_of(value) for value in (values[:1] if typed else values)}
    marks = entry.censored.marks if entry.censored else ()
    texts = [] if "text" not in forms else [v for v in values if isinstance(v, str)]
    texts = [text for text in texts if not spelling.is_gap_mark(text) and text not in marks]
    scales = {scale_of(form) for form in forms - {"text"}}
    if len(scales) > 1 or None in scales:
        return None
    if not numeric and any(spelling.is_padded(t) or spelling.is_choices(t) for t in texts):
        return None

    style = spelling.number_style(texts)
    dated = entry.kind == "datetime" or entry.format is not None
    if scales:
        first = next(value for value in values if not isinstance(value, str))
        form = "float" if "float" in forms else form_of(first)
        notation = Notation(str(scales.pop()), form, style or spelling.NumberStyle(), entry.format)
        if notation.scale == "period":
            notation = replace(notation, pattern=first.freqstr)
        elif notation.scale == "instant":
            notation = replace(notation, zone=zone_name(getattr(first, "tzinfo", None)))
    elif style and not dated:
        notation = Notation("number", "text", style)
    elif entry.kind not in LEVELLED_KINDS and (
        pattern := entry.format or spelling.date_pattern(column.where, texts)
    ):
        try:
            zone = zone_name(spelling.read_dates(texts, pattern).tz)
        except ValueError as error:
            raise SpecError(f"{column.where}: 'format' cannot be used: {error}.") from error
        notation = Notation("instant", "text", pattern=pattern, zone=zone)
    else:
        return None if texts else Notation("number", "text")
    if numeric or not texts:
        return notation
    # A few stray texts among many numbers are mistakes, which reading the column then names.
    strays = int(np.isnan(notation.read_values(texts)[:, 0]).sum())
    mistakes = column.inferred and len(values) >= max(5 * strays, 8)
    mistakes &= not any(isinstance(value, str) and value in texts for value in entry.valid)
    if strays and not (mistakes and not naming.named_as_code(column.label)):
        return None
    return notation


def _with_stated_levels(column: Column, cells: pd.Series, levels: tuple[Any, ...]) -> Profile:
    numbers = all(scale_of(form_of(key_of(level))) == "number" for level in levels)
    column = replace(column, notation=Notation("number", "float") if numbers else None)
    ordered = numbers or getattr(cells.dtype, "ordered", False)
    kind = "ordinal" if ordered else "nominal"
    return _levelled(column, cells, spelled_like(levels, cells), kind, STATED)


def _levelled(
    column: Column, cells: pd.Series, levels: list[Any], kind: str, reason: str
) -> Profile:
    """Finish a column of levels. `kind` and `reason` hold unless the spec gave a kind."""
    if len(levels) == 2 and not column.kind:
        kind, reason = "binary", "two values"
    reason = reason if column.inferred else STATED
    column = replace(column, kind=column.kind or kind, reason=reason, levels=tuple(levels))
    if column.kind == "binary" and len(levels) > 2:
        raise TableError(
            f"{column.where}: the spec makes it binary, but it has {len(levels)} values: "
            f"{listing(map(repr, levels))}. Correct the cells, or make it nominal or ordinal."
        )
    read = column.read(cells)
    seen = np.unique(read.low[~read.open])
    column = replace(column, gaps=int(read.open.sum()))
    if column.kind == "nominal" and len(seen) > MOST_LEVELS:
        problem = f"it has {len(seen):,} levels, and the limit is {MOST_LEVELS}"
        if column.inferred:
            return Profile(ignored(column, problem))
        raise TableError(f"{column.where}: {problem}. Merge rare ones, or make its kind 'ignore'.")
    if len(seen) == 0:
        return _unusable(column, Entry(fill=column.fill), "nothing is observed")
    column = _constant(column, levels[int(seen[0])]) if len(seen) == 1 else column
    return Profile(column, read.exact, read.open)


def _constant(column: Column, value: object) -> Column:
    reason = "every observed cell is the same"
    return replace(column, kind="constant", inferred=True, reason=reason, levels=(value,))


def _from_numbers(
    column: Column, cells: pd.Series, values: list[Any], entry: Entry, numeric: bool
) -> Profile:
    assert column.notation is not None
    plain = column.notation.scale == "number"
    if entry.censored is not None:
        below, above = (column.read_limit("censored", end) for end in entry.censored[:2])
        column = replace(column, censored=Censored(below, above, entry.censored.marks))
    read = column.read(cells)
    low, high, gaps = read.low, read.high, read.unknown
    exact, seen = low[low == high], int((~gaps).sum())
    column = replace(column, gaps=int(gaps.sum()))
    if not seen:
        return _unusable(column, entry, "nothing is observed")

    if entry.kind in LEVELLED_KINDS:
        return _levelled(column, cells, _sorted_levels(column, values), "", "")
    if plain and not numeric and len(exact) and naming.named_as_code(column.label, exact):
        levels = _sorted_levels(column, values)
        if len(levels) > naming.FEW or 2 * len(levels) > seen:
            return Profile(ignored(column, "its name marks an identifier"))
        return _levelled(column, cells, levels, "nominal", "its name marks codes")
    if plain and not numeric and len(values) <= 3 * MOST_INFERRED_GRADES:
        levels = _sorted_levels(column, values)
        if len(exact) < seen and len(np.unique(exact)) < 2:
            return _levelled(column, cells, levels, "ordinal", "ranges of numbers")
        if _is_graded(exact, len(levels), seen):
            return _levelled(column, cells, levels, "ordinal", "a few numbers, often repeated")
    column = on_its_scale(column, cells, entry, low, high)
    if len(exact) and exact.min() < exact.max():
        return Profile(column, read.exact, gaps)
    if len(exact) < seen:
        raise TableError(
            f"{column.where}: it has fewer than two different values that are not censored, "
            "too few to learn from. Make it binary, or give it the kind 'ignore'."
        )
    levels = _sorted_levels(column, distinct(cells)[1])
    if len(levels) > 1 and plain and abs(exact[0]) > 2**53:
        return _levelled(replace(column, kind=""), cells, levels, "ordinal", "very long numbers")
    if column.inferred and column.gaps > seen and not (plain and exact[0] in OPTION_NUMBERS):
        return Profile(ignored(column, "it is mostly empty, with one value"))
    return Profile(_constant(column, levels[0]), read.exact, gaps)


def _sorted_levels(column: Column, values: list[Any]) -> list[Any]:
    """Return the values in numeric order, one spelling of each, without the marks of gaps."""
    assert column.notation is not None
    spans = map(tuple, column.notation.read_values(values))
    ranked = sorted(zip(spans, map(str, values), range(len(values)), strict=True))
    kept = [values[i] for span, _, i in ranked if span != spelling.GAP]
    return list({key_of(value): value for value in kept}.values())


def _is_graded(exact: Numbers, levels: int, seen: int) -> bool:
    """Tell a closed scale, such as 1 to 5, from a count or a measurement with few values so far."""
    if levels == 2 and set(exact) == {0, 1}:
        return True
    if levels > MOST_INFERRED_GRADES or seen < 3 * levels or not len(exact):
        return False
    thin_tail = (exact == exact.max()).sum() <= max(0.01 * seen, 1)
    return levels == 2 or len(exact) < seen or not (exact.min() == 0 and thin_tail)
