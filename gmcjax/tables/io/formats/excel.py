"""A worksheet as a grid of cells, indexed by row number, with blanks missing."""

import datetime
import io
import re
import zipfile
from pathlib import Path
from typing import Any
from xml.etree import ElementTree

import pandas as pd
import python_calamine as calamine

from gmcjax.arguments import listing, suggest
from gmcjax.errors import TableError
from gmcjax.tables.io.layout import Say

MOST_SHEET_CELLS = 20_000_000
MOST_WORKBOOK_BYTES = 1_000_000_000
_TOO_WIDE = f"a sheet spans over {MOST_SHEET_CELLS:,} cells. Delete stray cells, or save it as CSV."
# A formula with no value after it, unless its type says that it gave an empty text.
_UNSAVED = re.compile(
    rb'<c r="(\w+)"(?![^>]*"str")[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)(?:<v ?/>|<v></v>)?</c>'
)


def sheet_grid(path: Path, name: str | None, say: Say) -> pd.DataFrame:
    """Return the values on a worksheet. Cells merged down a column each take their value."""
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


def _value(cell: Any) -> Any:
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
