"""Excel workbooks: calamine reads them, and openpyxl writes them."""

import datetime
import errno
import io
import math
import re
import sys
import zipfile
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from decimal import Decimal
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import python_calamine as calamine

from gmcjax.arguments import listing, suggest
from gmcjax.errors import TableError
from gmcjax.tables.io.cleaning import clean
from gmcjax.tables.io.layout import find_table
from gmcjax.tables.io.options import ReadOptions, Say

MOST_SHEET_CELLS = 20_000_000
MOST_WORKBOOK_BYTES = 1_000_000_000
MOST_SHEET_ROWS = 1_048_575
MOST_SHEET_COLUMNS = 16_384
_SHEET_ESCAPES = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}[_\r])")
_UNFIT_FOR_SHEETS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")
_TOO_WIDE = f"a sheet spans over {MOST_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
# A formula with no value after it, unless its type says that it gave an empty text.
_UNSAVED = re.compile(
    rb'<c r="(\w+)"(?![^>]*"str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def read(path: Path, options: ReadOptions, say: Say, refuse: Say) -> pd.DataFrame:
    table = find_table(path, _grid(path, options.sheet, say), options.header_row, say, refuse)
    return clean(table, options, say, refuse).convert_dtypes()


def _grid(path: Path, name: str | None, say: Say) -> pd.DataFrame:
    """Return a worksheet's values by row number. Cells merged down a column share a value."""
    file = io.BytesIO(path.read_bytes())
    try:
        archive = zipfile.ZipFile(file) if zipfile.is_zipfile(file) else None
        if archive and sum(part.file_size for part in archive.infolist()) > MOST_WORKBOOK_BYTES:
            raise TableError(
                f"{path} unpacks to over {MOST_WORKBOOK_BYTES:,} bytes. Save it as CSV."
            )
        sheet = _choose_sheet(path, calamine.load_workbook(io.BytesIO(file.getvalue())), name, say)
        unsaved = _unsaved_formulas(archive, sheet.name) if archive else []
    except (calamine.CalamineError, zipfile.BadZipFile, ElementTree.ParseError) as error:
        if "limit exceeded" in str(error):
            raise TableError(f"{path}: {_TOO_WIDE}") from error
        raise TableError(
            f"{path} cannot be read as a workbook: {error}. Save it again as .xlsx, "
            "with no password."
        ) from error
    if unsaved:
        raise TableError(
            f"{path}: the formula in {listing(unsaved)} has no saved value. "
            "Open the workbook in a spreadsheet program and save it again."
        )
    last_row, last_column = sheet.end or (0, 0)
    if (last_row + 1) * (last_column + 1) > MOST_SHEET_CELLS:
        raise TableError(f"{path}: {_TOO_WIDE}")
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    grid = pd.DataFrame(
        [list(map(_value, row)) for row in cells], range(1, len(cells) + 1), dtype=object
    )
    for (top, column), (bottom, _) in sheet.merged_cell_ranges:
        if top < len(grid) and column < grid.shape[1]:
            grid.iloc[top : bottom + 1, column] = grid.iat[top, column]
    return grid


def _value(cell: object) -> object:
    """Undo calamine's habits: every number is a float, and a moment at midnight is a date."""
    match cell:
        case float() if cell.is_integer() and abs(cell) < 1e15:
            return int(cell)
        case str():
            return cell.strip() or None
        case datetime.date() if not isinstance(cell, datetime.datetime):
            return datetime.datetime.combine(cell, datetime.time())
        case calamine.CellError():
            return cell.value
    return cell


def _choose_sheet(
    path: Path, workbook: calamine.CalamineWorkbook, name: str | None, say: Say
) -> calamine.CalamineSheet:
    tabs = [tab for tab in workbook.sheets_metadata if tab.typ == calamine.SheetTypeEnum.WorkSheet]
    names = [tab.name for tab in tabs]
    if name is not None and name not in names:
        raise TableError(f"{path} has no sheet {name!r}. {suggest(name, names)}")
    shown = [tab.name for tab in tabs if tab.visible == calamine.SheetVisibleEnum.Visible]
    wanted = [name] if name is not None else shown or names
    sheets = [workbook.get_sheet_by_name(title, load_merged_cells=True) for title in wanted]
    if not sheets:
        raise TableError(f"{path} holds no worksheet. Save the table in it again as .xlsx.")
    used = [sheet for sheet in sheets if sheet.height > 1]
    # A cover sheet has its text in one column.
    used = [sheet for sheet in used if sheet.width > 1] or used or sheets[:1]
    if len(used) > 1:
        titles = listing(repr(sheet.name) for sheet in used)
        raise TableError(f"{path} has several sheets: {titles}. Choose one with --sheet.")
    if name is None and len(names) > 1:
        say(f"Read the sheet {used[0].name!r}. For another, add --sheet.")
    return used[0]


def _unsaved_formulas(archive: zipfile.ZipFile, name: str) -> list[str]:
    """Return the cells whose formula no program has computed. To calamine they are blank."""
    if "xl/workbook.xml" not in archive.namelist():
        return []
    book, links = (
        ElementTree.fromstring(archive.read(f"xl/{part}"))
        for part in ("workbook.xml", "_rels/workbook.xml.rels")
    )
    tabs = [tab for tab in book.iterfind(".//{*}sheet") if tab.get("name") == name]
    ids = [value for tab in tabs for key, value in tab.items() if key.endswith("}id")]
    targets = tuple(link.attrib["Target"].lstrip("/") for link in links if link.get("Id") in ids)
    parts = [archive.read(part) for part in archive.namelist() if part.endswith(targets)]
    return [place.decode() for part in parts for place in _UNSAVED.findall(part)]


def check(path: Path, rows: int, table: pd.DataFrame) -> None:
    remedy = "Write a .csv file instead."
    sizes = [(rows, MOST_SHEET_ROWS, "rows"), (table.shape[1], MOST_SHEET_COLUMNS, "columns")]
    for size, most, what in sizes:
        if size > most:
            raise TableError(f"{path}: a worksheet holds {most:,} {what}, not {size:,}. {remedy}")
    for name, cells in table.items():
        texts = [name, *(cells if cells.dtype.kind in "OU" else ())]
        for text in dict.fromkeys(text for text in texts if isinstance(text, str)):
            if len(_sheet_text(text)) > 32_767 or _UNFIT_FOR_SHEETS.search(text):
                raise TableError(
                    f"{path}: column {name!r} has control characters or over 32,767 characters "
                    f"in {text!r:.60}, which a worksheet cannot hold. {remedy}"
                )


@contextmanager
def _lxml_errors_as_os_errors() -> Iterator[None]:
    """openpyxl writes through lxml if it is installed, whose error for a full disk is IO_ENOSPC."""
    try:
        yield
    except Exception as error:
        if not (code := re.fullmatch(r"IO_(\w+)", str(error))):
            raise
        raise OSError(getattr(errno, code[1], errno.EIO), code[0]) from error


@_lxml_errors_as_os_errors()
def write(chunks: Iterable[pd.DataFrame], path: Path, target: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.writer.excel import ExcelWriter

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("table")

    def typed(text: str, data_type: str) -> object:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = data_type
        return cell

    def cell_for(value: object) -> object:
        if pd.isna(value) is True:
            return None
        if isinstance(value, np.generic):
            value = pd.Series([value]).tolist()[0]
        if not _sheet_keeps(value):
            # Left to itself, openpyxl stores "=A1" as a formula and "#N/A" as an error.
            return typed(_sheet_text(str(value)), "s")
        if isinstance(value, float | Decimal):
            # openpyxl spells a number with 16 digits, and a float may need 17.
            number = float(value)
            return number if float(f"{number:.16g}") == number else typed(repr(number), "n")
        return value

    try:
        for count, chunk in enumerate(chunks):
            if not count:
                sheet.append([cell_for(str(name)) for name in chunk.columns])
            for row in zip(*(cells.tolist() for _, cells in chunk.items()), strict=True):
                sheet.append([cell_for(value) for value in row])
    except BaseException:
        # After a failed write, closing fails too, and would hide the cause.
        with suppress(Exception):
            sheet.close()
        raise
    sheet.close()
    # Workbook.save leaves its archive open on a failure, which then fails again on exit.
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        ExcelWriter(workbook, archive).write_data()


def _sheet_text(text: str) -> str:
    """Spell a text for a worksheet, where _x000D_ is a carriage return and a raw one is lost."""
    return _SHEET_ESCAPES.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _sheet_keeps(value: object) -> bool:
    """Tell whether a worksheet holds a value as it is. The rest are written as text."""
    if isinstance(value, float):
        return value == 0 or sys.float_info.min <= abs(value) < math.inf
    if isinstance(value, int):
        return abs(value) < 10**15
    if isinstance(value, Decimal):
        exact = len(value.as_tuple().digits) <= 15 and Decimal(repr(float(value))) == value
        return exact and _sheet_keeps(float(value))
    # Spreadsheets count in milliseconds, and disagree on the days before March 1900.
    if isinstance(value, datetime.timedelta):
        return value >= datetime.timedelta(0) and not value % datetime.timedelta(milliseconds=1)
    if isinstance(value, datetime.date) and not (1900, 3) <= (value.year, value.month) < (10**4, 1):
        return False
    if isinstance(value, datetime.datetime | datetime.time):
        finer = value.microsecond % 1000 or getattr(value, "nanosecond", 0)
        return value.tzinfo is None and not finer
    return isinstance(value, datetime.date)
