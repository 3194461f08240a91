"""What a spec declares of a table's columns, once it has been parsed."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field, fields
from typing import Any, NamedTuple

NUMERIC_KINDS = ("continuous", "count", "datetime")
LEVELLED_KINDS = ("ordinal", "binary", "nominal")
KINDS = (*NUMERIC_KINDS, *LEVELLED_KINDS, "ignore")


class Censored(NamedTuple):
    """Cells at or past a limit are known only to be so. `marks` are texts that mean below."""

    below: Any = None
    above: Any = None
    marks: tuple[str, ...] = ()


class Condition(NamedTuple):
    """The answers for which a later question applies: a list of values, or else a range."""

    values: tuple[Any, ...] | None
    low: Any = None
    high: Any = None


@dataclass(frozen=True)
class Entry:
    """What the spec says of one column. None leaves the matter to inference."""

    kind: str | None = None
    levels: tuple[Any, ...] | None = None
    bounds: tuple[Any, Any] | None = None
    fill: bool = True
    censored: Censored | None = None
    applies: Mapping[Hashable, Condition] = field(default_factory=dict)
    format: str | None = None
    missing: tuple[Any, ...] = ()
    valid: tuple[Any, ...] = ()
    blank: Any = None
    derived: str | None = None


ENTRY_KEYS = tuple(key.name for key in fields(Entry))


@dataclass(frozen=True)
class LearnedSpec:
    """Entries by column, the sampler's unchecked options, and the columns to model (None: all)."""

    columns: dict[Hashable, Entry] = field(default_factory=dict)
    options: dict[str, Any] = field(default_factory=dict)
    vars: tuple[Hashable, ...] | None = None
