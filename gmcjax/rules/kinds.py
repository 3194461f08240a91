"""The kinds of rule. Each narrows what cells can be, and tells the rows that break it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from jaxtyping import Bool

from gmcjax.rules.box import Box, Mask
from gmcjax.rules.variables import Values, Variable
from gmcjax.spec.expressions import Node, evaluate, parse_expression

BISECTIONS, WIDEST_LOG = 60, 30.0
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
    """An expression lies from `low` to `high`. An equation `solves` for some of its columns."""

    expression: str
    low: float
    high: float
    solves: tuple[str, ...] = ()
    hidden: bool = False  # It only ties a slack to the columns of its order.

    @cached_property
    def node(self) -> Node:
        return parse_expression(self.text, self.expression)

    @cached_property
    def linear(self) -> dict[str | None, float] | None:
        return linear_form(self.node)

    @property
    def is_equation(self) -> bool:
        return self.kind in ("identity", "product", "derived")

    @property
    def is_rounded(self) -> bool:
        return self.is_equation and (self.low < self.high or self.linear is None)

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
        for label in (label for label in self.columns if box.is_open(label).any()):
            others = [other for other in self.columns if other != label]
            if self.linear is not None:
                low, high = (np.array(end - self.linear[None]) for end in (self.low, self.high))
                for other in others:
                    a, b = (self.linear[other] * end[other] for end in (box.low, box.high))
                    low, high = low - np.maximum(a, b), high - np.minimum(a, b)
                a, b = low / self.linear[label], high / self.linear[label]
                box.restrict(label, np.minimum(a, b), np.maximum(a, b))
            alone = ~np.any([box.is_open(other) for other in others], 0) & box.is_open(label)
            if label in self.solves and alone.any():
                found = np.full(len(alone), np.nan)
                cells = {k: box.low[k][alone] for k in self.columns}
                found[alone] = self._root(cells, label, box.variables[label].bounds[0] < 0)
                box.pin(label, found)

    def _root(self, cells: Cells, label: str, signed: bool) -> Values:
        """Return the root in one column, or NaN where there is not just one to be found."""

        def at(x: Values | float) -> Values:
            return self.value({**cells, label: x + np.zeros(len(cells[label]))})

        if self.linear is not None:
            return -at(0) / self.linear[label]
        with np.errstate(all="ignore"):
            above, below = _positive_root(at), -_positive_root(lambda x: at(-x))
        below = below if signed else np.full_like(below, np.nan)
        root = np.where(np.isnan(above), below, np.where(np.isnan(below), above, np.nan))
        return np.where(np.isnan(root) & (at(0) == 0) & (at(1) != 0) & (at(-1) != 0), 0, root)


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


def _positive_root(at: Callable[[Values | float], Values]) -> Values:
    """Bisect on the log scale, where a function takes both signs at the ends."""
    first = np.sign(at(np.exp(-WIDEST_LOG)))
    low, high = np.full((2, len(first)), [[-WIDEST_LOG], [WIDEST_LOG]])
    crosses = first * np.sign(at(np.exp(high))) < 0
    for _ in range(BISECTIONS):
        same = np.sign(at(np.exp(middle := (low + high) / 2))) == first
        low, high = np.where(same, middle, low), np.where(same, high, middle)
    # A step in the function also changes its sign, but there a whole range would do.
    before, last, root, near, after = (
        at(np.exp(x)) for x in (low - 0.1, low, high, high + 1e-6, high + 0.1)
    )
    smooth = (np.abs(root - last) <= 1e-6 * np.abs(after - before)) & (near != 0)
    return np.where(crosses & smooth, np.exp(high), np.nan)
