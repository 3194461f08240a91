"""Read a table file in the light of its spec, for the command line and for Python."""

import os
import warnings
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import pandas as pd

from gmcjax.arguments import whole_number
from gmcjax.errors import GmcjaxError, GmcjaxWarning
from gmcjax.spec.learned import parse_learned
from gmcjax.spec.sorts import states_margins
from gmcjax.tables.io import reading
from gmcjax.tables.io.formats import input_format_of
from gmcjax.tables.io.layout import Say


def read_table(
    path: str | os.PathLike[str],
    spec: Mapping[Any, Any] | None = None,
    *,
    missing: str | float | Collection[str | float] = (),
    encoding: str = "utf-8",
    separator: str | None = None,
    decimal: str | None = None,
    header_row: int | None = None,
    sheet: str | None = None,
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel or Parquet file as the command line does, with the same options.

    `missing` lists the texts or codes that mean a gap, and `header_row` counts from 1. Cells to
    which `spec` gives a meaning are left alone. One warning lists what was skipped or
    reinterpreted.
    """
    if decimal not in (None, ".", ","):
        raise GmcjaxError(f"decimal must be '.' or ',', not {decimal!r}.")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise GmcjaxError(f"separator must be one character, such as ';', not {separator!r}.")
    codes = [missing] if isinstance(missing, str | int | float) else missing
    notes: list[str] = []
    table = read_for(
        Path(path).expanduser(),
        spec,
        notes.append,
        missing=[str(code) for code in codes],
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        header_row=None if header_row is None else whole_number("header_row", header_row),
        sheet=sheet,
    )
    if notes:
        warnings.warn("\n".join(notes), GmcjaxWarning, stacklevel=2)
    # The command line keeps each row's line for its messages, where pandas counts from 0.
    return table if input_format_of(Path(path)) == "parquet" else table.reset_index(drop=True)


def read_for(
    path: Path, spec: Mapping[Any, Any] | None, say: Say, keep_text: bool = False, **options: Any
) -> pd.DataFrame:
    """Read the table, leaving alone the cells to which the spec gives a meaning."""
    learned = parse_learned(None if states_margins(spec) else spec)
    entries = {str(name): entry for name, entry in learned.columns.items()}
    levels = {
        name: list(map(str, entry.censored.marks if entry.censored else entry.levels or ()))
        for name, entry in entries.items()
    }
    labels = [name for name, entry in entries.items() if entry.kind in ("nominal", "ignore")]
    table = reading.read_table(path, say, levels=levels, labels=labels, **options)
    dated = [name for name, entry in entries.items() if entry.format]
    if keep_text or input_format_of(path) == "parquet":
        return table
    if input_format_of(path) == "excel":
        return reading.with_sheet_numbers(table, dated + labels)
    return reading.with_numbers(table, dated)
