"""What a user must hear about inferred columns. Stating the kind or the levels settles most."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from itertools import count

import numpy as np
import pandas as pd

from gmcjax.arguments import listing
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.levels import key_of
from gmcjax.tables.infer.ambiguities import words_among_numbers
from gmcjax.tables.notation import Numbers

HANDFUL = 10
SAMPLED_ROWS = 500


def cautions(columns: Sequence[Column], table: pd.DataFrame) -> Iterator[str]:
    guessed = [column for column in columns if column.inferred]
    if left := [c for c in guessed if c.kind == "ignore" and c.gaps]:
        yield (
            "Gaps stay unfilled in columns that are not modelled: "
            + listing((f"{c.label!r} ({c.gaps:,}; {c.reason})" for c in left), most=20)
            + ". Give a column a 'kind' in the spec to have it filled, or 'ignore' to accept this."
        )
    modelled = {j: c for j, c in enumerate(columns) if c.kind not in ("ignore", "constant")}
    seen_cells = {c.label: len(table) - c.gaps for c in modelled.values() if c.inferred and c.fill}
    if thin := {k: n for k, n in seen_cells.items() if n <= HANDFUL < len(table) / 2}:
        yield (
            "Only a handful of values are observed in "
            + listing((f"{label!r} ({n} of {len(table):,})" for label, n in thin.items()), most=20)
            + ", so the fills there rest on very little. Give such a column the kind 'ignore', or "
            "state its 'kind' to accept this."
        )
    yield from _empty_rows(modelled, table)
    yield from _identical_columns({j: c for j, c in modelled.items() if c.inferred}, table)
    if blank := [c for c in guessed if "" in (_stripped(level) for level in c.levels or ())]:
        names = listing(repr(c.label) for c in blank)
        yield (
            f"Empty text counts as a level, not as a gap, in {names}. "
            "Replace it with None to have it filled, or state the column's 'kind' to accept this."
        )
    for j, column in enumerate(columns):
        if column.inferred and column.kind == "count":
            yield from _dates_as_numbers(column, table.iloc[:, j])
    for column in (c for c in guessed if c.kind == "nominal" and not c.valid):
        if len(words := words_among_numbers(column)) in (1, 2) and len(column.levels or ()) > 3:
            yield (
                f"{column.where}: its numbers count as categories with no order, because of "
                f"{listing(map(repr, words))}. If that means no answer, list it under 'missing' "
                "in the spec. Else give the order under 'levels', or state the column's 'kind'."
            )
    for column in guessed:
        # They are not merged, because in some fields "Aa" and "AA" do differ.
        seen: dict[str, str] = {}
        for level in column.levels or ():
            if isinstance(level, str) and (twin := seen.setdefault(_bare(level), level)) != level:
                yield (
                    f"{column.where}: {twin!r} and {level!r} look alike but count as different "
                    "levels. Spell them the same, as with .str.strip().str.lower(), or state the "
                    "column's 'kind' to accept this."
                )
                break


def _empty_rows(modelled: Mapping[int, Column], table: pd.DataFrame) -> Iterator[str]:
    if len(modelled) < 2 or not all(column.gaps for column in modelled.values()):
        return
    rows = np.arange(len(table))
    for j, column in modelled.items():
        low, high, _ = column.read(table.iloc[:, j].take(rows))
        if not len(rows := rows[np.isinf(low) & np.isinf(high)]):
            return
    yield (
        f"Nothing is observed in {len(rows):,} of {len(table):,} rows, in any modelled column "
        f"({table.index.name or 'row'} {listing(table.index[rows[:7]].tolist()[:6])}"
        f"{', ...' * (len(rows) > 6)}). Their fills are wholly synthetic. Drop them unless they "
        "stand for real cases."
    )


def _identical_columns(modelled: Mapping[int, Column], table: pd.DataFrame) -> Iterator[str]:
    """Point out columns that agree wherever both are observed. A sample of rows finds suspects."""

    def exact(j: int, step: int = 1) -> Numbers:
        column = modelled[j]
        low, high, _ = column.read(table.iloc[::step, j])
        numbers = np.where(low == high, low, np.nan)
        if column.levels is None:
            return numbers
        return np.array([*(ids[key_of(v)] for v in column.levels), np.nan])[
            np.nan_to_num(numbers, nan=-1).astype(int)
        ]

    ids = defaultdict[Hashable, int](count().__next__)
    places, pairs = list(modelled), []
    sample = np.array([exact(j, len(table) // SAMPLED_ROWS + 1) for j in places])
    for k, j in enumerate(places):
        both = ~np.isnan(sample[:k] - sample[k])
        for i in np.flatnonzero(((sample[:k] == sample[k]) == both).all(1)):
            # Two rare events agree in most rows by chance, so the commonest value is no evidence.
            counts = np.unique(sample[k, both[i]], return_counts=True)[1]
            first, second = modelled[places[i]], modelled[j]
            alike = (first.levels is None) == (second.levels is None)
            if not alike or counts.sum() < HANDFUL or counts.sum() - counts.max() < 3:
                continue
            if not (np.abs(exact(places[i]) - exact(j)) > 0).any():
                pairs.append(f"{first.label!r} and {second.label!r}")
                break
    if pairs:
        yield (
            f"Some columns are identical wherever both are observed: {listing(pairs)}. Their fills "
            "and synthetic values may differ. Drop one of each pair, or state its 'kind' to "
            "accept this."
        )


def _dates_as_numbers(column: Column, cells: pd.Series) -> Iterator[str]:
    def dated(part: pd.Series) -> Numbers:
        low, high, _ = column.read(part)
        values = np.unique(low[low == high])
        return values if ((values > 18e6) & (values < 22e6)).all() else values[:0]

    if len(dated(cells.dropna().iloc[:SAMPLED_ROWS])) and len(values := dated(cells)) > 2:
        texts = values.astype(int).astype(str)
        if pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all():
            yield (
                f"{column.where}: its cells count as numbers but look like dates. Convert them, "
                'or give a column of text {"format": "%Y%m%d"} in the spec, or state the '
                "column's 'kind' to accept this."
            )


def _stripped(level: object) -> str | None:
    return level.strip() if isinstance(level, str) else None


def _bare(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
