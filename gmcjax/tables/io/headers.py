"""Tell rows of names from rows of data."""

import re
from itertools import compress, pairwise

import numpy as np
import pandas as pd
from jaxtyping import Bool

from gmcjax.tables import spelling
from gmcjax.tables.io.shapes import starting
from gmcjax.tables.notation import HEAD_ROWS, matching
from gmcjax.tables.spelling import is_number

MOST_FURTHER_ROWS = 3
# A row is taken for labels if a case would be as unlike the others with less than this chance.
LABELS_BELOW = 0.002
_FEW_ROWS = 50
_COMMENT = r"(#+|//+|%+)(\s[\s\S]*)?"
_DASHES = "[-=:\N{EN DASH}\N{EM DASH}]+"
_SURVEY_LABEL = re.compile(r'(Open-Ended )?Response|\{"ImportId".*|.*\w ?\?.*', re.DOTALL)


def commented(rows: pd.DataFrame) -> Bool[np.ndarray, " row"]:
    found = _marked(first := rows.iloc[:, 0])
    if found.any():
        found[found] = matching(first[found], _COMMENT)
    return found


def _marked(cells: pd.Series) -> Bool[np.ndarray, " row"]:
    """Tell which cells start as a comment does."""
    return starting(cells, ("#", "//", "%"))


def header_line(grid: pd.DataFrame, filled: pd.Series) -> int:
    """Return the first line that is neither a comment nor too narrow to name the columns.

    `filled` counts the cells of each line.
    """
    used = filled.to_numpy() > 0
    marked = _marked(grid.iloc[:, 0])[used]
    filled = filled if used.all() else filled[used]
    start = int(marked.argmin())
    lines = filled.index[start : start + 200]
    top = grid.loc[: lines[-1]].loc[lines]
    # The end of the file shows the table's width where a preamble outnumbers its rows.
    width = max(
        (top.notna().mean() >= 0.5).sum(),
        filled[top.index].iloc[1:].quantile(0.75, interpolation="lower"),
        filled.iloc[start:].tail(5).quantile(0.5, interpolation="lower"),
    )
    # Names may start with a comment's mark too, as "#id" and "% female" do.
    if start and filled.iloc[start - 1] >= width and _is_case(top.iloc[0], top.iloc[1:]):
        return filled.index[start - 1]
    if start == 1 and filled.iloc[0] == width > 1 and not commented(grid.loc[filled.index[:1]]):
        return filled.index[0]
    counts, unnamed = filled.to_numpy(), grid.iloc[:, 0].isna().to_numpy()[used]
    wide = (counts >= width) | (2 * counts > width + 1) | ((counts == width - 1) & unnamed)
    for line in compress(filled.index[start:], wide[start:]):
        if not commented(grid.loc[line:line]):
            return line
    return filled.index[start]


def datum_among(header: pd.Series, body: pd.DataFrame) -> str | None:
    """Return a number that stands where a name should, if the file has no header."""
    numeric = _numeric_columns(body, least=1)
    names, under = _texts(header[numeric]), _texts(body.iloc[0][numeric])
    if not names or not all(map(is_number, names)):
        return None
    # Years, or a run such as the 0, 1, 2 that pandas writes, are fair names.
    if "".join(names).isdecimal():
        steps = {int(b) - int(a) for a, b in pairwise(names)}
        even = len(steps) == 1 and len(names) > 2 and min(steps) > 0
        years = _all_years(names) and min(steps, default=0) > 0
        if steps == {1} or names == ["0"] or even or (years and not _all_years(under)):
            return None
    return names[0]


def later_header(body: pd.DataFrame) -> int | None:
    """Return a line of words, well below the top, under which several columns turn to numbers."""
    numeric = _numeric_columns(body.tail(3), least=2)
    if len(numeric) < 2 or any(map(is_number, body.iloc[0][numeric])):
        return None
    top = body.head(10 * HEAD_ROWS)[numeric]
    first = next((i for i, row in enumerate(top.to_numpy()) if any(map(is_number, row))), 0)
    if first <= MOST_FURTHER_ROWS or len(_texts(names := top.iloc[first - 1])) < len(numeric):
        return None
    return None if top.iloc[: first - 1].eq(names).any().any() else names.name


def further_rows(body: pd.DataFrame, surely: bool) -> dict[int, str]:
    """Return the lines at the top that hold more names or units, each with a telling cell.

    With `surely`, only a survey's labels count, and words above several columns of numbers.
    """
    if len(body) < 3:
        return {}
    most = min(MOST_FURTHER_ROWS, len(body) // 3)
    step = len(body) // HEAD_ROWS + 1
    # Arrow copies a whole column to pick rows from it, so few are picked until more are needed.
    numeric = _numeric_columns(body.iloc[most : most + _FEW_ROWS * step].iloc[::step], least=2)
    found = {}
    for line in body.index[:most]:
        row = body.loc[line]  # `iterrows` would make text of it, which a number cannot meet.
        if any(map(is_number, words := _texts(row[numeric]))):
            break
        if _has_common_answer(row, cases := body.iloc[most::step]):
            break
        if len(words) < 2:
            alone = words if 1 in (len(numeric), len(_texts(row))) else []
            words = _rule(row, body) or alone or _unlike(row, cases)
            if surely:
                words = list(filter(_SURVEY_LABEL.fullmatch, words))
        if not words:
            break
        found[line] = words[0]
    return found


def _has_common_answer(row: pd.Series, cases: pd.DataFrame) -> bool:
    """A tick box does not count: a survey's second header holds the text of its one answer."""
    again = cases.eq(row).fillna(False).any() & (cases.nunique() > 1)
    return bool(_texts(row[again]))


def _rule(row: pd.Series, body: pd.DataFrame) -> list[str]:
    """Dashes stand for "no unit" or rule the names off, unless the table uses them for gaps."""
    cells = row.dropna().astype(str)
    if cells.str.fullmatch(_DASHES).all() and not body.drop(row.name).isin(set(cells)).any().any():
        return cells.tolist()
    return []


def _unlike(row: pd.Series, cases: pd.DataFrame) -> list[str]:
    """Return the texts of a row, the oddest first, if they are too new for it to be a case."""
    chances = {}
    for j, cell in row.dropna().items():
        if spelling.is_gap_mark(text := str(cell)):
            continue
        counts = cases[j].dropna().astype(str).value_counts()
        if text in counts:
            continue
        if is_number(text) or spelling.looks_dated(text):
            return []
        # Good and Turing: an answer is new about as often as the others occur just once.
        chances[j] = ((counts == 1).sum() + 1) / (counts.sum() + 1)
        if _SURVEY_LABEL.fullmatch(text) and not any(map(_SURVEY_LABEL.fullmatch, counts.index)):
            chances[j] /= 100
    if np.prod(list(chances.values())) >= LABELS_BELOW:
        return []
    texts = [str(row[j]) for j in sorted(chances, key=chances.__getitem__)]
    # One new answer is no sign, however long the table: a rare one may be sorted first.
    several = sum(chance < 0.5 for chance in chances.values()) > 1
    return texts if several or _SURVEY_LABEL.fullmatch(texts[0]) else []


def _is_case(row: pd.Series, below: pd.DataFrame) -> bool:
    """Tell whether a row has numbers above numbers, or mostly cells that come again."""
    if numeric := _numeric_columns(below, least=1):
        cells = _texts(row[numeric])
        return all(map(is_number, cells)) and not _all_years(cells)
    return bool(below.eq(row).fillna(False).any().mean() >= 0.5)


def _all_years(texts: list[str]) -> bool:
    return len(texts) > 1 and all(re.fullmatch(r"(1[6-9]|20)\d\d", text) for text in texts)


def _numeric_columns(rows: pd.DataFrame, least: int) -> list[int]:
    """Return the columns that hold `least` numbers or more, and nothing else but gaps."""
    texts = {j: _texts(cells) for j, cells in rows.head(_FEW_ROWS).items()}
    return [j for j in rows if len(texts[j]) >= least and all(map(is_number, texts[j]))]


def _texts(cells: pd.Series) -> list[str]:
    texts = map(str, cells.to_numpy(object, na_value=""))
    return [text for text in texts if not spelling.is_gap_mark(text)]
