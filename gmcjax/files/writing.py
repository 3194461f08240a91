"""Write a table file, whole or not at all."""

import datetime
import re
from decimal import Decimal
from pathlib import Path
from typing import Any

import pandas as pd

from gmcjax.errors import TableError
from gmcjax.files.formats import format_of, usual_separator
from gmcjax.storage import replacing

MOST_SHEET_ROWS = 1_048_575
_UNFIT_FOR_SHEETS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def check_writable(path: Path, rows: int, table: pd.DataFrame | None = None) -> None:
    """Refuse `rows` rows like those of `table` if the format cannot hold them."""
    form = format_of(path)
    remedy = "Write a .csv file instead."
    if form == "excel" and rows > MOST_SHEET_ROWS:
        raise TableError(
            f"{path}: a worksheet holds {MOST_SHEET_ROWS:,} rows, not {rows:,}. {remedy}"
        )
    if table is None:
        return
    if form == "parquet" and len(twice := table.columns[table.columns.duplicated()]):
        raise TableError(f"{path}: Parquet cannot hold two columns called {twice[0]!r}. {remedy}")
    if form == "excel":
        for name, cells in table.items():
            for text in [name, *(cells if cells.dtype.kind in "OU" else ())]:
                if isinstance(text, str) and (len(text) > 32_767 or _UNFIT_FOR_SHEETS.search(text)):
                    raise TableError(
                        f"{path}: column {name!r} has control characters or over 32,767 characters "
                        f"in {text!r:.60}, which a worksheet cannot hold. {remedy}"
                    )


def write_table(table: pd.DataFrame, path: Path) -> None:
    check_writable(path, len(table), table)
    with replacing(path) as scratch:
        match format_of(path):
            case "excel":
                _write_workbook(table, scratch)
            case "parquet":
                kinds = {name: pd.api.types.infer_dtype(cells) for name, cells in table.items()}
                mixed = [n for n, kind in kinds.items() if kind in ("mixed", "mixed-integer")]
                texts = [n for n in mixed if table[n].map(lambda c: isinstance(c, str)).any()]
                table.astype(dict.fromkeys(texts, "string")).to_parquet(scratch, index=False)
            case _:
                table.to_csv(scratch, sep=usual_separator(path), index=False)


def _write_workbook(table: pd.DataFrame, path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("table")

    def cell_for(value: Any) -> Any:
        if pd.isna(value) is True:
            return None
        if _sheet_keeps(value):
            return value
        cell = WriteOnlyCell(sheet, str(value))
        # Left to itself, openpyxl stores "=A1" as a formula and "#N/A" as an error.
        cell.data_type = "s"
        return cell

    sheet.append([cell_for(str(name)) for name in table.columns])
    for row in zip(*(cells.tolist() for _, cells in table.items()), strict=True):
        sheet.append([cell_for(value) for value in row])
    workbook.save(path)


def _sheet_keeps(value: Any) -> bool:
    """Tell whether a worksheet holds a value as it is. The rest are written as text."""
    if isinstance(value, datetime.date | datetime.time):
        return getattr(value, "tzinfo", None) is None and getattr(value, "year", 1900) >= 1900
    if isinstance(value, int):
        return abs(value) < 10**15
    if isinstance(value, Decimal):
        return len(value.as_tuple().digits) <= 15
    return isinstance(value, float | datetime.timedelta)
