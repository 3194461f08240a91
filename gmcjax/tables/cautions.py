"""What a user must hear about inferred columns. Stating the kind or the levels settles each."""

import unicodedata
from collections.abc import Iterator, Sequence

from gmcjax.arguments import listing
from gmcjax.tables.column import Column


def cautions(columns: Sequence[Column], rows: int) -> Iterator[str]:
    guessed = [column for column in columns if column.inferred]
    if left := [c for c in guessed if c.kind == "ignore" and c.gaps]:
        yield (
            "Gaps stay unfilled in columns that are not modelled: "
            + listing((f"{c.label!r} ({c.gaps:,}; {c.reason})" for c in left), most=20)
            + ". Give a column a 'kind' in the spec to have it filled, or 'ignore' to accept this."
        )
    filled = [c for c in guessed if c.fill and not c.rules]
    if thin := [c for c in filled if c.kind == "constant" and 2 * c.gaps > rows]:
        yield (
            "Mostly empty columns with one value are filled with it throughout: "
            f"{listing(repr(c.label) for c in thin)}. If an empty cell means 'no', write that in."
        )
    for column in guessed:
        # They are not merged, because in some fields "Aa" and "AA" do differ.
        seen: dict[str, str] = {}
        for level in column.levels or ():
            if isinstance(level, str) and (twin := seen.setdefault(_bare(level), level)) != level:
                yield (
                    f"{column.where}: {twin!r} and {level!r} look alike but count as different "
                    "levels. Spell them the same, or state the column's 'kind' to accept this."
                )
                break


def _bare(text: str) -> str:
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split()).rstrip(".")
