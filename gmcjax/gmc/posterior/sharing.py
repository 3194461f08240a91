"""What of a fit may leave its table behind: in synthetic rows, a saved file or a report."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from gmcjax.errors import GmcjaxError
from gmcjax.gmc.model.encoding import Choice, Encoding, Matrix
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.posterior.anonymous import (
    EntityCount,
    anonymous_posterior,
    smoothed,
)
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.panels import Panel, within_covariance
from gmcjax.gmc.run.preparing import scale_of
from gmcjax.gmc.run.structure import with_keys
from gmcjax.inference.results import Draws
from gmcjax.rules.keeping import rules_of, with_rules
from gmcjax.rules.kinds import Relation
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.given import LABELS_REASON, Table
from gmcjax.tables.codec.schema import Schema
from gmcjax.tables.infer.entities import SMALL_GROUP, TYPOS, Entity, Variable, find_entities
from gmcjax.tables.infer.keys import as_measurement, first_new_label, variables_of
from gmcjax.tables.infer.kinds import ignored

SIMULATED_SLACK = 0.5  # A fit keeps a column fixed within groups only roughly.
MOST_SIMULATED = 100_000  # Rows.


class Sharing(NamedTuple):
    """What a shareable fit still knows of its entities: their columns' names, and how to label."""

    entities: Sequence[str] = ()
    column: int | None = None  # The one, in the schema, that gets new labels.
    first: int | None = None  # Labels are numbers from this one on, or else text.


class EntityStructure(NamedTuple):
    """The entities of a table, whose columns count as in its schema."""

    numbers: Matrix  # The table's modelled cells and the codes of its keys, NaN where unknown.
    entities: list[Entity]
    private: list[bool]  # For each grouping: whether its effects are those of single entities.
    first_label: int | None = None

    @classmethod
    def of_table(
        cls, schema: Schema, encoding: Encoding, table: Table, stated: Sequence[str] | None
    ) -> "EntityStructure":
        numbers, labels = schema.numbers(table), [column.label for column in schema.columns]
        variables = variables_of(schema, numbers, table, encoding.positions(schema.positions))
        keys = None if stated is None else [labels.index(name) for name in stated]
        numbers = with_keys(encoding, schema, table, table, numbers, numbers)[0]
        found = cls._of(schema, encoding, numbers, variables, keys, TYPOS)
        if not found.entities:
            return found
        return found._replace(first_label=first_new_label(table.iloc[:, found.entities[0].key[0]]))

    @classmethod
    def of_posterior(cls, schema: Schema, posterior: Posterior, rows: int) -> "EntityStructure":
        """A file of format 1 may hold its entities' effects, and no rows: simulate them."""
        encoding, grouped = posterior.encoding, posterior.encoding.positions(schema.positions)
        table = schema.build(posterior.sample(min(rows, MOST_SIMULATED), draws=1, seed=0))
        numbers = schema.numbers(table)
        variables = variables_of(schema, numbers, None, grouped)
        counts = [
            np.diff(margin.observed(np.unique(margin.values)), prepend=0)
            * (rows - schema.modelled[k].gaps)
            for k, margin in encoding.margins.items()
        ]
        for j, grouping in zip(grouped, encoding.groupings, strict=True):
            # Each visit of a panel has a row of nearly every entity, and never two.
            shares = [x.round() / len(grouping.values) for x in counts]
            indexed = any(x.max() <= 1 and (x[0] == 1 or np.median(x) >= 0.75) for x in shares)
            variables[j] = variables[j]._replace(indexed=indexed)
        found = cls._of(schema, encoding, numbers, variables, None, SIMULATED_SLACK)
        if not found.entities:
            return found
        key = schema.columns[found.entities[0].key[0]].name
        return found._replace(first_label=first_new_label(table[key]))

    @classmethod
    def _of(
        cls,
        schema: Schema,
        encoding: Encoding,
        numbers: Matrix,
        variables: Sequence[Variable],
        keys: Sequence[int] | None,
        slack: float,
    ) -> "EntityStructure":
        entities = find_entities(variables, keys, slack)
        personal = {j for entity in entities for j in (*entity.personal, *entity.traits)}

        def is_private(j: int) -> bool:
            # A number that only a few rows share is no category, whatever else it may be.
            rare = variables[j].ordered and variables[j].levels * SMALL_GROUP > len(numbers)
            return j in personal or j in encoding.keys or (rare and keys is None)

        return cls(numbers, entities, list(map(is_private, encoding.positions(schema.positions))))

    def names(self, schema: Schema) -> list[str]:
        return [schema.columns[j].label for entity in self.entities for j in entity.key]


def anonymise(
    schema: Schema,
    posterior: Posterior,
    structure: EntityStructure,
    occupancy: Int[np.ndarray, "chain draw comp"],
) -> tuple[Schema, Posterior, Sharing]:
    """Return the schema and the posterior with nothing left in them that points to an entity."""
    entities, encoding = structure.entities, posterior.encoding
    modelled, columns = schema.positions, list(schema.columns)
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
    grouped, numbers = encoding.positions(schema.positions), structure.numbers
    if not np.isin(encoding.owner, list(kept)).any():
        raise GmcjaxError(
            f"Only the labels of {structure.names(schema)[0]!r} were modelled, and they cannot be "
            "shared. If they are categories and no entities, fit with entities=[]."
        )
    numbers_of = [
        EntityCount(own.number, grouped.index(own.key[0]) if own.key[0] in grouped else None)
        for own in entities
    ]
    # A rule on a column that is gone, or that has lost its levels, goes too.
    changed = {new.label for new, old in zip(columns, schema.columns, strict=True) if new != old}
    pointing = {columns[j].label for j in personal}
    rules = (rule for rule in rules_of(schema) if changed.isdisjoint(rule.columns))
    rules = (r for r in rules if isinstance(r, Relation) or pointing.isdisjoint(r.columns))
    shared = with_rules(replace(schema, columns=tuple(columns)), rules)
    group = np.array([own.find(numbers, numbers) for own in encoding.groupings])
    posterior = anonymous_posterior(
        posterior, kept, structure.private, numbers_of, group, occupancy
    )
    # Later rows still get one value for each entity, going by their own keys.
    columns_before, after = [*modelled, *encoding.keys], shared.positions
    keys = tuple(columns_before[k] for k in encoding.fixed if columns_before[k] not in after)
    places = {j: place for place, j in enumerate([*after, *keys])}
    ties = {
        places[columns_before[key]]: [places[modelled[k]] for k in own if k in kept]
        for key, own in encoding.fixed.items()
    }
    posterior = replace(posterior, encoding=replace(posterior.encoding, keys=keys, fixed=ties))
    sharing, key = Sharing(structure.names(schema)), entities[0].key[0] if entities else -1
    if key in hidden and (key in modelled or schema.columns[key].inferred):
        finest = entities[0]
        fixed = [k for k, j in enumerate(shared.positions) if j in (*finest.fixed, *finest.once)]
        rows, pairs = np.unique(finest.pairs, return_inverse=True)
        numbers = numbers[rows][:, list(kept)]
        for place, k in enumerate(kept):  # Levels that became a measurement need their numbers.
            if shared.modelled[place].kind != schema.modelled[k].kind:
                known = np.isfinite(numbers[:, place])
                levels = as_measurement(schema.modelled[k])[1]
                numbers[known, place] = levels[numbers[known, place].astype(int)]
        low, high = (np.where(np.isnan(numbers), end, numbers) for end in (-np.inf, np.inf))
        cells, owner = posterior.encoding.cells(low, high), posterior.encoding.owner
        within = within_covariance(cells, pairs.reshape(2, -1), np.isin(owner, fixed))
        panel = Panel(round(finest.size), fixed, within)
        if finest.time in shared.positions:
            time = shared.positions.index(finest.time)
            values, often = np.unique(
                numbers[np.isfinite(numbers[:, time]), time], return_counts=True
            )
            if panel.size <= len(values) and finest.time not in personal:
                panel = panel._replace(time=time, visits=np.array([values, often]))
        posterior = replace(posterior, panel=panel)
        sharing = sharing._replace(column=key, first=structure.first_label)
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
                if text.startswith((f"{label} = ", f"{label} <= ")) or f" ~ {label} = " in text:
                    names[i] = f"{label} #{i + 1}"
                elif text == label and name == "imputed_mean":
                    values[name][..., i] -= array[..., i].mean()
    return Draws(values, draws.dims, coords)


def _as_measurement(column: Column, margin: Margin) -> tuple[Column, Margin]:
    """The few values of a few entities pass for the levels of a scale. Undo that."""
    if column.levels is None or column.notation is None or not column.inferred:
        return column, margin
    column, numbers = as_measurement(column)
    scale = scale_of(column)
    assert scale is not None
    return column, Margin(margin.scores, numbers[margin.values.astype(int)], (True, True), scale)
