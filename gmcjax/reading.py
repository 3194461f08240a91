"""Read a table file in the light of its spec, for the command line and for Python."""

import os
import warnings
from collections.abc import Collection, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any

import pandas as pd

from gmcjax.arguments import whole_number
from gmcjax.errors import GmcjaxError, GmcjaxWarning
from gmcjax.spec.learned import parse_learned
from gmcjax.spec.sorts import states_margins
from gmcjax.tables.io import reading
from gmcjax.tables.io.formats import EXCEL, input_format_of
from gmcjax.tables.io.options import ReadOptions, Say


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
    """Read a table file as the command line does.

    Args:
        path: A CSV, TSV, Excel, Parquet, SPSS, Stata or SAS transport file. Text may be compressed.
        spec: What is known of the columns. Cells to which it gives a meaning are left alone.
        missing: The texts or codes that mean a missing value in any column, such as -99.
        encoding: The encoding of a file that declares none, such as "cp1252".
        separator: The character between a text file's cells. By default it is detected.
        decimal: "." or ",", where the file leaves the decimal mark in doubt.
        header_row: The line of the column names, counted from 1. By default it is found.
        sheet: The worksheet's name, if several hold a table.

    Returns:
        The table. One warning lists what was skipped or reinterpreted.
    """
    if decimal not in (None, ".", ","):
        raise GmcjaxError(f"decimal must be '.' or ',', not {decimal!r}.")
    if separator is not None and (len(separator) != 1 or separator in '"\r\n'):
        raise GmcjaxError(f"separator must be one character, such as ';', not {separator!r}.")
    codes = [missing] if isinstance(missing, str | int | float) else missing
    notes: list[str] = []
    line = None if header_row is None else whole_number("header_row", header_row)
    options = ReadOptions(
        encoding=encoding,
        separator=separator,
        decimal=decimal,
        header_row=line,
        sheet=sheet,
        missing=[str(code) for code in codes],
    )
    table = read_for(Path(path).expanduser(), spec, notes.append, options)
    if notes:
        warnings.warn("\n".join(notes), GmcjaxWarning, stacklevel=2)
    # The command line keeps each row's line for its messages, where pandas counts from 0.
    return table.reset_index(drop=True) if table.index.name == "line" else table


def read_for(
    path: Path,
    spec: Mapping[Any, Any] | None,
    say: Say,
    options: ReadOptions,
    keep_text: bool = False,
) -> pd.DataFrame:
    """Read the table, leaving alone the cells to which the spec gives a meaning."""
    learned = parse_learned(None if states_margins(spec) else spec)
    entries = {str(name): entry for name, entry in learned.columns.items()}
    levels = {
        name: list(map(str, entry.censored.marks if entry.censored else entry.levels or ()))
        for name, entry in entries.items()
    }
    labels = [name for name, entry in entries.items() if entry.kind in ("nominal", "ignore")]
    dated = [name for name, entry in entries.items() if entry.format]
    as_text = None if keep_text else dated
    options = replace(options, levels=levels, labels=labels, entries=entries, as_text=as_text)
    table = reading.read_table(path, say, options)
    if keep_text or input_format_of(path) is not EXCEL:
        return table
    return reading.with_numbers(table, dated + labels)
