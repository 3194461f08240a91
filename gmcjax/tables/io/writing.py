"""Write a table file, whole or not at all."""

import datetime
import errno
import io
import math
import re
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from csv import QUOTE_ALL
from decimal import Decimal
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, TextIO
from zipfile import ZIP_DEFLATED, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa

from gmcjax.atomic import replacing
from gmcjax.errors import TableError
from gmcjax.tables.io.formats import CODECS, FORMATS, format_of, usual_separator
from gmcjax.tables.io.formulas import escape
from gmcjax.tables.notation import holds_text

LINES_AT_ONCE = 2**16
MOST_SHEET_ROWS = 1_048_575
MOST_SHEET_COLUMNS = 16_384
_SHEET_ESCAPES = re.compile(r"\r|_(?=x[0-9A-Fa-f]{4}[_\r])")
_UNFIT_FOR_SHEETS = re.compile(r"[\x00-\x08\x0b\x0c\x0e-\x1f\ufffe\uffff]")


def output_format_of(path: Path) -> str:
    """Return the format of a file to be written. Text may be compressed, as in out.csv.gz."""
    if path.suffix.lower() not in CODECS:
        return format_of(path)
    if FORMATS.get(Path(path.stem).suffix.lower()) != "text":
        raise TableError(f"{path}: only text is compressed. End the name in .csv{path.suffix}.")
    return "text"


def check_writable(path: Path, rows: int, table: pd.DataFrame | None = None) -> None:
    """Refuse `rows` rows like those of `table` if the format or the disk cannot hold them."""
    _check_format(path, rows, table)
    least = 2 * rows if FORMATS.get(path.suffix.lower()) == "text" else rows // 8
    if path.parent.is_dir() and least > (free := shutil.disk_usage(path.parent).free):
        raise TableError(
            f"{path}: {rows:,} rows would take over {least / 1e9:,.1f} GB, and the disk has "
            f"{free / 1e9:,.1f} GB free. Ask for fewer, or write to another disk."
        )


def _check_format(path: Path, rows: int, table: pd.DataFrame | None) -> None:
    form = output_format_of(path)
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
        if table.shape[1] > MOST_SHEET_COLUMNS:
            raise TableError(
                f"{path}: a worksheet holds {MOST_SHEET_COLUMNS:,} columns, not "
                f"{table.shape[1]:,}. {remedy}"
            )
        for name, cells in table.items():
            texts = [name, *(cells if cells.dtype.kind in "OU" else ())]
            for text in dict.fromkeys(text for text in texts if isinstance(text, str)):
                if len(_sheet_text(text)) > 32_767 or _UNFIT_FOR_SHEETS.search(text):
                    raise TableError(
                        f"{path}: column {name!r} has control characters or over 32,767 characters "
                        f"in {text!r:.60}, which a worksheet cannot hold. {remedy}"
                    )


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write one table that arrives in `chunks`, holding only one of them at a time."""

    def checked() -> Iterator[pd.DataFrame]:
        rows = 0
        for chunk in chunks:
            _check_format(path, rows := rows + len(chunk), chunk)
            yield chunk

    with replacing(path) as scratch:
        match output_format_of(path):
            case "excel":
                _write_workbook(checked(), scratch)
            case "parquet":
                _write_parquet(checked(), scratch)
            case _:
                stream = pa.output_stream(scratch, compression=CODECS.get(path.suffix.lower()))
                with io.TextIOWrapper(stream, "utf-8", newline="") as file:
                    write_text(checked(), file, usual_separator(path))


def write_text(chunks: Iterable[pd.DataFrame], file: TextIO, separator: str = ",") -> None:
    for count, chunk in enumerate(chunks):
        if not count:
            file.write(_lines(pd.DataFrame([list(map(str, chunk.columns))]), separator))
        for start in range(0, len(chunk), LINES_AT_ONCE):
            file.write(_lines(chunk.iloc[start : start + LINES_AT_ONCE], separator))
    file.flush()


def _lines(table: pd.DataFrame, separator: str) -> str:
    table = table.copy(deep=False)
    for j, (_, cells) in enumerate(list(table.items())):
        if (escaped := escape(cells)) is not cells:
            table.isetitem(j, escaped)
    layout = {"sep": separator, "index": False, "header": False, "lineterminator": "\n"}
    lines = _plain_lines(table, separator) or table.to_csv(**layout)
    # Older Pythons leave a lone carriage return unquoted, and a reader starts a new row there.
    return table.to_csv(quoting=QUOTE_ALL, **layout) if "\r" in lines else lines


def _plain_lines(table: pd.DataFrame, separator: str) -> str | None:
    """Return the lines by Arrow, which is ten times as fast as pandas, if no cell needs quotes.

    The two spell floats differently, so those come here only where quotes can never be needed.
    """
    from pyarrow import csv

    exact = all(dtype.kind in "iu" or holds_text(dtype) for dtype in table.dtypes)
    # In a single column, a gap needs quotes.
    if table.shape[1] < 2 or not (exact or all(dtype == "float64" for dtype in table.dtypes)):
        return None
    options = csv.WriteOptions(include_header=False, delimiter=separator, quoting_style="none")
    columns, lines = [pa.array(cells) for _, cells in table.items()], pa.BufferOutputStream()
    try:
        csv.write_csv(pa.table(columns, names=[""] * len(columns)), lines, options)
    except pa.ArrowInvalid:
        return None
    return str(lines.getvalue(), "utf-8")


def _write_parquet(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """A file has one type for each column, so a chunk that needs a wider one starts it again."""
    from pyarrow import parquet

    parts = map(_as_arrow, chunks)
    part = next(parts)
    with ExitStack() as stack:
        writer = stack.enter_context(parquet.ParquetWriter(path, part.schema))
        while part is not None:
            if (schema := _common_schema(writer.schema, part.schema)) != writer.schema:
                writer.close()
                folder = stack.enter_context(TemporaryDirectory(dir=path.parent, prefix="."))
                earlier = shutil.copyfile(path, Path(folder, path.name))
                writer = stack.enter_context(parquet.ParquetWriter(path, schema))
                with parquet.ParquetFile(earlier) as file:
                    for group in range(file.num_row_groups):
                        writer.write_table(file.read_row_group(group).cast(schema))
            writer.write_table(part.cast(writer.schema))
            part = next(parts, None)


def _as_arrow(table: pd.DataFrame) -> pa.Table:
    kinds = {name: pd.api.types.infer_dtype(cells) for name, cells in table.items()}
    mixed = [name for name, kind in kinds.items() if kind in ("mixed", "mixed-integer")]
    texts = [name for name in mixed if table[name].map(lambda c: isinstance(c, str)).any()]
    table = table.astype(dict.fromkeys(texts, "string")) if texts else table
    return pa.Table.from_pandas(table, preserve_index=False)


def _common_schema(first: pa.Schema, second: pa.Schema) -> pa.Schema:
    def common(*fields: pa.Field) -> pa.Field:
        try:
            schemas = [pa.schema([field]) for field in fields]
            return pa.unify_schemas(schemas, promote_options="permissive").field(0)
        except pa.ArrowException:
            return fields[0].with_type(pa.large_string())

    return pa.schema(map(common, first, second))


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
def _write_workbook(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.writer.excel import ExcelWriter

    workbook = Workbook(write_only=True)
    sheet = workbook.create_sheet("table")

    def typed(text: str, data_type: str) -> Any:
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = data_type
        return cell

    def cell_for(value: Any) -> Any:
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
    with ZipFile(path, "w", ZIP_DEFLATED) as archive:
        ExcelWriter(workbook, archive).write_data()


def _sheet_text(text: str) -> str:
    """Spell a text for a worksheet, where _x000D_ is a carriage return and a raw one is lost."""
    return _SHEET_ESCAPES.sub(lambda match: f"_x{ord(match[0]):04X}_", text)


def _sheet_keeps(value: Any) -> bool:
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
