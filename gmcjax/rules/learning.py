"""Give a table's schema its rules: those that are stated, and those that its rows show."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd

from gmcjax.arguments import suggest
from gmcjax.errors import SpecError
from gmcjax.rules.keeping import Rulebook, RuleSet, rules_of, variables_of, with_rules
from gmcjax.rules.kinds import Cells, Pairs, Relation, Rule
from gmcjax.rules.relations import plainly_broken, slack_of
from gmcjax.rules.search.evidence import NEEDED
from gmcjax.rules.search.grids import find_grids
from gmcjax.rules.search.identities import find_identities
from gmcjax.rules.search.levels import find_bands, find_pairs
from gmcjax.rules.search.orders import find_orders
from gmcjax.rules.stated import can_be_ruled, refuse_broken, stated_rules
from gmcjax.rules.variables import Values, Variable
from gmcjax.tables.codec.schema import Encoded, Schema
from gmcjax.tables.declared import LearnedSpec
from gmcjax.tables.infer import keys
from gmcjax.tables.infer.entities import Entity, find_entities

SEARCHED_ROWS = 3000  # A rule found in these is then checked in all.
MOST_FOUND, MOST_SLACKS = 100, 10


def rule_options(options: Mapping[str, object]) -> tuple[list[str], list[str] | bool]:
    """Return the rules that the options state, and the found ones that they drop (True: all)."""

    def texts(key: str, flag: bool, example: str) -> list[str]:
        given = options.get(key)
        listed = [] if given is None or isinstance(given, bool) else given
        listed = [listed] if isinstance(listed, str) else listed
        if not isinstance(listed, list | tuple) or not all(isinstance(x, str) for x in listed):
            raise SpecError(f"{key} must be {flag} or a list such as [{example!r}], not {given!r}.")
        return list(listed)

    stated, dropped = texts("rules", False, "end >= start"), texts("drop_rules", True, "b >= a")
    return stated, options.get("rules") is False or options.get("drop_rules") is True or dropped


def learn_rules(
    schema: Schema,
    table: pd.DataFrame,
    spec: LearnedSpec,
    stated: Sequence[str] = (),
    dropped: Sequence[str] | bool = (),
) -> Schema:
    """Return the schema with its rules. Those found that are `dropped`, or all, are left out."""
    labels = {c.name: c.label for c in schema.columns}
    derived = {labels.get(k, str(k)): e.derived for k, e in spec.columns.items() if e.derived}
    if dropped is True and not stated and not derived:
        return schema
    variables = variables_of(schema)
    usable = {k: v for k, v in variables.items() if can_be_ruled(v) and k and "`" not in k}
    cells = _TableCells(schema, table, usable)
    rules: list[Rule] = [*stated_rules(stated, derived, schema, cells, variables)]
    if rules:
        refuse_broken(Rulebook(with_rules(schema, rules)), *cells.encoded[:2], table.index)
    if dropped is not True:
        rules = _Search(cells, rules, list(dropped or ())).run()
    columns, variables = list(schema.columns), variables_of(schema, rules)
    orders = [r for r in rules if isinstance(r, Relation) and r.kind == "order"]
    for order in orders:
        room = len(columns) < len(schema.columns) + MOST_SLACKS
        if room and (slack := slack_of(order, cells, variables, schema.positions)):
            columns.append(slack[0])
            variables[slack[0].label] = Variable(slack[0], -1)
            rules.append(slack[1])
    return with_rules(replace(schema, columns=tuple(columns)), rules)


def describe_rules(schema: Schema) -> pd.DataFrame:
    rules = [rule for rule in rules_of(schema) if not getattr(rule, "hidden", False)]
    rows = [
        (r.text, r.kind, r.stated, r.rows, np.nan if r.stated else np.exp(r.log_chance))
        for r in rules
    ]
    table = pd.DataFrame(rows, columns=["rule", "kind", "stated", "rows", "chance"])
    return table.astype({"stated": bool, "rows": int, "chance": float})


class _TableCells(Mapping[str, Values]):
    """A table's columns, each read when it is first needed. A sample rules out most candidates."""

    def __init__(
        self, schema: Schema, table: pd.DataFrame, variables: Mapping[str, Variable]
    ) -> None:
        self.schema, self.table, self.variables = schema, table, variables
        self._read, self._held = schema.read(table, "refuse")[1], dict[str, Values]()

    def __getitem__(self, label: str) -> Values:
        if label not in self._held:
            own = self.variables[label]
            self._held[label] = own.to_values(self._read(self.schema.positions[own.place]).exact)
        return self._held[label]

    def __contains__(self, label: object) -> bool:
        return label in self.variables

    def __iter__(self) -> Iterator[str]:
        return iter(self.variables)

    def __len__(self) -> int:
        return len(self.variables)

    @cached_property
    def encoded(self) -> Encoded:
        return self.schema.encode(self.table)

    def sample(self) -> Cells:
        rows = np.random.default_rng(0).permutation(len(self.table))[:SEARCHED_ROWS]
        return dict(_TableCells(self.schema, self.table.iloc[rows], self.variables))


class _Search:
    """Adopts the candidates that have the evidence, add something, and fit every row."""

    def __init__(self, cells: _TableCells, stated: list[Rule], dropped: list[str]) -> None:
        self.schema, self.cells, self.dropped = cells.schema, cells, dropped
        self.rules, self.seen, self.variables = list(stated), list[str](), variables_of(self.schema)

    @cached_property
    def entities(self) -> list[Entity]:
        low, high, _ = self.cells.encoded
        exact = np.where(low == high, low, np.nan)
        return find_entities(keys.variables_of(self.schema, exact, self.cells.table, ()))

    def run(self) -> list[Rule]:
        cells, sample = self.cells, self.cells.sample()
        self._adopt(find_grids(sample, cells, self.variables))
        variables = variables_of(self.schema, self.rules)
        solved = {r.columns[-1] for r in self.rules if getattr(r, "solves", ())}
        self._adopt(find_bands(sample, cells, variables))
        self._adopt(find_identities(sample, cells, variables, solved))
        self._adopt(find_pairs(sample, cells, variables))
        self._adopt(find_orders(sample, cells, variables))
        for text in self.dropped:
            if text not in self.seen:
                raise SpecError(
                    f"drop_rules names {text!r}, which was not found. {suggest(text, self.seen)} "
                    "Copy the rule from fit.rules."
                )
        return self.rules

    def _adopt(self, candidates: Iterator[Rule]) -> None:
        for rule in candidates:
            if rule.log_chance > -NEEDED or len(self.rules) >= MOST_FOUND or self._follows(rule):
                continue
            if len({self.variables[label].zone for label in rule.columns} - {None}) > 1:
                continue
            rule = self._among_entities(rule)
            if rule.log_chance <= -NEEDED and self._fits(rule):
                self.seen.append(rule.text)
                if rule.text not in self.dropped:
                    self.rules.append(rule)

    def _follows(self, rule: Rule) -> bool:
        """Tell whether a rule adds nothing to one on the same columns, or to a chain of orders."""
        if rule.kind == "steps":
            return False
        for other in (other for other in self.rules if {*rule.columns} <= {*other.columns}):
            if not isinstance(other, Relation) or other.is_equation:
                return True
            same = rule.kind == "order" and len(other.columns) == 2 and other.linear
            if same and same[rule.columns[0]] < 0 < same[rule.columns[1]]:
                return True
        links = [r.columns for r in self.rules if r.kind == rule.kind and not r.stated]
        reached = {rule.columns[0]}
        for _ in links if rule.kind in ("order", "look-up") else ():
            reached |= {second for first, second in links if first in reached}
        return rule.columns[-1] in reached

    def _among_entities(self, rule: Rule) -> Rule:
        """An entity's rows repeat one piece of evidence, and a rule must not tell of one entity."""
        labels = [column.label for column in self.schema.columns]
        own = {labels.index(label) for label in rule.columns}
        for entity in self.entities if rule.kind != "steps" else ():
            fixed = own & {*entity.fixed, *entity.key}
            if not isinstance(rule, Relation) and (named := own & {*entity.personal, *entity.key}):
                # A look-up quotes no label, and a shared fit drops it with its nominal columns.
                labelled = all(self.schema.columns[j].kind == "nominal" for j in named)
                return rule if labelled and rule.kind == "look-up" else replace(rule, log_chance=0)
            if fixed == own or (fixed and isinstance(rule, Pairs)):
                return replace(rule, log_chance=rule.log_chance / entity.size)
        return rule

    def _fits(self, rule: Rule) -> bool:
        """Tell whether rows with gaps can keep it too: their parts may already pass their total."""
        near = [other for other in self.rules if {*other.columns} & {*rule.columns}]
        own = RuleSet([*near, rule], variables_of(self.schema, self.rules))
        low, high, _ = self.cells.encoded
        rows = np.flatnonzero((low[:, own.places] < high[:, own.places]).any(1))
        rows = rows[:: -(-len(rows) // (10 * SEARCHED_ROWS)) or 1]
        box = own.box(low[rows], high[rows])
        return not plainly_broken(rule, box.exact(), own.variables).any()
