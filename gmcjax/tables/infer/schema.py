"""Infer the schema of a whole table: each column's kind, its skip patterns and its doubts."""

import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import pandas as pd

from gmcjax.arguments import listing, suggest
from gmcjax.errors import GmcjaxWarning, SpecError, TableError
from gmcjax.tables import naming
from gmcjax.tables.codec import skips
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.numeric import check_frame
from gmcjax.tables.codec.schema import Schema, name_as_text
from gmcjax.tables.declared import Entry, LearnedSpec
from gmcjax.tables.infer import ambiguities, identifiers
from gmcjax.tables.infer.cautions import cautions
from gmcjax.tables.infer.kinds import ignored, infer_column
from gmcjax.tables.notation import Numbers


def infer_schema(table: pd.DataFrame, spec: LearnedSpec | None = None) -> Schema:
    """Take what the spec states and infer the rest. Stops or warns where a guess misleads."""
    check_frame(table)
    if 0 in table.shape:
        rows, width = table.shape
        raise TableError(f"The table has {rows} rows and {width} columns: nothing to learn from.")
    spec = spec or LearnedSpec()
    names = table.columns.tolist()
    labels = _labels(names)
    entries = [Entry()] * len(names)
    for name, entry in spec.columns.items():
        for j in _named(name, names, labels, "The spec"):
            entries[j] = entry
    if spec.vars is not None:
        chosen = {j for name in spec.vars for j in _named(name, names, labels, "copula: 'vars'")}
        entries = [e if j in chosen else Entry("ignore") for j, e in enumerate(entries)]

    _check_header(table, labels, entries)
    columns, problems = [], []
    for j, entry in enumerate(entries):
        try:
            columns.append(infer_column(names[j], labels[j], table.iloc[:, j], entry))
        except TableError as error:
            problems.append(str(error))
            columns.append(Column(names[j], labels[j], "ignore", False, ""))
        problems += ambiguities.about_cells(columns[j], table.iloc[:, j], entry)
        if not entry.applies:
            problems += ambiguities.about_blanks(columns[j], entry, table.iloc[:, j])
    ambiguities.refuse(problems)
    for j, entry in enumerate(entries):
        where = f"{columns[j].where}: 'applies'"
        parents = {_named(p, names, labels, where)[0]: c for p, c in entry.applies.items()}
        if parents and columns[j].kind != "ignore":
            rules = [skips.make_rule(columns[j], columns[p], p, c) for p, c in parents.items()]
            columns[j] = replace(columns[j], rules=tuple(rules))
    spoken_for = {j for j, e in enumerate(entries) if e != Entry()}
    for j in _serial_numbers(table, columns, spoken_for.union(skips.parents_first(columns))):
        columns[j] = ignored(columns[j], "row or serial numbers")
    schema = Schema(tuple(columns), tuple(table.columns.names))
    if asked := [j for j, c in enumerate(columns) if c.rules and c.kind == "constant"]:
        skipped = schema.read(table, "gap")[2].never_applies()
        for j in asked:
            problems += ambiguities.about_blanks(columns[j], entries[j], table.iloc[~skipped[j], j])
        ambiguities.refuse(problems)
    for caution in cautions(columns, table):
        warnings.warn(caution, GmcjaxWarning, stacklevel=2)
    return schema


def check_new_rows(
    schema: Schema, table: pd.DataFrame, spans: Mapping[int, tuple[float, float]]
) -> None:
    """Refuse new rows with codes for no answer, given the ordered columns' fitted spans."""
    places, problems = schema.places(table), list[str]()
    for k, span in spans.items():
        column, cells = schema.modelled[k], table.iloc[:, places[schema.positions[k]]]
        problems += ambiguities.about_new_cells(column, cells, span)
    ambiguities.refuse(problems)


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
        if naming.named_as_counter(columns[j].label)
        or identifiers.share_a_prefix(numbers(j))
        or not identifiers.predicts_any(numbers(j), map(numbers, others))
    ]
