"""Write a table file, whole or not at all."""

import shutil
from collections.abc import Iterable, Iterator
from pathlib import Path

import pandas as pd

from gmcjax.atomic import replacing
from gmcjax.errors import TableError
from gmcjax.tables.io.formats import TEXT, WRITTEN, output_format_of


def check_writable(path: Path, rows: int, table: pd.DataFrame | None = None) -> None:
    """Refuse `rows` rows like those of `table` if the format or the disk cannot hold them."""
    output_format_of(path).check(path, rows, pd.DataFrame() if table is None else table)
    least = 2 * rows if WRITTEN.get(path.suffix.lower()) is TEXT else rows // 8
    if path.parent.is_dir() and least > (free := shutil.disk_usage(path.parent).free):
        raise TableError(
            f"{path}: {rows:,} rows would take over {least / 1e9:,.1f} GB, and the disk has "
            f"{free / 1e9:,.1f} GB free. Ask for fewer, or write to another disk."
        )


def write_table(chunks: Iterable[pd.DataFrame], path: Path) -> None:
    """Write one table that arrives in `chunks`, holding only one of them at a time."""
    form = output_format_of(path)

    def checked() -> Iterator[pd.DataFrame]:
        rows = 0
        for chunk in chunks:
            form.check(path, rows := rows + len(chunk), chunk)
            yield chunk

    with replacing(path) as scratch:
        form.write(checked(), scratch, path)
