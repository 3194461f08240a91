"""Read a table file."""

from collections.abc import Collection, Hashable
from pathlib import Path

import pandas as pd

from gmcjax.errors import TableError
from gmcjax.tables.io.columns import Column, in_parallel
from gmcjax.tables.io.formats import input_format_of
from gmcjax.tables.io.options import ReadOptions, Say


def read_table(path: Path, say: Say, options: ReadOptions) -> pd.DataFrame:
    """Return a file's table, and `say` what was skipped or reinterpreted.

    By default the cells of a text file stay text, so that they can be written back as they were.
    One error names every problem that was found.
    """
    form = input_format_of(path)
    for name in ("sheet", "separator", "decimal", "header_row"):
        if getattr(options, name) and name not in form.options:
            flag = name.replace("_", "-")
            raise TableError(f"{path}: --{flag} is not for {path.suffix} files. Leave it out.")
    problems: list[str] = []
    table = form.read(path, options, say, problems.append)
    if len(problems) == 1:
        raise TableError(f"{path}, {problems[0]}")
    if problems:
        raise TableError("\n- ".join([f"{path} has {len(problems)} problems:", *problems]))
    return table


def with_numbers(table: pd.DataFrame, keep: Collection[Hashable] = ()) -> pd.DataFrame:
    """Return the table with numbers for the plain numbers that it holds as text.

    Codes stay text, and so do the columns in `keep`, such as dates spelled 20241231.
    """
    table = table.copy(deep=False)
    texts = [
        j
        for j, (name, cells) in enumerate(table.items())
        if name not in keep and cells.dtype.kind == "O"
    ]
    columns = [Column(table.iloc[:, j]).as_text() for j in texts]
    for j, numbers in zip(texts, in_parallel(Column.typed, columns), strict=True):
        if numbers is not None:
            table.isetitem(j, numbers)
    return table
