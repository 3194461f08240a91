"""Read a table file."""

from collections.abc import Collection, Mapping
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from gmcjax.arguments import listing
from gmcjax.errors import TableError
from gmcjax.tables.io import cleaning
from gmcjax.tables.io.formats import input_format_of, text
from gmcjax.tables.io.formats.excel import sheet_grid
from gmcjax.tables.io.formulas import unescape
from gmcjax.tables.io.layout import Say, find_table
from gmcjax.tables.io.totals import check_totals
from gmcjax.tables.notation import matching

# No leading zero, and no more digits than a spreadsheet keeps of a whole number.
_WHOLE = r"-?(0|[1-9]\d{0,14})"
_NUMBER = rf"({_WHOLE}(\.\d*)?|-?\.\d+)([eE][-+]?\d{{1,2}})?"


def read_table(
    path: Path,
    say: Say,
    *,
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
    missing: Collection[str] = (),
    levels: Mapping[str, Collection[str]] | None = None,
    labels: Collection[str] = (),
) -> pd.DataFrame:
    """Return a file's table, and `say` what was skipped or reinterpreted.

    The cells of a text file stay text, so that they can be written back as they were. `levels`
    has, by column, texts that are never gaps, and `labels` names columns that hold no quantities.
    One error names every problem that was found.
    """
    form = input_format_of(path)
    for option, given, forms in [
        ("sheet", sheet, ["excel"]),
        ("separator", separator, ["text"]),
        ("decimal", decimal, ["text", "excel"]),
        ("header-row", header_row, ["text", "excel"]),
    ]:
        if given and form not in forms:
            raise TableError(f"{path}: --{option} is not for {path.suffix} files. Leave it out.")
    if form == "parquet":
        return cleaning.without_codes(_read_parquet(path), missing)
    problems: list[str] = []
    refuse = problems.append
    if form == "excel":
        table = find_table(path, sheet_grid(path, sheet, say), header_row, say, refuse)
        separator, padded, gaps = "", False, [*missing]
    else:
        grid = text.text_grid(path, encoding, separator, header_row)
        table = _unescaped(find_table(path, grid.cells, header_row, say, refuse))
        separator, padded, gaps = grid.separator, grid.padded_dashes, [*missing, *grid.bare_gaps]
        table = _with_last_gaps(table, grid.widths) if table.shape[1] == 1 else table
        _say_splitting(table, grid.widths[table.index], say)
    table = cleaning.tidy(
        table, separator, padded, decimal, gaps, levels or {}, labels, say, refuse
    )
    check_totals(table, refuse)
    if len(problems) == 1:
        raise TableError(f"{path}, {problems[0]}")
    if problems:
        raise TableError("\n- ".join([f"{path} has {len(problems)} problems:", *problems]))
    table = cleaning.without_codes(table, missing)
    return table.convert_dtypes() if form == "excel" else table


def _unescaped(table: pd.DataFrame) -> pd.DataFrame:
    table = table.set_axis(unescape(pd.Series(table.columns, dtype=object)).tolist(), axis=1)
    for j, (_, cells) in enumerate(table.items()):
        if cells.str.startswith("'").any():
            table.isetitem(j, unescape(cells))
    return table


def _with_last_gaps(table: pd.DataFrame, widths: pd.Series) -> pd.DataFrame:
    """In a lone column pandas writes a gap as "", which counts at the end as no blank line does."""
    later = widths.index[(widths > 0) & (widths.index > table.index.max())]
    return table.reindex(table.index.union(later).rename("line"))


def _say_splitting(table: pd.DataFrame, widths: pd.Series, say: Say) -> None:
    if table.shape[1] == 1:
        if " " in table.columns[0]:
            say("Read one column. If spaces separate the cells, add --separator ' '.")
    elif len(short := widths.index[widths < table.shape[1]]):
        say(
            f"Some rows have fewer cells than there are columns: line {listing(short)}. Their "
            "last columns are taken for gaps. Check that no separator is missing earlier on."
        )


def _read_parquet(path: Path) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            table = pd.read_parquet(file, dtype_backend="numpy_nullable")
    except pa.ArrowException as error:
        raise TableError(f"{path} cannot be read as Parquet: {error} Save it again.") from error
    if isinstance(table.index, pd.RangeIndex) and table.index.name is None:
        return table
    # Row labels with no name are called as in a text file, which marks them as identifiers.
    names = [f"Unnamed: {i}" if name is None else name for i, name in enumerate(table.index.names)]
    return table.reset_index(allow_duplicates=True, names=names)


def with_numbers(table: pd.DataFrame, keep: Collection[str] = ()) -> pd.DataFrame:
    """Return the table of a text file with its plain numbers as numbers.

    Codes stay text, and so do the columns in `keep`, such as dates spelled 20241231.
    """
    table = table.copy(deep=False)
    for j in np.flatnonzero((table.dtypes == "string") & ~table.columns.isin(keep)):
        cells = table.iloc[:, j]
        for pattern, dtype in [(_WHOLE, pd.Int64Dtype()), (_NUMBER, pd.Float64Dtype())]:
            if all(matching(part, pattern).sum() == part.count() for part in (cells.head(), cells)):
                numbers = pa.array(cells).cast(pa.from_numpy_dtype(dtype.numpy_dtype))
                table.isetitem(j, numbers.to_pandas(types_mapper=lambda _, d=dtype: d).array)
                break
    return table


def with_sheet_numbers(table: pd.DataFrame, keep: Collection[str] = ()) -> pd.DataFrame:
    """Return a worksheet's table with numbers for the plain numbers that it stores as text."""
    table = table.copy(deep=False)
    for j, (name, cells) in enumerate(table.items()):
        if cells.dtype.kind != "O" or name in keep:
            continue
        typed = with_numbers(cells.astype("string").to_frame()).iloc[:, 0]
        if typed.dtype.kind != "O":
            table.isetitem(j, typed)
    return table
