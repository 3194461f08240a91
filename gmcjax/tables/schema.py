"""A table's columns, and the way from a DataFrame to the sampler's arrays and back."""

import warnings
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from gmcjax.arguments import listing, suggest
from gmcjax.errors import GmcjaxError, GmcjaxWarning, SpecError, TableError
from gmcjax.spec.learned import Entry, LearnedSpec
from gmcjax.tables import doubts, identifiers, serial, skips
from gmcjax.tables.cautions import cautions
from gmcjax.tables.column import Cells, Column, put
from gmcjax.tables.inference import ignored, infer_column
from gmcjax.tables.notation import Numbers
from gmcjax.tables.numeric import check_frame

__all__ = ["Column", "Encoded", "Schema"]

Matrix = Float[np.ndarray, "row column"]


class Encoded(NamedTuple):
    """Each modelled cell's interval: a point if observed, the whole line for a gap.

    `wanted` marks the cells whose draws can reach a completed table. It leaves out observed
    cells, columns that are not filled, and questions that are known not to apply.
    """

    low: Matrix
    high: Matrix
    wanted: Bool[np.ndarray, "row column"]


@dataclass(frozen=True)
class Schema:
    """What is known of a table's columns. It holds levels and bounds, but no rows."""

    columns: tuple[Column, ...]
    header_names: tuple[Hashable, ...] = (None,)

    @classmethod
    def infer(cls, table: pd.DataFrame, spec: LearnedSpec | None = None) -> "Schema":
        """Take what the spec states and infer the rest. Stops or warns where a guess misleads."""
        check_frame(table)
        if 0 in table.shape:
            rows, width = table.shape
            raise TableError(
                f"The table has {rows} rows and {width} columns: nothing to learn from."
            )
        spec = spec or LearnedSpec()
        names = table.columns.tolist()
        labels = _labels(names)
        entries = [Entry()] * len(names)
        for name, entry in spec.columns.items():
            for j in _named(name, names, labels, "The spec"):
                entries[j] = entry
        if spec.vars is not None:
            chosen = {
                j for name in spec.vars for j in _named(name, names, labels, "copula: 'vars'")
            }
            entries = [e if j in chosen else Entry("ignore") for j, e in enumerate(entries)]

        _check_header(table, labels, entries)
        columns, problems = [], []
        for j, entry in enumerate(entries):
            try:
                columns.append(infer_column(names[j], labels[j], table.iloc[:, j], entry))
            except TableError as error:
                problems.append(str(error))
                columns.append(Column(names[j], labels[j], "ignore", False, ""))
            problems += doubts.about_cells(columns[j], table.iloc[:, j], entry)
            if not entry.applies:
                problems += doubts.about_blanks(columns[j], entry, table.iloc[:, j])
        doubts.refuse(problems)
        for j, entry in enumerate(entries):
            where = f"{columns[j].where}: 'applies'"
            parents = {_named(p, names, labels, where)[0]: c for p, c in entry.applies.items()}
            if parents and columns[j].kind != "ignore":
                rules = [skips.make_rule(columns[j], columns[p], p, c) for p, c in parents.items()]
                columns[j] = replace(columns[j], rules=tuple(rules))
        spoken_for = {j for j, e in enumerate(entries) if e != Entry()}
        for j in _serial_numbers(table, columns, spoken_for.union(skips.parents_first(columns))):
            columns[j] = ignored(columns[j], "row or serial numbers")
        schema = cls(tuple(columns), tuple(table.columns.names))
        if asked := [j for j, c in enumerate(columns) if c.rules and c.kind == "constant"]:
            skipped = schema._read(table, "gap")[2].never_applies()
            for j in asked:
                problems += doubts.about_blanks(columns[j], entries[j], table.iloc[~skipped[j], j])
            doubts.refuse(problems)
        for caution in cautions(columns, table):
            warnings.warn(caution, GmcjaxWarning, stacklevel=2)
        return schema

    def check_new_rows(self, table: pd.DataFrame, spans: Mapping[int, tuple[float, float]]) -> None:
        """Refuse new rows with codes for no answer, given the ordered columns' fitted spans."""
        places, problems = self._places(table), list[str]()
        for k, span in spans.items():
            column, cells = self.modelled[k], table.iloc[:, places[self._modelled[k]]]
            problems += doubts.about_new_cells(column, cells, span)
        doubts.refuse(problems)

    def without_blanks(self) -> "Schema":
        """Return the schema for rows in which an empty cell is unknown, whatever `blank` says."""
        return replace(self, columns=tuple(replace(c, blank=None) for c in self.columns))

    @property
    def modelled(self) -> tuple[Column, ...]:
        """The columns that the sampler sees, in the order of its arrays."""
        return tuple(self.columns[j] for j in self._modelled)

    @property
    def _modelled(self) -> list[int]:
        return [j for j, c in enumerate(self.columns) if c.kind not in ("ignore", "constant")]

    def encode(self, table: pd.DataFrame, unseen: str = "refuse") -> Encoded:
        """Return the intervals of the table that was inferred from, or of new rows.

        With `unseen="gap"`, a value that is none of its column's levels counts as unknown.
        """
        if unseen not in ("refuse", "gap"):
            raise GmcjaxError(f"unseen must be 'refuse' or 'gap', not {unseen!r}.")
        _, read, patterns = self._read(table, unseen)
        shape, skipped = (len(table), len(self._modelled)), patterns.never_applies()
        encoded = Encoded(*(np.empty(shape, dtype, order="F") for dtype in (float, float, bool)))
        for k, j in enumerate(self._modelled):
            low, high, is_open = read(j)
            encoded.low[:, k], encoded.high[:, k] = low, high
            encoded.wanted[:, k] = is_open & (low < high) & self.columns[j].fill
            if j in skipped:
                encoded.wanted[:, k] &= ~skipped[j]
        # These were modelled, ignored on request, or reported when the schema was inferred.
        settled = {c.name for c in self.columns if c.kind != "ignore" or c.gaps or not c.inferred}
        if left := [n for n, c in table.items() if n not in settled and c.isna().any()]:
            message = f"Gaps stay unfilled in columns that the fit did not model: {listing(left)}."
            warnings.warn(message, GmcjaxWarning, stacklevel=2)
        return encoded

    def numbers(self, table: pd.DataFrame) -> Matrix:
        """Return the modelled cells of a completed or synthetic table, NaN where none is stated.

        Unlike `encode`, this takes a number past a censoring limit at its word: it is a draw.
        """
        places = self._places(table)
        numbers = np.empty((len(table), len(self._modelled)), order="F")
        for k, j in enumerate(self._modelled):
            low, high, _ = self.columns[j].read(table.iloc[:, places[j]], "gap", limits=False)
            numbers[:, k] = np.where(low == high, low, np.nan)
        return numbers

    def complete(self, table: pd.DataFrame, numbers: Matrix) -> pd.DataFrame:
        """Return a copy of `table` with its gaps and censored cells taken from `numbers`."""
        return self.completer(table)(numbers)

    def completer(self, table: pd.DataFrame) -> Callable[[Matrix], pd.DataFrame]:
        """Read `table` once, and return `complete` for it. It must not change meanwhile."""
        places, read, patterns = self._read(table, unseen="gap")
        gaps = {}
        for j in (j for j in places if self.columns[j].fill):
            low, high, is_open = read(j)
            if is_open.any():
                gaps[j] = _compact(low[is_open]), _compact(high[is_open]), is_open

        def complete(numbers: Matrix) -> pd.DataFrame:
            drawn = self._by_column(numbers, len(table))
            settled = patterns.settle(drawn)
            applies = skips.applying(self.columns, settled)
            # Copying only what is not replaced halves the peak of memory.
            result = table.copy(deep=False)
            for place in set(range(table.shape[1])).difference(places[j] for j in gaps):
                result.isetitem(place, table.iloc[:, place].copy())
            for j, (low, high, is_open) in gaps.items():
                column, cells = self.columns[j], table.iloc[:, places[j]]
                rows = is_open & applies.get(j, True)
                fills = settled[j][rows] if j in settled else column.snap(drawn[j][rows], low, high)
                if column.blank is not None and j not in settled:
                    fills = np.where(low == high, low, fills)
                if not np.isfinite(fills).all():
                    raise RuntimeError(f"{column.where}: the draws are not all finite.")
                if len(fills):
                    cells = put(cells, rows, column.write(fills, cells))
                if j in settled and (blank := is_open & ~rows & cells.notna().to_numpy()).any():
                    cells = cells.mask(blank)
                result.isetitem(places[j], cells)
            return result

        return complete

    def build(self, numbers: Matrix) -> pd.DataFrame:
        """Return synthetic rows. Ignored columns, identifiers among them, are left out."""
        drawn = self._by_column(numbers, len(numbers))
        whole_line = np.full(len(numbers), np.inf)
        drawn = {j: self.columns[j].snap(x, -whole_line, whole_line) for j, x in drawn.items()}
        applies = skips.applying(self.columns, drawn)
        built = {}
        for j, x in sorted(drawn.items()):
            column = self.columns[j]
            cells = column.write(x, pd.Series([], dtype=column.dtype)).reset_index(drop=True)
            if isinstance(column.dtype, pd.CategoricalDtype):
                blank = pd.Series(
                    pd.Categorical.from_codes(np.full(len(x), -1), dtype=column.dtype)
                )
                cells = put(blank, np.ones(len(x), bool), cells)
            built[j] = cells.where(applies[j]) if j in applies else cells
        names = [self.columns[j].name for j in built]
        table = pd.DataFrame(built, index=pd.RangeIndex(len(numbers)))
        if len(self.header_names) > 1:
            return table.set_axis(pd.MultiIndex.from_tuples(names, names=self.header_names), axis=1)
        header = pd.Index(names, name=self.header_names[0], tupleize_cols=False)
        return table.set_axis(header, axis=1)

    def describe(self) -> pd.DataFrame:
        """Return a row for each column: its kind, whether that was inferred, and why."""
        rows = [
            (c.kind, c.inferred, c.reason, c.gaps, c.fill, listing(c.levels or ()))
            for c in self.columns
        ]
        index = pd.Index([c.label for c in self.columns], name="column")
        return pd.DataFrame(rows, index, ["kind", "inferred", "reason", "gaps", "filled", "levels"])

    def to_json(self) -> dict[str, Any]:
        """Return plain JSON types, from which `from_json` makes an equal schema."""
        return {key: serial.to_plain(getattr(self, key)) for key in ("columns", "header_names")}

    @classmethod
    def from_json(cls, plain: Mapping[str, Any]) -> "Schema":
        return cls(**{key: serial.from_plain(value) for key, value in plain.items()})

    def _read(
        self, table: pd.DataFrame, unseen: str
    ) -> tuple[dict[int, int], Callable[[int], Cells], skips.Skips]:
        """Return the place in `table` of each column that is not ignored, and a reader of cells.

        Only the columns of skip patterns are held, so that one column at a time takes memory.
        """
        places = self._places(table)
        series = {j: table.iloc[:, place] for j, place in places.items()}
        held = {
            j: self.columns[j].read(series[j], unseen) for j in skips.parents_first(self.columns)
        }

        def read(j: int) -> Cells:
            return held[j] if j in held else self.columns[j].read(series[j], unseen)

        return places, read, skips.Skips(self.columns, held, series)

    def _places(self, table: pd.DataFrame) -> dict[int, int]:
        check_frame(table)
        found = defaultdict(list)
        for place, name in enumerate(table.columns):
            found[name].append(place)
        places = {j: found[c.name].pop(0) for j, c in enumerate(self.columns) if found[c.name]}
        used = [j for j, column in enumerate(self.columns) if column.kind != "ignore"]
        if absent := [repr(self.columns[j].label) for j in used if j not in places]:
            raise TableError(
                f"The rows lack columns that were fitted: {listing(absent)}. "
                "Add them, empty if their values are unknown."
            )
        return {j: places[j] for j in used}

    def _by_column(self, numbers: Matrix, rows: int) -> dict[int, Numbers]:
        numbers = np.asarray(numbers, dtype=float)
        if numbers.shape != (shape := (rows, len(self._modelled))):
            raise ValueError(f"Expected numbers of shape {shape}, not {numbers.shape}.")
        constants = {j: np.zeros(rows) for j, c in enumerate(self.columns) if c.kind == "constant"}
        return constants | dict(zip(self._modelled, numbers.T, strict=True))


def _compact(ends: Numbers) -> Numbers:
    """Most columns' gaps all have the same ends, which then take no memory."""
    return np.broadcast_to(ends[0], len(ends)) if (ends == ends[0]).all() else ends


def name_as_text(name: Hashable) -> str:
    return " ".join(map(str, name)) if isinstance(name, tuple) else str(name)


def _labels(names: Sequence[Hashable]) -> list[str]:
    """Return a different text for each name, keeping those that need no change."""
    texts = list(map(name_as_text, names))
    taken, copies, labels = set(texts), Counter[str](), []
    for text in texts:
        copies[text] += 1
        label = text
        while copies[text] > 1 and label in taken:
            label = f"{label} ({copies[text]})"
        taken.add(label)
        labels.append(label)
    return labels


def _check_header(table: pd.DataFrame, labels: list[str], entries: list[Entry]) -> None:
    """Refuse what pandas makes of a sheet with a title: the real names would be a row of data."""
    nameless = [
        j
        for j, label in enumerate(labels)
        if j and label == f"Unnamed: {j}" and entries[j] == Entry() and table.iloc[:, j].count()
    ]
    if len(nameless) > 1 and 2 * len(nameless) > table.count().astype(bool).sum():
        raise TableError(
            f"Most columns have no name ({listing(repr(labels[j]) for j in nameless)}), as when a "
            "title was read as the header. Read the file with gx.read_table, which finds the "
            "header, or name the columns."
        )


def _named(name: Any, names: list[Hashable], labels: list[str], where: str) -> list[int]:
    """Find a spec's name among the columns. A file can only name the column 0 as "0"."""
    for candidates in (names, labels):
        if found := [j for j, candidate in enumerate(candidates) if candidate == name]:
            return found
    raise SpecError(
        f"{where} names {name!r}, but the table has no such column. {suggest(name, labels)}"
    )


def _serial_numbers(table: pd.DataFrame, columns: list[Column], keep: set[int]) -> list[int]:
    """Return the positions of row ids that have no telling name."""
    measured = [j for j, column in enumerate(columns) if column.kind in ("count", "continuous")]

    def numbers(j: int) -> Numbers:
        return columns[j].read(table.iloc[:, j]).low

    counts = [j for j in measured if columns[j].kind == "count" and j not in keep]
    suspects = [j for j in counts if identifiers.looks_serial(columns[j].label, numbers(j))]
    others = [j for j in measured if j not in suspects]
    return [
        j
        for j in suspects
        if identifiers.named_as_counter(columns[j].label)
        or identifiers.share_a_prefix(numbers(j))
        or not identifiers.predicts_any(numbers(j), map(numbers, others))
    ]
