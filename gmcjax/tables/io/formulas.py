"""Keep a spreadsheet from running the text in a CSV file as a formula.

An apostrophe goes before such text. Text that already looks escaped gets one more, so that
`unescape` undoes `escape` exactly. Column names go through as `pd.Series(names, dtype=object)`.
"""

import re
from collections.abc import Callable

import pandas as pd

from gmcjax.tables import spelling
from gmcjax.tables.notation import holds_text, matching

# East Asian spreadsheets take the full-width forms of the four signs too.
_FORMULA = re.compile("'*[ \t\r\n]*[-=+@\uff0d\uff1d\uff0b\uff20][\\s\\S]*")
# With no operand there is nothing to run: a dash for a missing value, or a grade such as ++.
_SIGNS_ALONE = re.compile(r"[-+/\s]*|\s*[=@]\s*")


def escape(cells: pd.Series) -> pd.Series:
    """Return the cells with an apostrophe before each text that would run as a formula."""
    return _with_formulas(cells, lambda text: f"'{text}")


def unescape(cells: pd.Series) -> pd.Series:
    """Return the cells without the apostrophes that `escape` adds."""
    return _with_formulas(cells, lambda text: text.removeprefix("'"))


def _is_formula(cell: object) -> bool:
    """Tell whether a cell, less its leading apostrophes, would run as a formula."""
    if not isinstance(cell, str) or not _FORMULA.fullmatch(cell):
        return False
    text = cell.lstrip("'")
    return not (_SIGNS_ALONE.fullmatch(text) or spelling.is_number(text))


def _with_formulas(cells: pd.Series, change: Callable[[str], str]) -> pd.Series:
    if holds_text(cells.dtype):
        # Arrow sets ordinary text and plain negative numbers aside, far faster than a loop.
        signed = cells[matching(cells, _FORMULA.pattern)]
        suspects = signed[~matching(signed, spelling.SHORT_NUMBER)].unique()
    elif isinstance(cells.dtype, pd.CategoricalDtype):
        suspects = cells.cat.categories
    else:
        suspects = cells if cells.dtype.kind == "O" else ()
    if not (changes := {cell: change(cell) for cell in suspects if _is_formula(cell)}):
        return cells
    values = [changes.get(cell, cell) if isinstance(cell, str) else cell for cell in cells.tolist()]
    dtype = cells.dtype if holds_text(cells.dtype) else object
    return pd.Series(values, cells.index, dtype, cells.name)
