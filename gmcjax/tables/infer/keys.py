"""A table's columns as the search for entities sees them, and the keys that it may find."""

from collections.abc import Collection, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.schema import Matrix, Schema
from gmcjax.tables.declared import Entry
from gmcjax.tables.infer import identifiers
from gmcjax.tables.infer.entities import Entity, Variable
from gmcjax.tables.infer.kinds import profile_column
from gmcjax.tables.naming import named_as

FEWEST_FOR_TREND = 20  # Values.


def variables_of(
    schema: Schema, modelled: Matrix, table: pd.DataFrame | None, grouped: Collection[int]
) -> list[Variable]:
    """Return every column, from the `modelled` numbers and the `table` that has the others."""
    numbers, variables = dict(zip(schema.positions, modelled.T, strict=True)), []
    for j, column in enumerate(schema.columns):
        if j in numbers:
            codes, ordered = pd.factorize(numbers[j], sort=True)[0], column.kind != "nominal"
            serial = ordered and _looks_like_labels(column, numbers, j)
            variables.append(Variable(codes, ordered, serial, grouping=j in grouped))
        elif column.kind == "ignore" and table is not None:
            codes = text_codes(table.iloc[:, j])
            variables.append(Variable(codes, ordered=False, identifier=column.inferred))
        else:
            variables.append(Variable(np.full(len(modelled), -1), ordered=False))
    return variables


def key_codes(
    schema: Schema, j: int, fitted: pd.DataFrame | None, table: pd.DataFrame
) -> np.ndarray:
    """Number a table's keys as the fitted ones are, and new ones after those. A gap is -1."""
    if fitted is not None and table is fitted:
        return text_codes(table.iloc[:, j])
    if (name := schema.columns[j].name) not in table:
        return np.full(len(table), -1)
    cells = table.loc[:, table.columns.isin([name])].iloc[:, 0]
    known = cells[:0] if fitted is None else fitted.iloc[:, j]
    return text_codes(pd.concat([known.astype(object), cells.astype(object)]))[len(known) :]


def time_column(schema: Schema, entity: Entity) -> int | None:
    """Return the entity's index, or else a date or a time by name that varies within it."""
    if entity.time is not None:
        return entity.time
    varying = (j for j in schema.positions if j not in (*entity.traits, *entity.fixed))
    columns = ((j, schema.columns[j]) for j in varying if schema.columns[j].kind != "nominal")
    return next((j for j, c in columns if c.kind == "datetime" or named_as(c.label, "time")), None)


def as_measurement(column: Column) -> tuple[Column, np.ndarray]:
    """Return a scale of a few numbers as a continuous column, and the number of each level."""
    cells = pd.Series(list(column.levels or ())).astype(column.dtype)
    entry = Entry("continuous", fill=column.fill)
    measured = profile_column(column.name, column.label, cells, entry).column
    measured = replace(measured, inferred=True, reason="numbers", gaps=column.gaps)
    return replace(measured, rules=column.rules), measured.read(cells).low


def first_new_label(real: pd.Series | pd.Index) -> int | None:
    """Return a number with a digit more than any real label, or None if those are text."""
    numbers = pd.to_numeric(pd.Series(real).dropna().astype(object), errors="coerce").astype(float)
    digits = len(f"{numbers.abs().max():.0f}")
    return 10**digits + 1 if numbers.notna().all() and digits < 15 else None


def text_codes(cells: pd.Series) -> np.ndarray:
    try:
        return pd.factorize(cells)[0]
    except (TypeError, NotImplementedError):  # Lists and the like name nothing.
        return np.full(len(cells), -1)


def _looks_like_labels(column: Column, numbers: Mapping[int, np.ndarray], j: int) -> bool:
    """Tell whole numbers that, taken once each, are serial numbers with no bearing on the rest."""
    if column.kind not in ("count", "ordinal") or column.notation is None:
        return False
    values, rows = np.unique(numbers[j], return_index=True)
    values, rows = values[known := np.isfinite(values)], rows[known]
    if column.levels is not None:
        values = column.notation.read_values(list(column.to_values(values)))[:, 0]
    others = (own[rows] for i, own in numbers.items() if i != j and _is_fine(own[rows]))
    return identifiers.could_be_keys(column.label, values) and not (
        len(values) > FEWEST_FOR_TREND and identifiers.predicts_any(values, others)
    )


def _is_fine(numbers: np.ndarray) -> bool:
    """Keys are often handed out arm by arm, so a trend with a few levels says nothing."""
    return len(np.unique(numbers)) > identifiers.FEW
