"""What of a fit may leave its table behind: in synthetic rows, a saved file or a report."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmcjax.errors import GmcjaxError
from gmcjax.gmc.model.encoding import Choice, Encoding
from gmcjax.gmc.model.grouping_selection import codes_of
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.posterior.anonymous import (
    FEWEST_IN_COMPONENT,
    EntityCount,
    anonymous_posterior,
    smoothed,
)
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.entities import SMALL_GROUP, TYPOS, Entity, Variable, find_entities
from gmcjax.gmc.posterior.panels import Panel, within_covariance
from gmcjax.gmc.preparing import scale_of
from gmcjax.inference.results import Draws
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.schema import Schema
from gmcjax.tables.declared import Entry
from gmcjax.tables.infer import identifiers
from gmcjax.tables.infer.kinds import ignored, infer_column

SIMULATED_SLACK = 0.5  # A fit keeps a column fixed within groups only roughly.
LABELS_REASON = "its values point to single entities"


class Sharing(NamedTuple):
    """What a shareable fit still knows of its entities: their columns' names, and how to label."""

    entities: Sequence[str] = ()
    column: int | None = None  # The one, in the schema, that gets new labels.
    first: int | None = None  # Labels are numbers from this one on, or else text.

    def labelled(self, schema: Schema, table: pd.DataFrame, size: int) -> pd.DataFrame:
        """Give each run of `size` rows, counted by the index, a new entity's label."""
        if self.column is not None:
            number = table.index.to_numpy() // size
            labels = (
                number + self.first if self.first else "new-" + pd.Index(number + 1).astype(str)
            )
            place = sum(column.kind != "ignore" for column in schema.columns[: self.column])
            table.insert(place, schema.columns[self.column].name, labels, allow_duplicates=True)
        return table


class EntityStructure(NamedTuple):
    """The entities of a table, whose columns count as in its schema."""

    table: pd.DataFrame
    entities: list[Entity]
    private: list[bool]  # For each grouping: whether its effects are those of single entities.

    @classmethod
    def of(
        cls,
        schema: Schema,
        encoding: Encoding,
        table: pd.DataFrame,
        stated: Sequence[str] | None,
        simulated: bool = False,
    ) -> "EntityStructure":
        """A `simulated` table has only the modelled columns, and stands in for one that is lost."""
        labels, modelled = [c.label for c in schema.columns], _modelled(schema)
        grouped = [modelled[own.column] for own in encoding.groupings]
        numbers = dict(zip(modelled, schema.numbers(table).T, strict=True))
        variables = []
        for j, column in enumerate(schema.columns):
            if j in numbers:
                ordered = column.kind != "nominal"
                serial = ordered and _looks_like_labels(column, numbers, j)
                own = Variable(
                    codes_of(numbers[j], numbers[j]), ordered, serial, False, j in grouped
                )
            elif column.kind == "ignore" and not simulated:
                own = Variable(_text_codes(table.iloc[:, j]), False, False, column.inferred)
            else:
                own = Variable(np.full(len(table), -1), False)
            variables.append(own)
        if simulated:
            # A panel's first visit has exactly one row of each entity, as the margins still show.
            firsts = {
                round(
                    float(margin.observed(margin.values[:1])[0])
                    * (len(table) - schema.modelled[k].gaps)
                )
                for k, margin in encoding.margins.items()
            }
            for j, (_, values) in zip(grouped, encoding.groupings, strict=True):
                variables[j] = variables[j]._replace(indexed=len(values) in firsts)
        keys = None if stated is None else [labels.index(name) for name in stated]
        entities = find_entities(variables, keys, SIMULATED_SLACK if simulated else TYPOS)
        own_values = {j for entity in entities for j in (*entity.personal, *entity.traits)}
        # A number that only a few rows share is no category, whatever else it may be.
        rare = (
            variables[j].ordered and variables[j].levels * SMALL_GROUP > len(table) for j in grouped
        )
        private = [
            j in own_values or (few and stated is None)
            for j, few in zip(grouped, rare, strict=True)
        ]
        return cls(table, entities, private)

    def names(self, schema: Schema) -> list[str]:
        return [schema.columns[j].label for own in self.entities for j in own.key]


def anonymise(
    schema: Schema, posterior: Posterior, structure: EntityStructure
) -> tuple[Schema, Posterior, Sharing]:
    """Return the schema and the posterior with nothing left in them that points to an entity."""
    entities, encoding = structure.entities, posterior.encoding
    modelled, columns = _modelled(schema), list(schema.columns)
    personal = {j for own in entities for j in own.personal}
    hidden = {j for j in personal if columns[j].kind == "nominal"}
    hidden |= {own.key[0] for own in entities if own.labelled}
    hidden -= {rule.parent for column in columns for rule in column.rules}
    kept: dict[int, Margin | Choice] = {}
    for k, (j, margin) in enumerate(zip(modelled, encoding.columns, strict=True)):
        if j in hidden:
            columns[j] = ignored(columns[j], LABELS_REASON)
            continue
        counts = [own.number for own in entities if j in own.traits or j in own.key]
        if isinstance(margin, Margin) and counts:
            if j in personal:
                columns[j], margin = _as_measurement(columns[j], margin)
            margin = margin if margin.scale.levels else smoothed(margin, min(counts))
        kept[k] = margin
    grouped = [modelled[own.column] for own in encoding.groupings]
    if not np.isin(encoding.owner, list(kept)).any():
        raise GmcjaxError(
            f"Only the labels of {structure.names(schema)[0]!r} were modelled, and they cannot be "
            "shared. If they are categories and no entities, fit with entities=[]."
        )
    numbers_of = [
        EntityCount(own.number, grouped.index(own.key[0]) if own.key[0] in grouped else None)
        for own in entities
    ]
    shared = replace(schema, columns=tuple(columns))
    numbers = schema.numbers(structure.table)
    group = np.array([own.find(numbers, numbers) for own in encoding.groupings])
    posterior = anonymous_posterior(posterior, kept, structure.private, numbers_of, group)
    sharing, key = Sharing(structure.names(schema)), entities[0].key[0] if entities else -1
    if key in hidden and (key in modelled or schema.columns[key].inferred):
        finest = entities[0]
        fixed = [k for k, j in enumerate(_modelled(shared)) if j in finest.fixed]
        rows, pairs = np.unique(finest.pairs, return_inverse=True)
        numbers = shared.numbers(structure.table.iloc[rows])
        low, high = (np.where(np.isnan(numbers), end, numbers) for end in (-np.inf, np.inf))
        cells, owner = posterior.encoding.cells(low, high), posterior.encoding.owner
        within = within_covariance(cells, pairs.reshape(2, -1), np.isin(owner, fixed))
        real = structure.table.loc[
            :, structure.table.columns.isin([schema.columns[key].name])
        ].iloc[:, 0]
        posterior = replace(posterior, panel=Panel(round(finest.size), fixed, within))
        sharing = sharing._replace(column=key, first=_first_label(real))
    return shared, posterior, sharing


def without_values(draws: Draws, structure: EntityStructure, schema: Schema) -> Draws:
    """Return traced quantities that neither name nor equal a value of a single entity.

    Such a quantity gets a number for a name and is centred, which leaves its diagnostics alone.
    """
    labels = [schema.columns[j].label for own in structure.entities for j in own.personal]
    values, coords = dict(draws.values), dict(draws.coords)
    for name, array in draws.values.items():
        axis = draws.dims[name][0]
        names, values[name] = list(coords[axis]), array.copy()
        coords[axis] = names
        for i, text in enumerate(draws.coords[axis]):
            for label in labels:
                if text.startswith((f"{label} = ", f"{label} <= ")):
                    names[i] = f"{label} #{i + 1}"
                elif text == label and name == "imputed_mean":
                    values[name][..., i] -= array[..., i].mean()
    return Draws(values, draws.dims, coords)


def _modelled(schema: Schema) -> list[int]:
    return [j for j, c in enumerate(schema.columns) if c.kind not in ("ignore", "constant")]


def _text_codes(cells: pd.Series) -> np.ndarray:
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
        len(values) > 2 * FEWEST_IN_COMPONENT and identifiers.predicts_any(values, others)
    )


def _is_fine(numbers: np.ndarray) -> bool:
    """Keys are often handed out arm by arm, so a trend with a few levels says nothing."""
    return len(np.unique(numbers)) > identifiers.FEW


def _as_measurement(column: Column, margin: Margin) -> tuple[Column, Margin]:
    """The few values of a few entities pass for the levels of a scale. Undo that."""
    if column.levels is None or column.notation is None or not column.inferred:
        return column, margin
    cells = pd.Series(list(column.levels)).astype(column.dtype)
    measured = infer_column(column.name, column.label, cells, Entry("continuous", fill=column.fill))
    scale, values = scale_of(measured), measured.read(cells).low[margin.values.astype(int)]
    assert scale is not None
    measured = replace(measured, inferred=True, reason="numbers", gaps=column.gaps)
    return replace(measured, rules=column.rules), Margin(margin.scores, values, (True, True), scale)


def _first_label(real: pd.Series) -> int | None:
    """New numbers are a digit longer than any real one."""
    numbers = pd.to_numeric(real.dropna().astype(object), errors="coerce").astype(float)
    digits = len(f"{numbers.abs().max():.0f}")
    return 10**digits + 1 if numbers.notna().all() and digits < 15 else None
