"""What the user has said of a file."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

from gmcjax.tables.declared import Entry

# Takes a note for the user, or a problem that will end the reading once all are found.
Say = Callable[[str], None]


@dataclass(frozen=True)
class ReadOptions:
    """The options of `gx.read_table`, and what the spec says of the columns' cells.

    `levels` has, by column, texts that are never missing values. `labels` names the columns that
    hold no quantities, whose cells keep their spelling. `entries` is the spec itself, for files
    with value labels. In a text file, plain numbers stay text in the columns of `as_text`, or in
    all if it is None.
    """

    encoding: str = "utf-8"
    separator: str | None = None
    decimal: str | None = None
    header_row: int | None = None
    sheet: str | None = None
    missing: Collection[str] = ()
    levels: Mapping[str, Collection[str]] = field(default_factory=dict)
    labels: Collection[str] = ()
    entries: Mapping[str, Entry] = field(default_factory=dict)
    as_text: Collection[str] | None = None
