"""The kinds of rule. Each narrows what cells can be, and tells the rows that break it."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from gmcjax.rules.box import Box, Mask
from gmcjax.rules.variables import Values, Variable
from gmcjax.spec.expressions import Node, evaluate, names_in, parse_expression

BISECTIONS = 60
NOISE = 1e-12  # Of a number's size: what floating point may add to it.

Cells = Mapping[str, Values]  # NaN where unknown.


@dataclass(frozen=True, kw_only=True)
class Rule:
    """What is said of every rule. Its `columns` stand in the order in which they are drawn."""

    text: str
    kind: str
    columns: tuple[str, ...]
    stated: bool = False
    rows: int = 0  # The observed rows that show it.
    log_chance: float = 0.0  # That chance would give one such rule among all that were tried.

    def narrow(self, box: Box) -> None:
        """Narrow the open cells by what is known of the others."""

    def broken(self, cells: Cells, variables: Mapping[str, Variable]) -> Mask:
        return np.zeros(len(cells[self.columns[0]]), bool)


@dataclass(frozen=True, kw_only=True)
class Grid(Rule):
    """A column's values are `offset` plus multiples of `step`. Its `Variable` keeps that."""

    step: float
    offset: float


@dataclass(frozen=True, kw_only=True)
class Relation(Rule):
    """An expression lies from `low` to `high`. If it `solves`, it is 0 up to that rounding."""

    expression: str
    low: float
    high: float
    solves: bool = False
    hidden: bool = False  # It only ties a slack to the columns of its order.

    @cached_property
    def node(self) -> Node:
        return parse_expression(self.text, self.expression)

    @cached_property
    def linear(self) -> dict[str | None, float] | None:
        return linear_form(self.node)

    def value(self, cells: Cells) -> Values:
        with np.errstate(all="ignore"):
            return evaluate(self.node, cells, np)

    def slope(self, cells: Cells, label: str) -> Values:
        if self.linear is not None:
            return np.full(len(cells[label]), self.linear[label])
        step = 1e-6 * np.abs(cells[label]) + 1e-12
        above, below = (self.value({**cells, label: cells[label] + h}) for h in (step, -step))
        with np.errstate(all="ignore"):
            return (above - below) / (2 * step)

    def noise(self, cells: Cells) -> Values:
        sizes = (np.abs(self.slope(cells, label) * cells[label]) for label in self.columns)
        return NOISE * np.nan_to_num(sum(sizes, np.zeros(1)), posinf=0)

    def broken(self, cells: Cells, variables: Mapping[str, Variable]) -> Mask:
        known = np.isfinite([cells[label] for label in self.columns]).all(0)
        value, noise = self.value(cells), self.noise(cells)
        return known & ~((self.low - noise <= value) & (value <= self.high + noise))

    def narrow(self, box: Box) -> None:
        for label in self.columns:
            if not box.is_open(label).any():
                continue
            others = [other for other in self.columns if other != label]
            alone = ~np.any([box.is_open(other) for other in others], 0) & box.is_open(label)
            if self.solves and alone.any():
                box.pin(label, self._solution(box, label, alone))
            if self.linear is not None:
                low, high = (np.array(end - self.linear[None]) for end in (self.low, self.high))
                for other in others:
                    a, b = (self.linear[other] * end[other] for end in (box.low, box.high))
                    low, high = low - np.maximum(a, b), high - np.minimum(a, b)
                a, b = low / self.linear[label], high / self.linear[label]
                box.restrict(label, np.minimum(a, b), np.maximum(a, b))

    def _solution(self, box: Box, label: str, rows: Mask) -> Values:
        """Return the root in one column, or NaN where there is not just one to be found."""
        cells, found = {k: box.low[k][rows] for k in self.columns}, np.full(len(rows), np.nan)
        if self.linear is not None or _is_apart(self.node, label):
            at_zero = {**cells, label: np.zeros(rows.sum())}
            slope = self.linear[label] if self.linear else 1
            found[rows] = -self.value(at_zero) / slope
        elif box.variables[label].bounds[0] >= 0:
            found[rows] = self._positive_root(cells, label)
        return found

    def _positive_root(self, cells: dict[str, Values], label: str) -> Values:
        """Bisect on the log scale, where the expression takes both signs at the ends."""

        def at(log_x: Values) -> Values:
            return self.value({**cells, label: np.exp(log_x)})

        low, high = np.full((2, len(cells[label])), [[-30.0], [30.0]])
        first = np.sign(at(low))
        crosses = first * np.sign(at(high)) < 0
        for _ in range(BISECTIONS):
            same = np.sign(at(middle := (low + high) / 2)) == first
            low, high = np.where(same, middle, low), np.where(same, high, middle)
        cells = {**cells, label: np.exp(high)}
        # A step in the expression also changes its sign, but there a whole range would do.
        near = np.abs(at(high) - at(low)) <= 1e-6 * np.abs(at(high + 0.1) - at(low - 0.1))
        return np.where(crosses & near & (at(high + 1e-6) != 0), cells[label], np.nan)


@dataclass(frozen=True, kw_only=True)
class Band(Rule):
    """The second column's level is that of the band in which the first lies. Bands open at cuts."""

    cuts: tuple[float, ...]
    levels: tuple[float, ...]

    def narrow(self, box: Box) -> None:
        number, band = self.columns
        first, last = (np.searchsorted(self.cuts, x[number], "right") for x in (box.low, box.high))
        box.pin(band, np.where(first == last, np.take(self.levels, first), np.nan))
        place = box.exact()[band][:, None] == self.levels
        low = np.array([-np.inf, *self.cuts])
        below = box.variables[number].step / 2 or NOISE * np.abs(self.cuts) + 1e-300
        high = np.append(np.subtract(self.cuts, below), np.inf)
        box.restrict(
            number, *(np.where(place.any(1), x[place.argmax(1)], np.nan) for x in (low, high))
        )

    def broken(self, cells: Cells, variables: Mapping[str, Variable]) -> Mask:
        number, band = (cells[label] for label in self.columns)
        right = np.take(self.levels, np.searchsorted(self.cuts, number, "right"))
        return np.isfinite(number + band) & (band != right)


@dataclass(frozen=True, kw_only=True)
class Pairs(Rule):
    """Levels of two columns, by their positions, that never occur together.

    A `lookup` lists instead the one level of the second that goes with each of the first.
    """

    pairs: tuple[tuple[int, int], ...]
    lookup: bool = False

    def allowed(
        self, variables: Mapping[str, Variable], label: str
    ) -> Bool[np.ndarray, "own other"]:
        shape = [len(variables[k].column.levels or ()) for k in self.columns]
        table, (a, b) = np.ones(shape, bool), np.transpose(self.pairs)
        if self.lookup:
            table[a] = False
        table[a, b] = self.lookup
        return table if label == self.columns[0] else table.T

    def narrow(self, box: Box) -> None:
        for label, other in (self.columns, self.columns[::-1]):
            allowed, own = self.allowed(box.variables, label), box.variables[label]
            only = np.where(allowed.sum(0) == 1, own.to_values(allowed.argmax(0)), np.nan)
            place = box.variables[other].to_numbers(box.low[other]).astype(int)
            box.pin(label, np.where(box.is_open(other), np.nan, only[place]))

    def broken(self, cells: Cells, variables: Mapping[str, Variable]) -> Mask:
        a, b = (variables[label].to_numbers(cells[label]) for label in self.columns)
        allowed = self.allowed(variables, self.columns[0])
        return np.isfinite(a + b) & ~allowed[*np.nan_to_num([a, b]).astype(int)]


KINDS = {kind.__name__: kind for kind in (Grid, Relation, Band, Pairs)}


def linear_form(node: Node) -> dict[str | None, float] | None:
    """Return each name's coefficient, and the constant under None, if the expression is linear."""
    if node.kind in ("name", "number"):
        return {node.leaf: 1.0, None: 0.0} if node.kind == "name" else {None: node.leaf}
    forms = [form for arg in node.args if (form := linear_form(arg)) is not None]
    if len(forms) < len(node.args):
        return None
    numbers = [form[None] if len(form) == 1 else None for form in forms]
    match node.kind, numbers:
        case "+" | "I", _:
            weights = [1.0, 1.0]
        case "-", _:
            weights = [1.0, -1.0]
        case "negative", _:
            weights = [-1.0]
        case "*" | ":", [float(factor), _]:
            weights = [0.0, factor]
        case "*" | ":", [_, float(factor)]:
            weights = [factor, 0.0]
        case "/", [_, float(divisor)] if divisor:
            weights = [1 / divisor, 0.0]
        case _:
            return None
    total: dict[str | None, float] = {}
    for weight, form in zip(weights, forms, strict=False):
        total |= {name: total.get(name, 0) + weight * x for name, x in form.items()}
    return total if all(x for name, x in total.items() if name is not None) else None


def _is_apart(node: Node, label: str) -> bool:
    """Tell whether the expression is that column less a function of the others."""
    return node.kind == "-" and node.args[0].leaf == label and label not in names_in(node.args[1])
