"""Infer the schema of a whole table: each column's kind, its skip patterns and its doubts."""

import warnings
from collections import Counter
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace

import pandas as pd

from gmcjax.arguments import listing, suggest
from gmcjax.errors import GmcjaxWarning, SpecError, TableError
from gmcjax.tables import naming
from gmcjax.tables.codec import skips
from gmcjax.tables.codec.numeric import check_frame
from gmcjax.tables.codec.schema import Schema, name_as_text
from gmcjax.tables.declared import Entry, LearnedSpec
from gmcjax.tables.infer import ambiguities, identifiers
from gmcjax.tables.infer.cautions import cautions
from gmcjax.tables.infer.kinds import Profile, ignored, profile_column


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
    profiles, problems = [], []
    for j, entry in enumerate(entries):
        try:
            profiles.append(profile_column(names[j], labels[j], table.iloc[:, j], entry))
        except TableError as error:
            problems.append(str(error))
            continue
        problems += ambiguities.about_cells(profiles[-1], table.iloc[:, j], entry)
        if not entry.applies:
            problems += ambiguities.about_blanks(profiles[-1], entry, slice(None))
    ambiguities.refuse(problems)
    columns = [profile.column for profile in profiles]
    for j, entry in enumerate(entries):
        where = f"{columns[j].where}: 'applies'"
        parents = {_named(p, names, labels, where)[0]: c for p, c in entry.applies.items()}
        if parents and columns[j].kind != "ignore":
            rules = [skips.make_rule(columns[j], columns[p], p, c) for p, c in parents.items()]
            columns[j] = replace(columns[j], rules=tuple(rules))
    spoken_for = {j for j, e in enumerate(entries) if e != Entry()}
    for j in _serial_numbers(profiles, spoken_for.union(skips.parents_first(columns))):
        columns[j] = ignored(columns[j], "row or serial numbers")
    profiles = [p._replace(column=c) for p, c in zip(profiles, columns, strict=True)]
    schema = Schema(tuple(columns), tuple(table.columns.names))
    if asked := [j for j, c in enumerate(columns) if c.rules and c.kind == "constant"]:
        skipped = schema.read(table, "gap")[2].never_applies()
        for j in asked:
            problems += ambiguities.about_blanks(profiles[j], entries[j], ~skipped[j])
        ambiguities.refuse(problems)
    for caution in cautions(profiles, table.index):
        warnings.warn(caution, GmcjaxWarning, stacklevel=2)
    return schema


def check_new_rows(
    schema: Schema, table: pd.DataFrame, spans: Mapping[int, tuple[float, float]]
) -> None:
    """Refuse new rows with codes for no answer, given the ordered columns' fitted spans."""
    places, problems = schema.places(table), list[str]()
    for k, span in spans.items():
        if schema.modelled[k].slack:
            continue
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


def _named(name: Hashable, names: list[Hashable], labels: list[str], where: str) -> list[int]:
    """Find a spec's name among the columns. A file can only name the column 0 as "0"."""
    for candidates in (names, labels):
        if found := [j for j, candidate in enumerate(candidates) if candidate == name]:
            return found
    raise SpecError(
        f"{where} names {name!r}, but the table has no such column. {suggest(name, labels)}"
    )


def _serial_numbers(profiles: Sequence[Profile], keep: set[int]) -> list[int]:
    """Return the positions of row ids that have no telling name."""
    measured = {j: p for j, p in enumerate(profiles) if p.column.kind in ("count", "continuous")}
    counts = {j: p for j, p in measured.items() if p.column.kind == "count" and j not in keep}
    suspects = {
        j: p for j, p in counts.items() if identifiers.looks_serial(p.column.label, p.numbers)
    }
    others = [p.numbers for j, p in measured.items() if j not in suspects]
    return [
        j
        for j, p in suspects.items()
        if naming.named_as(p.column.label, "counter")
        or identifiers.share_a_prefix(p.numbers)
        or not identifiers.predicts_any(p.numbers, others)
    ]
