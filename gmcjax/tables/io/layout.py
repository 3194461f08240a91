"""Find the table in a grid: its header, and the titles, notes and blank rows around it."""

import re
from pathlib import Path

import numpy as np
import pandas as pd

from gmcjax.arguments import listing
from gmcjax.errors import TableError
from gmcjax.tables.io import headers
from gmcjax.tables.io.options import Say
from gmcjax.tables.spelling import is_number

_TOTAL = re.compile(r"(grand |sub ?)?(totals?|sum|average|mean|median)\b.*", re.IGNORECASE)
_NOTE = re.compile(r"[#*(`].*|[^\d:]+:\s.*|(\S+\s+){3}.*", re.DOTALL)
_TOTALS_ROW = (
    "line {}: {!r} looks like a row of totals, which would be taken for a case. Delete it. "
    "If it is a case, move it to the middle of the table."
)
_REMEDY = "Give the line of the column names with --header-row."


def find_table(
    path: Path, grid: pd.DataFrame, header_row: int | None, say: Say, refuse: Say
) -> pd.DataFrame:
    """Return the rows under the header, still indexed by their line in the file.

    A row that is passed to `refuse` is left out, so that later problems are found too.
    """
    present = (cells.notna().to_numpy() for _, cells in grid.items())
    filled = pd.Series(sum(present, np.zeros(len(grid), np.int32)), grid.index)
    if np.count_nonzero(filled) < 2:
        raise TableError(f"{path} holds no table. It needs a row of names, and rows under that.")
    line = header_row or headers.header_line(grid, filled)
    if not filled.get(line, 0):
        raise TableError(f"{path}: line {line} is empty. {_REMEDY}")
    if len(titles := filled.loc[: line - 1].loc[lambda count: count > 0].index):
        say(f"The column names are on line {line}; skipped above them: line {listing(titles)}.")

    header, body = grid.loc[line], grid.loc[line + 1 :]
    blank = filled.loc[line + 1 :].to_numpy() == 0
    if not blank.all():
        rows = len(blank) - blank[::-1].argmin()
        body, blank = body.iloc[:rows], blank[:rows]
    # In a file of one column, a blank line is how a gap is written.
    if header.count() > 1 and blank.any():
        if not blank.all():
            say(f"Skipped blank rows: line {listing(body.index[blank])}.")
        body = body[~blank]
    if header.count() > 1:
        body = _without_notes(_without_interruptions(body, header, say), say, refuse)
        body = _without_opening_total(body, refuse)
    used = [pd.notna(name) or body[j].notna().any() for j, name in header.items()]
    header, body = header[used], body.loc[:, used]
    if body.empty:
        raise TableError(f"{path} has column names on line {line}, but no rows under them.")
    if header_row is None and (name := headers.datum_among(header, body)):
        refuse(
            f"line {line}: {name!r} looks like data, not a column's name. Add a row of names, or "
            "give its line with --header-row. If the cells were split wrongly, give --separator."
        )
    if header_row is None and (later := headers.later_header(body)):
        raise TableError(
            f"{path}: the numbers start only under line {later}, so line {line} may be a note "
            f"and not the header. {_REMEDY}"
        )
    if labels := headers.further_rows(body, surely=header_row is not None):
        refuse(
            f"line {listing(labels)}: {next(iter(labels.values()))!r} stands above unlike cells, "
            f"as in a second header row of names or units. Delete it, unless line {line} is a "
            f"title. {_REMEDY}"
        )
        body = body.drop(list(labels))
    # The first column may have no name: that is how pandas and R save their row labels.
    nameless = body.loc[:, header.isna() & (header.index != header.index[0])].notna().any()
    if nameless.any():
        column = nameless.idxmax()
        at = body[column].first_valid_index()
        refuse(
            f"line {at}: {body.at[at, column]!r} is in column {column + 1}, which has no "
            f"name on line {line}. Name the column, or quote a cell that holds the separator. "
            "If the separator or the header was misjudged, give --separator or --header-row."
        )
    names = [f"Unnamed: {j}" if pd.isna(name) else str(name) for j, name in enumerate(header)]
    return body.set_axis(names, axis=1).rename_axis("line")


def _without_interruptions(body: pd.DataFrame, header: pd.Series, say: Say) -> pd.DataFrame:
    named = header.notna()
    lead = named.idxmax()
    if (led := body[lead].eq(header[lead]).to_numpy(bool, na_value=False)).any():
        alike = body.loc[led, named]
        if len(repeats := alike.index[alike.eq(header[named]).fillna(False).all(axis=1)]):
            say(f"Skipped repeats of the column names: line {listing(repeats)}.")
            body = body.drop(repeats)
    if not (marked := pd.Series(headers.commented(body), body.index)).any():
        return body
    closing = marked[::-1].cummin()[::-1] & ~marked.all()
    rows = body[marked][(body[marked].count(axis=1) < header.count()) | closing[marked]]
    comments = [line for line, row in rows.iterrows() if not any(map(is_number, row))]
    if comments:
        say(f"Skipped comments: line {listing(comments)}.")
    return body.drop(comments) if comments else body


def _without_opening_total(body: pd.DataFrame, refuse: Say) -> pd.DataFrame:
    if len(body) < 2 or not len(first := body.iloc[0].dropna()):
        return body
    text = str(first.iloc[0])
    if not re.fullmatch(r"(?i)(grand )?totals?:?", text) or body[first.index[0]].eq(text).sum() > 1:
        return body
    refuse(_TOTALS_ROW.format(body.index[0], text))
    return body.iloc[1:]


def _without_notes(body: pd.DataFrame, say: Say, refuse: Say) -> pd.DataFrame:
    notes = []
    while len(body) > 1 and len(last := body.iloc[-1].dropna()):
        total = _TOTAL.fullmatch(text := str(last.iloc[0]))
        if not (total or (len(last) == 1 and _NOTE.fullmatch(text))):
            break
        peers = body[last.index[0]].iloc[:-1].dropna().astype(str)
        if (peers == text).any():
            break
        if total:
            refuse(_TOTALS_ROW.format(body.index[-1], text))
        elif peers.head(100).str.fullmatch(_NOTE).mean() > 0.2:
            break
        else:
            notes.append(body.index[-1])
        body = body.iloc[:-1]
    if notes:
        say(f"Skipped notes under the table: line {listing(notes[::-1])}.")
    return body
