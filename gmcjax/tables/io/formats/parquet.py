"""Parquet files, whose columns have their own names and types."""

import shutil
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
import pyarrow as pa

from gmcjax.errors import TableError
from gmcjax.tables.io.cleaning import without_codes
from gmcjax.tables.io.options import ReadOptions, Say


def read(path: Path, options: ReadOptions, say: Say, refuse: Say) -> pd.DataFrame:
    try:
        with path.open("rb") as file:
            table = pd.read_parquet(file, dtype_backend="numpy_nullable")
    except pa.ArrowException as error:
        raise TableError(f"{path} cannot be read as Parquet: {error} Save it again.") from error
    if not isinstance(table.index, pd.RangeIndex) or table.index.name is not None:
        # Row labels with no name are called as in a text file, which marks them as identifiers.
        names = [f"Unnamed: {i}" if n is None else n for i, n in enumerate(table.index.names)]
        table = table.reset_index(allow_duplicates=True, names=names)
    return without_codes(table, options.missing)


def check(path: Path, rows: int, table: pd.DataFrame) -> None:
    if len(twice := table.columns[table.columns.duplicated()]):
        raise TableError(
            f"{path}: Parquet cannot hold two columns called {twice[0]!r}. "
            "Write a .csv file instead."
        )


def write(chunks: Iterable[pd.DataFrame], path: Path, target: Path) -> None:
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
