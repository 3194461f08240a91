"""Long tables in pieces."""

from collections.abc import Iterator

import pandas as pd

CHUNK_ROWS = 100_000


def recut(tables: Iterator[pd.DataFrame], rows: int) -> Iterator[pd.DataFrame]:
    """Yield the same rows in pieces of `rows`."""
    held: list[pd.DataFrame] = []
    for table in tables:
        while len(table) >= (room := rows - sum(map(len, held))):
            yield pd.concat([*held, table.iloc[:room]])
            held, table = [], table.iloc[room:]
        if len(table):
            held.append(table)
    if held:
        yield pd.concat(held)
