"""Make rows keep their rules: deduce what the known cells settle, and draw the rest in turn.

The model holds every column, so each informs the others. Of the columns of a rule it supplies
only those that the rule leaves free, and the last is solved for: a change of variables. A draw
that the known cells rule out is drawn again, within the bounds that they give.
"""

import warnings
from collections.abc import Callable, Iterable, Sequence
from dataclasses import asdict, replace
from graphlib import CycleError, TopologicalSorter
from itertools import combinations, count

import numpy as np

from gmcjax.errors import GmcjaxWarning
from gmcjax.rules.box import Box, Mask
from gmcjax.rules.kinds import KINDS, Grid, Pairs, Relation, Rule
from gmcjax.rules.relations import plainly_broken
from gmcjax.rules.variables import Values, Variable
from gmcjax.tables.codec.schema import Matrix, Schema

PASSES = 8  # Over a set of rules, each of which may settle a cell for the next.
# Draws for a row, before it takes the nearest values that keep the rules, or if there are none.
DRAWS, MOST_DRAWS = 8, 60
FIXING = ("band", "look-up")

Redraw = Callable[[Matrix, Matrix, int], Matrix]  # Rows given their intervals, for an attempt.


def rules_of(schema: Schema) -> list[Rule]:
    return [KINDS[kind](**fields) for kind, fields in schema.rules]


def with_rules(schema: Schema, rules: Iterable[Rule]) -> Schema:
    return replace(schema, rules=tuple((type(rule).__name__, asdict(rule)) for rule in rules))


def variables_of(schema: Schema, rules: Iterable[Rule] = ()) -> dict[str, Variable]:
    grids = {r.columns[0]: (r.step, r.offset) for r in rules if isinstance(r, Grid)}
    return {c.label: Variable(c, k, grids.get(c.label)) for k, c in enumerate(schema.modelled)}


class RuleSet:
    """Rules that share columns, and so must be kept together."""

    def __init__(self, rules: Sequence[Rule], variables: dict[str, Variable]) -> None:
        # A slack that was solved for would be the small difference of two rough draws.
        labels = sorted(_in_turn(rules), key=lambda label: not variables[label].column.slack)
        self.rules, self.variables = rules, {label: variables[label] for label in labels}
        self.places = [variable.place for variable in self.variables.values()]

    def box(self, low: Matrix, high: Matrix) -> Box:
        return self._narrowed(Box(self.variables, low, high))

    def broken(self, box: Box, plainly: bool = True) -> Mask:
        cells, variables = box.exact(), self.variables
        if plainly:
            return np.any([plainly_broken(rule, cells, variables) for rule in self.rules], 0)
        return np.any([rule.broken(cells, variables) for rule in self.rules], 0)

    def settle(self, box: Box, numbers: Matrix, rng: np.random.Generator) -> Mask:
        """Pin each open cell to its draw. Tell in which rows a draw had to be moved."""
        moved = np.zeros(len(numbers), bool)
        for label, variable in self.variables.items():
            drawn = variable.to_values(numbers[:, variable.place])
            drawn = np.where(np.isnan(drawn), np.nan, variable.snap(drawn, *variable.bounds))
            taken = box.is_open(label) & np.isfinite(drawn)
            box.pin(label, self._allowed(box, label, drawn, rng))
            moved |= taken & (box.low[label] != drawn)
            self._narrowed(box)
        return moved

    def write(self, box: Box, low: Matrix, high: Matrix) -> None:
        """Narrow intervals on the sampler's scale. A bound that every cell has is left out."""
        for label, variable in self.variables.items():
            ends, is_open = (box.low[label], box.high[label]), box.is_open(label)
            rows = low[:, variable.place] < high[:, variable.place]
            for target, end, bound in zip((low, high), ends, variable.bounds, strict=True):
                own = rows & ~(is_open & (end == bound))
                target[own, variable.place] = variable.to_numbers(end[own])

    def _narrowed(self, box: Box) -> Box:
        for _ in range(PASSES):
            box.changed = False
            # Bounds go first, so that a solution is rounded within them.
            for rule in sorted(
                self.rules, key=lambda r: isinstance(r, Relation) and bool(r.solves)
            ):
                rule.narrow(box)
            if not box.changed:
                break
        return box

    def _allowed(self, box: Box, label: str, drawn: Values, rng: np.random.Generator) -> Values:
        """Replace the levels that do not go with the known cells by random ones that do."""
        rules = [r for r in self.rules if isinstance(r, Pairs) and label in r.columns]
        if not rules:
            return drawn
        cells, variable = box.exact() | {label: drawn}, self.variables[label]
        wrong = np.any([rule.broken(cells, self.variables) for rule in rules], 0)
        rows = np.flatnonzero(wrong & box.is_open(label))
        score = rng.random((len(rows), len(variable.column.levels or ())))
        for rule in rules:
            [other] = set(rule.columns) - {label}
            place = self.variables[other].to_numbers(cells[other][rows])
            allowed = rule.allowed(self.variables, other)[np.nan_to_num(place).astype(int)]
            score += allowed | np.isnan(place)[:, None]
        drawn = drawn.copy()
        drawn[rows] = variable.to_values(score.argmax(1))
        return drawn


class Rulebook:
    """All the rules of a schema, on the sampler's arrays."""

    def __init__(self, schema: Schema) -> None:
        self.schema, self.rules = schema, rules_of(schema)
        self.variables = variables_of(schema, self.rules)
        sets: list[list[Rule]] = []
        for rule in self.rules:
            near = [own for own in sets if any({*r.columns} & {*rule.columns} for r in own)]
            sets = [own for own in sets if own not in near]
            sets.append([*(r for own in near for r in own), rule])
        self.sets = [RuleSet(own, self.variables) for own in sets]

    @property
    def solving(self) -> list[Rule]:
        """The rules by which some columns fix another."""
        return [
            r for r in self.rules if (r.solves if isinstance(r, Relation) else r.kind in FIXING)
        ]

    def tied_to(self, places: Sequence[int]) -> list[int]:
        """Return the columns that an exact rule ties to these, as two dates are to a duration."""
        ties = [{self.variables[label].place for label in rule.columns} for rule in self.solving]
        return sorted(set().union(*(own for own in ties if own & {*places})) - {*places})

    def deduced(self, low: Matrix, high: Matrix) -> tuple[Matrix, Matrix]:
        """Return the intervals, with the cells that the rules settle as points."""
        if not (sets := [own for own in self.sets if len(own.places) > 1]):
            return low, high
        low, high = low.copy("F"), high.copy("F")
        for own in sets:
            rows = np.flatnonzero((low[:, own.places] < high[:, own.places]).any(1))
            for label, values in own.box(low[rows], high[rows]).exact().items():
                k, to_numbers = own.variables[label].place, own.variables[label].to_numbers
                new = np.isfinite(values) & (low[rows, k] < high[rows, k])
                low[rows[new], k] = high[rows[new], k] = to_numbers(values[new])
        return low, high

    def keep(
        self, low: Matrix, high: Matrix, numbers: Matrix, seeds: list[int], redraw: Redraw | None
    ) -> Mask:
        """Change drawn `numbers` in place to keep the rules. Those that are NaN stay unknown.

        Return which rows had a draw that the rules turned down.
        """
        rng, refused = np.random.default_rng(seeds), np.zeros(len(numbers), bool)
        for number, own in enumerate(self.sets):
            rows = np.flatnonzero((low[:, own.places] < high[:, own.places]).any(1))
            for attempt in count(1):
                box = own.box(low[rows], high[rows])
                bounds, hopeless = (low[rows], high[rows]), own.broken(box)
                own.write(box, *bounds)
                moved = own.settle(box, numbers[rows], rng) | own.broken(box, plainly=False)
                for label, values in box.exact().items():
                    numbers[rows, own.variables[label].place] = own.variables[label].to_numbers(
                        values
                    )
                again = ~hopeless & (own.broken(box) | (moved & (attempt < DRAWS)))
                refused[rows[again]] = True
                if redraw is None or not again.any():
                    break
                if attempt == MOST_DRAWS:
                    _warn(own, box, again)
                    break
                rows, held = rows[again], self._held(numbers[rows[again]], own.places)
                given = (np.where(np.isnan(held), end[again], held) for end in bounds)
                drawn = redraw(next(given), next(given), number * MOST_DRAWS + attempt)
                numbers[rows[:, None], own.places] = drawn[:, own.places]
        return refused

    def _held(self, numbers: Matrix, free: list[int]) -> Matrix:
        """Return the other columns' draws as they will be written, and NaN for the `free`."""
        held, whole_line = numbers.copy(), np.array(np.inf)
        for k, column in enumerate(self.schema.modelled):
            held[:, k] = np.nan if k in free else column.snap(held[:, k], -whole_line, whole_line)
        return held


def _in_turn(rules: Sequence[Rule]) -> list[str]:
    """Order the columns as each rule does, or where they differ as the earlier rules do."""
    before: dict[str, list[str]] = {label: [] for rule in rules for label in rule.columns}
    leading = (r for r in rules if not isinstance(r, Relation) or r.solves)
    for first, second in (pair for rule in leading for pair in combinations(rule.columns, 2)):
        before[second].append(first)
        try:
            TopologicalSorter(before).prepare()
        except CycleError:
            before[second].pop()
    return list(TopologicalSorter(before).static_order())


def _warn(own: RuleSet, box: Box, rows: Mask) -> None:
    for rule in own.rules:
        if left := (rows & plainly_broken(rule, box.exact(), own.variables)).sum():
            warnings.warn(
                f"The rule {rule.text!r} is broken in {left:,} of the rows: no draw kept it. "
                "Their other cells may leave no way to. Check those, or restate the rule.",
                GmcjaxWarning,
                stacklevel=2,
            )
