"""Give a table's cells one spelling: of missing values, of numbers, and of each word."""

import re
from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from gmcjax.arguments import listing
from gmcjax.tables import naming, spelling
from gmcjax.tables.io.accounting import plain_amounts
from gmcjax.tables.io.columns import Column, in_parallel
from gmcjax.tables.io.decimals import Readings, decimal_mark, number_readings, plain
from gmcjax.tables.io.options import ReadOptions, Say
from gmcjax.tables.io.totals import check_totals
from gmcjax.tables.notation import HEAD_ROWS, holds_text

_SHORT_ANSWERS = {"no", "ok", "y", "n", "m", "f"}
_PAIRS = re.compile(r"((.)\2\W*)+")
_REGIONS = {"EU", "EMEA", "APAC", "LATAM", "EUROPE", "ASIA"}


class _Findings(NamedTuple):
    marks: set[str]  # The texts that are usual for a gap.
    unmarked: Column
    readings: Readings


def clean(
    table: pd.DataFrame,
    options: ReadOptions,
    say: Say,
    refuse: Say,
    separator: str = "",
    padded_dashes: bool = False,
    bare_gaps: Collection[str] = (),
) -> pd.DataFrame:
    """Return the table with its gaps missing, decimal points, and each word in one case.

    Unless `options.missing` holds "", the marks that the file uses among its numbers are gaps in
    every column, except where they are stated levels or the column has blank cells.
    `bare_gaps` are texts that a file's syntax shows to be gaps.
    """
    levels, labels, missing = options.levels, options.labels, [*options.missing, *bare_gaps]
    guessing, names = "" not in missing, table.columns.tolist()
    originals = [cells for _, cells in table.items()]
    stated = [levels.get(name, ()) for name in names]
    untouched = in_parallel(_column, originals)
    columns = in_parallel(lambda column: column.without(missing), untouched)
    kept = {name: set(meant) for name, meant in levels.items()} | dict.fromkeys(labels)
    for j, column in plain_amounts(names, columns, kept, padded_dashes, say, refuse).items():
        columns[j] = column.distinct()  # Two amounts may now be spelled alike.
    findings = in_parallel(_examine, columns, stated)
    file_marks = {
        mark
        for marks, unmarked, readings in findings
        if readings and marks and unmarked.values.count()
        for mark in marks
    }
    quantities = [f.readings for name, f in zip(names, findings, strict=True) if name not in labels]
    certain = {next(iter(readings)) for readings in quantities if len(readings) == 1}

    changes: list[dict[str, str]] = [{} for _ in names]
    for j, (name, (marks, unmarked, readings)) in enumerate(zip(names, findings, strict=True)):
        gaps = marks
        if readings and name not in labels:
            point = decimal_mark(
                name, unmarked, readings, certain, separator, options.decimal, refuse
            )
            changes[j] = readings.get(point, {})
            if changes[j]:
                old = unmarked.shapes.example(next(iter(changes[j])))
                say(f"Column {name!r}: read {old} as {plain(old, point)}, and others likewise.")
        elif gaps and not readings:
            gaps = gaps & file_marks if guessing and not originals[j].hasnans else set()
            if code := next((mark for mark in gaps if _may_be_code(mark, unmarked)), None):
                other = unmarked.first_texts[0]
                refuse(
                    f"column {name!r}: {code!r} may be a gap, as among this file's numbers, or a "
                    f"code like {other!r}, as for Namibia, North America or sodium. If it is "
                    f"a gap, add --missing {code}. If it is a code, add --missing '', or list it "
                    "under the column's 'levels' in the spec."
                )
            elif gaps:
                say(
                    f"Column {name!r}: took {_quoted(gaps)} for a gap, as among this file's "
                    "numbers. If it is a real category, add --missing ''."
                )
            if (left := marks - gaps) and guessing:
                say(
                    f"Column {name!r}: kept {_quoted(left)} as a category. "
                    f"If it means a gap, add --missing {min(left)!r}."
                )
        columns[j] = unmarked if gaps == marks else columns[j].without(gaps)
        if not readings and unmarked.first_texts and (name not in labels or stated[j]):
            columns[j] = _in_one_case(name, columns[j], stated[j], say)
    columns = in_parallel(_respelled, columns, changes)
    check_totals(columns, table.index, refuse)

    def cells(j: int) -> pd.Series:
        column = columns[j]
        if any(options.missing):
            column = column.with_values(_without_codes(column.values, options.missing))
        typed = options.as_text is not None and names[j] not in options.as_text
        if typed and holds_text(column.values.dtype) and (numbers := column.typed()) is not None:
            return pd.Series(numbers, table.index, copy=False)
        if column is untouched[j]:
            return originals[j]
        return pd.Series(column.cells(), table.index, originals[j].dtype, copy=False)

    cleaned = pd.DataFrame(dict(enumerate(in_parallel(cells, range(len(names))))), copy=False)
    cleaned.columns = table.columns
    return cleaned


def _column(cells: pd.Series) -> Column:
    """Leave a long column as it is if its cells seldom repeat: finding those that do is slow."""
    column = Column(cells)
    if len(cells) > HEAD_ROWS and holds_text(cells.dtype):
        counts = column.texts[:HEAD_ROWS].value_counts().field("counts").to_numpy()
        if (counts == 1).sum() > 0.9 * max(len(counts), 100):
            return column
    return column.distinct()


def _examine(column: Column, levels: Collection[str]) -> _Findings:
    texts = column.specimens()
    short = texts.filter(pc.less_equal(pc.binary_length(texts), spelling.LONGEST_GAP_MARK))
    wordy = short.filter(pc.invert(pc.match_substring_regex(short, r"\d")))
    marks = set(filter(spelling.is_gap_mark, wordy.to_pylist())) - set(levels)
    unmarked = column.without(marks)
    return _Findings(marks, unmarked, number_readings(unmarked))


def _respelled(column: Column, changes: dict[str, str]) -> Column:
    return column.with_texts(column.shapes.respelled(changes)) if changes else column


def _may_be_code(mark: str, column: Column) -> bool:
    """Tell whether a column's other texts are regions or elements, as NA and Na can be."""
    if not (shape := {"NA": "[A-Z]{2}", "Na": "[A-Z][a-z]?"}.get(mark)):
        return False
    others = column.texts.unique().drop_null().to_pylist()
    alike = sum(bool(re.fullmatch(shape, text)) for text in others)
    return 2 * alike > len(others) or not _REGIONS.isdisjoint(map(str.upper, others))


def _in_one_case(name: str, column: Column, levels: Collection[str], say: Say) -> Column:
    """Spell each text as its stated level, or else as most often, if only case differs.

    Case stays where it may carry meaning: in identifiers, in a column with twins that are no
    words, such as the genotypes Aa and AA, and where `levels` has both spellings.
    """
    seldom_repeats = column.codes is None
    if not levels and (
        naming.named_as(name, "person") or (seldom_repeats and naming.named_as_code(name))
    ):
        return column
    distinct = column.distinct() if seldom_repeats else column
    present, rows = distinct.values.notna().to_numpy(), distinct.codes
    assert rows is not None
    values, counts = distinct.values.array[present], np.bincount(rows)[present]
    if not levels and naming.why_not_categories(name, values, counts, len(rows)):
        return column
    spellings = defaultdict(list)
    for text in dict.fromkeys([*levels, *values.to_numpy()[np.argsort(-counts, kind="stable")]]):
        if isinstance(text, str):
            spellings[text.lower()].append(text)
    twins = {word: texts for word, texts in spellings.items() if len(texts) > 1}
    if not twins or any(not _is_word(w) or texts[1] in levels for w, texts in twins.items()):
        return column
    changes = {text: usual for usual, *others in twins.values() for text in others}
    say(
        f"Column {name!r}: read {listing(f'{old!r} as {new!r}' for old, new in changes.items())}. "
        "If case matters, list each spelling under 'levels' in the spec."
    )
    return column.replaced(changes)


def _is_word(text: str) -> bool:
    letters = sum(map(str.isalpha, text))
    return text in _SHORT_ANSWERS or (letters >= 3 and not _PAIRS.fullmatch(text))


def without_codes(table: pd.DataFrame, missing: Collection[str]) -> pd.DataFrame:
    """Return the table with gaps for the `missing` texts, a number among them in any spelling."""
    table = table.copy(deep=False)
    for j in range(table.shape[1] if any(missing) else 0):
        table.isetitem(j, _without_codes(table.iloc[:, j], missing))
    return table


def _without_codes(cells: pd.Series, missing: Collection[str]) -> pd.Series:
    patterns = []
    for code in filter(None, missing):
        whole, _, decimals = code.partition(".")
        if not spelling.PLAIN_NUMBER.fullmatch(code):
            patterns.append(re.escape(code))
        elif decimals := decimals.rstrip("0"):
            patterns.append(rf"{whole}\.{decimals}0*")
        else:
            patterns.append(rf"{whole}(?:\.0*)?")
    return cells.mask(cells.astype("string").str.fullmatch(f"(?:{'|'.join(patterns)})", na=False))


def _quoted(marks: set[str]) -> str:
    return listing(map(repr, sorted(marks)))
