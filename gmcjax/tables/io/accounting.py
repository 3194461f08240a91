"""A spreadsheet's accounting format: brackets for a negative number, and a dash for zero."""

import re
from collections.abc import Sequence

import pandas as pd
import pyarrow.compute as pc

from gmcjax.tables import spelling
from gmcjax.tables.io.columns import Column, in_parallel
from gmcjax.tables.io.options import Say
from gmcjax.tables.notation import matching

_MONEY = "$€£¥"
_DASHES = "-\N{EN DASH}\N{EM DASH}"
_DASH = f"[{_DASHES}]"
_SPACES = "[\\s\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{THIN SPACE}]*"
_MONEY_DASH = rf"[{_MONEY}]{_SPACES}{_DASH}|{_DASH}{_SPACES}[{_MONEY}]"
_BRACKETED = rf"[{_MONEY}]?{_SPACES}\(.*\d.*\){_SPACES}[{_MONEY}]?"
_SIGNED = rf".*[{_MONEY}].*"
_TELLTALE = f"[({_MONEY}]|^{_DASH}$"
_LETTER = r"[^\PLEeIiNnFfTtYy]"  # One that is in no exponent, and not in "infinity".
_GROUPED = r".*\d[,.]\d{3}[,.]\d.*|.*\d,\d{3}"


def plain_amounts(
    names: Sequence[str],
    columns: Sequence[Column],
    kept: dict[str, set[str] | None],
    padded: bool,
    say: Say,
    refuse: Say,
) -> dict[int, Column]:
    """Return the columns in accounting format, with minus signs, zeros and no currency.

    `kept` has, by column, the texts that the spec gives a meaning, or None for all of them.
    `padded` tells that the file's dashes have spaces around them.
    """
    found = in_parallel(_amounts, columns, [kept.get(name, set()) for name in names])
    amounts = {j: texts for j, texts in enumerate(found) if texts is not None}
    plain = {
        j: matching(texts, f"{_BRACKETED}|{_MONEY_DASH}").any() for j, texts in amounts.items()
    }
    accounts = any(plain.values())
    changed = {}
    for j, texts in amounts.items():
        name = names[j]
        money = accounts or matching(texts, f"{_SIGNED}|{_GROUPED}").any()
        zeros = matching(texts, r"[^1-9]*0[^1-9]*").any()
        dashes = texts[matching(texts, _DASH)].tolist()
        # A sheet that writes zero as a dash writes no 0, so beside one a dash is a gap.
        is_zero = not zeros and (plain[j] or (padded and money))
        if dashes and not is_zero and (plain[j] or (not zeros and (padded or money))):
            refuse(
                f"column {name!r}: {dashes[0]!r} may be zero, as in accounting format, or a gap. "
                f"If it is zero, replace it by 0. If it is a gap, add --missing={dashes[0]}"
            )
        if accounts or (dashes and is_zero):
            changes = {text: _plain(text) for text in texts if is_zero or text not in dashes}
            if changes := {old: new for old, new in changes.items() if old != new}:
                old = min(changes, key=lambda text: (changes[text] != "0", "(" not in text))
                say(f"Column {name!r}: read {old} as {changes[old]}, as in accounting format.")
                changed[j] = columns[j].replaced(changes)
    return changed


def _amounts(column: Column, meant: set[str] | None) -> pd.Series | None:
    """Return a column's distinct texts if they are amounts in one currency."""
    if meant is None or not pc.any(pc.match_substring_regex(column.specimens(), _TELLTALE)).as_py():
        return None
    texts = column.as_text().without(meant).distinct()
    # Prose has brackets too, and too many shapes to look at each.
    long = pc.greater(pc.binary_length(texts.texts), spelling.LONGEST_GAP_MARK)
    prose = pc.and_(long, pc.match_substring_regex(texts.texts, _LETTER))
    if 3 * pc.sum(prose, min_count=0).as_py() > len(texts.values):
        return None
    counts = texts.shapes.counts()
    found = [s for s in counts if re.fullmatch(_DASH, s) or not spelling.is_gap_mark(s)]
    shapes = {shape for shape in found if spelling.is_number(_plain(shape)) and "%" not in shape}
    most = 3 * sum(map(counts.__getitem__, shapes)) >= 2 * sum(map(counts.__getitem__, found))
    currencies = set("".join(shapes)) & set(_MONEY)
    # A column of nothing but (1), (2) and (3) holds labels.
    labels = all(re.fullmatch(rf"\(\d\d?\)|{_DASH}", shape) for shape in shapes)
    if most and len(currencies) < 2 and not labels:
        return texts.values[texts.shapes.where(shapes.__contains__)]
    return None


def _plain(text: str) -> str:
    bare = re.sub(rf"{_SPACES}[{_MONEY}]{_SPACES}", "", text)
    if re.fullmatch(_DASH, bare):
        return "0"
    return f"-{bare[1:-1].strip()}" if re.fullmatch(r"\(.*\)", bare) else bare
