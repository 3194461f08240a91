"""What a user must hear about inferred columns. Stating the kind or the levels settles most."""

import unicodedata
from collections import defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import count

import numpy as np
import pandas as pd

from gmcjax.arguments import listing
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.levels import by_level, key_of
from gmcjax.tables.infer.ambiguities import words_among_numbers
from gmcjax.tables.infer.kinds import Profile
from gmcjax.tables.notation import Numbers

HANDFUL = 10
SAMPLED_ROWS = 500


def cautions(profiles: Sequence[Profile], rows: pd.Index) -> Iterator[str]:
    guessed = [p.column for p in profiles if p.column.inferred]
    if left := [c for c in guessed if c.kind == "ignore" and c.gaps]:
        yield (
            "Gaps stay unfilled in columns that are not modelled: "
            + listing((f"{c.label!r} ({c.gaps:,}; {c.reason})" for c in left), most=20)
            + ". Give a column a 'kind' in the spec to have it filled, or 'ignore' to accept this."
        )
    modelled = [p for p in profiles if p.column.kind not in ("ignore", "constant")]
    inferred = [p for p in modelled if p.column.inferred]
    seen_cells = {p.column.label: len(rows) - p.column.gaps for p in inferred if p.column.fill}
    if thin := {k: n for k, n in seen_cells.items() if n <= HANDFUL < len(rows) / 2}:
        yield (
            "Only a handful of values are observed in "
            + listing((f"{label!r} ({n} of {len(rows):,})" for label, n in thin.items()), most=20)
            + ", so the fills there rest on very little. Give such a column the kind 'ignore', or "
            "state its 'kind' to accept this."
        )
    yield from _empty_rows(modelled, rows)
    yield from _identical_columns(inferred, len(rows))
    if blank := [
        c for c in guessed if any(isinstance(v, str) and not v.strip() for v in c.levels or ())
    ]:
        names = listing(repr(c.label) for c in blank)
        yield (
            f"Empty text counts as a level, not as a gap, in {names}. "
            "Replace it with None to have it filled, or state the column's 'kind' to accept this."
        )
    for profile in inferred:
        if profile.column.kind == "count":
            yield from _dates_as_numbers(profile.column, profile.numbers)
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


def _empty_rows(modelled: Sequence[Profile], rows: pd.Index) -> Iterator[str]:
    if len(modelled) < 2 or not len(empty := rows[np.all([p.gaps for p in modelled], axis=0)]):
        return
    yield (
        f"Nothing is observed in {len(empty):,} of {len(rows):,} rows, in any modelled column "
        f"({rows.name or 'row'} {listing(empty[:6].tolist())}{', ...' * (len(empty) > 6)}). "
        "Their fills are wholly synthetic. Drop them unless they stand for real cases."
    )


def _identical_columns(profiles: Sequence[Profile], rows: int) -> Iterator[str]:
    """Point out columns that agree wherever both are observed. A sample of rows finds suspects."""

    def values(profile: Profile, step: int = 1) -> Numbers:
        numbers, levels = profile.numbers[::step], profile.column.levels
        return numbers if levels is None else by_level([ids[key_of(v)] for v in levels], numbers)

    ids, pairs = defaultdict[Hashable, int](count().__next__), []
    sample = np.array([values(profile, rows // SAMPLED_ROWS + 1) for profile in profiles])
    for k, profile in enumerate(profiles):
        both = ~np.isnan(sample[:k] - sample[k])
        for i in np.flatnonzero(((sample[:k] == sample[k]) == both).all(1)).tolist():
            # Two rare events agree in most rows by chance, so the commonest value is no evidence.
            counts = np.unique(sample[k, both[i]], return_counts=True)[1]
            first, second = profiles[i].column, profile.column
            alike = (first.levels is None) == (second.levels is None)
            if not alike or counts.sum() < HANDFUL or counts.sum() - counts.max() < 3:
                continue
            if not (np.abs(values(profiles[i]) - values(profile)) > 0).any():
                pairs.append(f"{first.label!r} and {second.label!r}")
                break
    if pairs:
        yield (
            f"Some columns are identical wherever both are observed: {listing(pairs)}. Their fills "
            "and synthetic values may differ. Drop one of each pair, or state its 'kind' to "
            "accept this."
        )


def _dates_as_numbers(column: Column, numbers: Numbers) -> Iterator[str]:
    values = numbers[~np.isnan(numbers)]
    if ((values > 18e6) & (values < 22e6)).all() and len(values := np.unique(values)) > 2:
        texts = values.astype(int).astype(str)
        if pd.to_datetime(texts, format="%Y%m%d", errors="coerce").notna().all():
            yield (
                f"{column.where}: its cells count as numbers but look like dates. Convert them, "
                'or give a column of text {"format": "%Y%m%d"} in the spec, or state the '
                "column's 'kind' to accept this."
            )


def _bare(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
