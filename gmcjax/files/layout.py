"""Find the table in a grid: its header, and the titles, notes and blank rows around it."""

import re
from collections.abc import Callable
from itertools import pairwise
from pathlib import Path

import pandas as pd

from gmcjax.arguments import listing
from gmcjax.errors import TableError
from gmcjax.tables import spelling

Say = Callable[[str], None]
_TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|average|mean)\b.*", re.IGNORECASE)
_NOTE = re.compile(r"[#*(`].*|[^\d:]+:\s.*|(\S+\s+){3}.*", re.DOTALL)
_DASHES = "[-=:\N{EN DASH}\N{EM DASH}]+"
_REMEDY = "Give the line of the column names with --header-row."


def find_table(path: Path, grid: pd.DataFrame, header_row: int | None, say: Say) -> pd.DataFrame:
    """Return the rows under the header, still indexed by their line in the file."""
    filled = grid.notna().sum(axis=1)
    if (filled > 0).sum() < 2:
        raise TableError(f"{path} holds no table. It needs a row of names, and rows under that.")
    line = header_row or _header_line(grid[filled > 0].head(200))
    if not filled.get(line, 0):
        raise TableError(f"{path}: line {line} is empty. {_REMEDY}")
    if len(titles := filled.index[(filled > 0) & (filled.index < line)]):
        say(f"The column names are on line {line}; skipped above them: line {listing(titles)}.")

    header, body = grid.loc[line], grid.loc[line + 1 :]
    blank = filled.loc[body.index] == 0
    # In a file of one column, a blank line is how a gap is written.
    if header.count() > 1 and blank.any():
        if len(inner := blank.index[blank & (blank.index < blank[::-1].idxmin())]):
            say(f"Skipped blank rows: line {listing(inner)}.")
        body = body[~blank]
    body = _without_notes(path, body.loc[: body.last_valid_index()], header, say)
    used = header.notna() | body.notna().any()
    header, body = header[used], body.loc[:, used]
    if body.empty:
        raise TableError(f"{path} has column names on line {line}, but no rows under them.")
    # The first column may have no name: that is how pandas and R save their row labels.
    if (nameless := header.isna() & (header.index != header.index[0])).any():
        column = nameless.idxmax()
        at = body[column].first_valid_index()
        raise TableError(
            f"{path}, line {at}: {body.at[at, column]!r} is in column {column + 1}, which has no "
            f"name on line {line}. Name the column, or quote a cell that holds the separator. "
            "If the separator or the header was misjudged, give --separator or --header-row."
        )
    if header_row is None:
        _check_header(path, header, body)
    names = ["Unnamed: 0" if pd.isna(name) else str(name) for name in header]
    return body.set_axis(names, axis=1).rename_axis("line")


def _header_line(top: pd.DataFrame) -> int:
    """Return the first line that is neither a comment nor too narrow to name the columns."""
    filled = top.notna().sum(axis=1)
    width = (top.notna().mean() >= 0.5).sum()
    width = max(width, filled.iloc[1:].quantile(0.75, interpolation="lower"))
    for line, row in top.iterrows():
        comment = str(row.iloc[0]).startswith("# ")
        labelled = filled[line] == width - 1 and pd.isna(row.iloc[0])
        if not comment and (filled[line] >= width or 2 * filled[line] > width + 1 or labelled):
            return line
    return top.index[0]


def _without_notes(path: Path, body: pd.DataFrame, header: pd.Series, say: Say) -> pd.DataFrame:
    if header.count() < 2:
        return body
    named = header.notna()
    repeats = body.loc[:, named].eq(header[named]).fillna(False).all(axis=1)
    if repeats.any():
        say(f"Skipped repeats of the column names: line {listing(body.index[repeats])}.")
        body = body[~repeats]
    notes = []
    while len(body) > 1 and len(last := body.iloc[-1].dropna()):
        text, peers = str(last.iloc[0]), body[last.index[0]].iloc[:-1].dropna().astype(str)
        if (peers == text).any():
            break
        if _TOTAL.fullmatch(text):
            raise TableError(
                f"{path}, line {body.index[-1]}: {text!r} looks like a row of totals, which "
                "would be taken for a case. Delete it, or move it up if it is one."
            )
        prose = peers.head(100).str.fullmatch(_NOTE).mean() > 0.2
        if len(last) > 1 or prose or not _NOTE.fullmatch(text):
            break
        notes.append(body.index[-1])
        body = body.iloc[:-1]
    if notes:
        say(f"Skipped notes under the table: line {listing(notes[::-1])}.")
    return body


def _is_number(cell: object) -> bool:
    return any(spelling.match_number(str(cell), point) for point in ".,")


def _numeric_columns(rows: pd.DataFrame, least: int) -> list[int]:
    """Return the columns that hold `least` numbers or more, and nothing else but gaps."""
    texts = {j: _texts(cells) for j, cells in rows.head(50).items()}
    return [j for j in rows if len(texts[j]) >= least and all(map(_is_number, texts[j]))]


def _texts(cells: pd.Series) -> list[str]:
    return [text for text in map(str, cells.dropna()) if not spelling.is_gap_mark(text)]


def _check_header(path: Path, header: pd.Series, body: pd.DataFrame) -> None:
    """Refuse data where the names should be, or a second row of names or units as data."""
    # Survey tools write up to two more rows of labels under the names.
    numeric = _numeric_columns(body.iloc[1:], least=2)
    if not numeric and len(later := _numeric_columns(body.iloc[2:], least=5)) > 1:
        numeric = later
    first = _texts(body.iloc[0][numeric])
    # Dashes stand for "no unit" or rule the names off, unless the table uses them for gaps.
    top = body.iloc[0].dropna().astype(str)
    if (
        len(top)
        and top.str.fullmatch(_DASHES).all()
        and not body.iloc[1:].isin(set(top)).any().any()
    ):
        first = top.tolist()
    if len(first) >= min(len(numeric), 2) > 0 and not any(map(_is_number, first)):
        raise TableError(
            f"{path}, line {body.index[0]}: {first[0]!r} stands above numbers, like a second row "
            f"of names or units. Delete it, unless line {header.name} is a title. {_REMEDY}"
        )
    names = _texts(header[_numeric_columns(body, least=1)])
    if not names or not all(map(_is_number, names)):
        return
    # Years, or a run such as the 0, 1, 2 that pandas writes, are fair names.
    if "".join(names).isdecimal():
        steps = {int(b) - int(a) for a, b in pairwise(names)}
        if (
            steps == {1}
            or names == ["0"]
            or (len(steps) == 1 and len(names) > 2 and min(steps) > 0)
        ):
            return
    raise TableError(
        f"{path}, line {header.name}: {names[0]!r} looks like data, not a column's name. Add a row "
        "of names, or give its line with --header-row. If the cells were split wrongly, "
        "give --separator."
    )
