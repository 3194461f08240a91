"""The pandas side of simulating: tables in and out, covariates and interventions."""

import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple, TypeAlias

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from gmcjax.arguments import listing, resolve_seed, suggest, whole_number
from gmcjax.errors import GmcjaxError, GmcjaxWarning, TableError
from gmcjax.frugal import exact, faults
from gmcjax.memory import check_memory
from gmcjax.numerics.domains import REAL
from gmcjax.spec.design import Design, Stated
from gmcjax.spec.expressions import evaluate, names_in, parse_expression
from gmcjax.spec.order import ancestors, intervention_cautions, sampling_order
from gmcjax.tables.codec.chunks import CHUNK_ROWS, recut
from gmcjax.tables.codec.numeric import check_frame, read_numbers

Table: TypeAlias = pd.DataFrame | Mapping[str, ArrayLike]
Rule = Callable[[pd.DataFrame], ArrayLike]
Interventions = Mapping[str, ArrayLike | str | Rule]
CELLS_AT_ONCE = 2**22  # 34 MB, and enough blocks to share among cores.


class Effect(NamedTuple):
    """An average causal effect, with its Monte Carlo standard error."""

    estimate: float
    se: float
    n: int
    seed: int

    def __float__(self) -> float:
        return self.estimate


def read_columns(table: Table, names: Sequence[str], role: str = "table") -> dict[str, np.ndarray]:
    """Return complete numeric columns as float64, from a DataFrame or a dict of columns."""
    return read_numbers(_as_frame(table, role), names, role, codes=True)


def _as_frame(table: Table, role: str) -> pd.DataFrame:
    if isinstance(table, Mapping):
        try:
            table = pd.DataFrame(dict(table))
        except ValueError as error:
            raise TableError(f"{role} is no table: {error}. Pass a DataFrame.") from error
    check_frame(table, role)
    if not len(table):
        raise TableError(f"{role} has no rows. Pass a table with at least one.")
    return table


class Simulation:
    """The checked arguments of `CopulaModel.simulate`. Any part of its rows can be drawn alone."""

    def __init__(
        self,
        stated: Stated,
        n: int | None,
        seed: int | None,
        do: Interventions | None,
        given: Table | None,
    ) -> None:
        design, self._stated, self.seed = stated.design, stated, resolve_seed(seed)
        exact.require_sampler(design, "Use model.simulate_data, which runs NUTS")
        order, do = sampling_order(design), _interventions(design, do)
        given = None if given is None else _as_frame(given, "given")
        n = whole_number("n", len(given) if n is None and given is not None else n, most=2**62)
        self.n, self._order, self._given = n, order, _covariates(design, given, do)
        self._pool = 0 if given is None or n == len(given) else len(given)
        self._index = pd.RangeIndex(n) if given is None or self._pool else given.index
        drawn = [v for v in design.variables if v.name not in self._given and v.name not in do]
        needed = [*(p for v in drawn for p in v.predictors), *design.ties_among(order)]
        faults.require_coefficients(stated, needed, "simulate")

        self._set: dict[str, np.ndarray] = {}
        self._rules: dict[str, Rule] = {}
        for name in sorted(do, key=order.index):
            if isinstance(rule := do[name], str):
                self._rules[name] = _formula_rule(name, rule, self._before(name))
            elif not callable(rule):
                self._set[name] = _settings(design, name, rule, self._index)
        for caution in intervention_cautions(design, do) if do else ():
            warnings.warn(caution, GmcjaxWarning, stacklevel=3)
        # A function may compare rows, as with their median, so it must see them all at once.
        for name in order:
            if not callable(function := do.get(name)):
                continue
            remedy = "Write the rule as text, such as 'Z > 0', which needs no other rows."
            check_memory(8 * n * (order.index(name) + 1), f"do, {name!r}: a function", remedy)
            self._set[name] = self._follow(name, function, range(n), self._fixed(range(n), name))

    def table(self) -> pd.DataFrame:
        remedy = "Draw fewer at a time, with simulate_chunks."
        check_memory(8 * self.n * len(self._order), f"n = {self.n:,} rows", remedy)
        return self._rows(range(self.n))

    def chunks(self, rows: int) -> Iterator[pd.DataFrame]:
        """Return the table in pieces of `rows` rows. The blocks behind them are always the same."""
        rows, width = min(whole_number("rows", rows), self.n), len(self._order)
        check_memory(24 * rows * width, f"Chunks of {rows:,} rows", "Ask for fewer rows.")
        size = exact.block_size(self.n)
        step = size * max(-(-rows // size), CELLS_AT_ONCE // (size * width))
        spans = (range(self.n)[start : start + step] for start in range(0, self.n, step))
        return recut(map(self._rows, spans), rows)

    def _rows(self, span: range) -> pd.DataFrame:
        table = self._draw(self._order, span, self._fixed(span))
        table.attrs["seed"] = self.seed
        return table

    def _draw(self, names: Sequence[str], span: range, fixed: faults.Columns) -> pd.DataFrame:
        rows = exact.draw_rows(self._stated, names, self.n, self.seed, fixed, span)
        columns = [name for name in self._stated.design.names if name in names]
        return pd.DataFrame(rows.T, self._index[span.start : span.stop], columns, copy=False)

    def _fixed(self, span: range, until: str | None = None) -> dict[str, np.ndarray]:
        """Return what is not drawn in these rows. Rules are followed up to the variable `until`."""
        part = slice(span.start, span.stop)
        picks = exact.resampled(self._pool, self.n, self.seed, span) if self._pool else part
        fixed = {name: column[picks] for name, column in self._given.items()}
        fixed |= {name: x[part] if x.ndim else x for name, x in self._set.items()}
        for name in self._order[: None if until is None else self._order.index(until)]:
            if name in self._rules:
                fixed[name] = self._follow(name, self._rules[name], span, fixed)
        return fixed

    def _before(self, name: str) -> list[str]:
        """A rule sees what comes before its variable both in the spec and in the order drawn."""
        names, earlier = self._stated.design.names, self._order[: self._order.index(name)]
        return [other for other in names[: names.index(name)] if other in earlier]

    def _follow(self, name: str, rule: Rule, span: range, fixed: faults.Columns) -> np.ndarray:
        past = self._draw(self._order[: self._order.index(name)], span, fixed)[self._before(name)]
        try:
            values = rule(past)
        except (KeyError, AttributeError, TypeError, ValueError) as error:
            raise GmcjaxError(
                f"do, {name!r}: the rule failed ({type(error).__name__}: {error}). It gets a "
                f"DataFrame of what comes before {name} ({listing(past.columns) or 'nothing'}), "
                "and must return a value for each row, as lambda t: t['Z'] > 0 does."
            ) from error
        return _settings(self._stated.design, name, values, past.index)


def average_effect(
    stated: Stated,
    outcome: str,
    arms: tuple[Interventions | None, Interventions | None],
    n: int,
    seed: int | None,
    given: Table | None,
) -> Effect:
    if outcome not in stated.design.names:
        raise GmcjaxError(
            f"There is no variable {outcome!r}. {suggest(outcome, stated.design.names)}"
        )
    n, seed = whole_number("n", n, least=2), resolve_seed(seed)
    for arm in arms:
        _interventions(stated.design, arm)
    rows = max(CELLS_AT_ONCE // len(stated.design.names), CHUNK_ROWS)
    runs = [Simulation(stated, n, seed, arm, given).chunks(rows) for arm in arms]
    changes = (a[outcome].to_numpy() - b[outcome].to_numpy() for a, b in zip(*runs, strict=True))
    counts, means, variances = np.transpose([(len(x), x.mean(), x.var()) for x in changes])
    mean = counts / n @ means
    variance = counts @ (variances + (means - mean) ** 2) / (n - 1)
    return Effect(float(mean), float(np.sqrt(variance / n)), n, seed)


def _interventions(design: Design, do: Interventions | None) -> Interventions:
    if do is None:
        return {}
    if not isinstance(do, Mapping):
        raise GmcjaxError(f"do must be a dict such as {{'X': 1}}, not {type(do).__name__}.")
    for name in do:
        if name not in design.names:
            raise GmcjaxError(f"do: there is no variable {name!r}. {suggest(name, design.names)}")
    return do


def _covariates(
    design: Design, given: pd.DataFrame | None, do: Interventions
) -> dict[str, np.ndarray]:
    """Return the columns of `given` that the rows take."""
    declared = [v.name for v in design.variables if v.family is None and v.name not in do]
    if given is None:
        if declared:
            raise GmcjaxError(
                f"The spec marks {listing(declared)} as given. Pass given= a DataFrame with them "
                "(--given TABLE)."
            )
        return {}
    names = [name for name in design.names if name in declared or name in given.columns]
    lookalikes = {str(column).strip().lower(): column for column in given.columns}
    for name in design.names:
        twin = lookalikes.get(name.lower())
        if name not in names and twin is not None and twin not in design.names:
            raise TableError(f"given has {twin!r} where the spec has {name!r}. Rename or drop it.")
    if not names:
        raise TableError(f"given has none of the variables {listing(design.names)}. Rename them.")
    names = [name for name in names if name not in do]
    for name in names:
        if name in design.members:
            raise TableError(
                f"given has {name!r}, a member of the copula, which must be drawn with the other "
                "members. Drop that column, or set it with do=."
            )
        causes = ancestors(design, [name])
        if changed := sorted(causes.intersection(do)):
            raise TableError(
                f"given has {name!r}, which depends on {changed[0]!r}, so its real values would "
                f"hide the effect of setting {changed[0]!r}. Drop the column {name!r}."
            )
        if drawn := sorted(causes.difference(names)):
            raise TableError(
                f"given has {name!r} but not its cause {drawn[0]!r}, so the two would lose their "
                f"dependence. Give both, drop {name!r}, or set it with do=."
            )
    return read_columns(given, names, "given")


def _formula_rule(name: str, text: str, before: list[str]) -> Rule:
    node = parse_expression(f"do, {name!r}", text)
    if unknown := sorted(names_in(node).difference(before)):
        raise GmcjaxError(
            f"do, {name!r}: the rule uses {unknown[0]!r}, but may use only what comes before "
            f"{name}: {listing(before) or 'nothing'}. To use more, simulate with no do=, then pass "
            f"values from that table, such as table[{name!r}] + 1, with the same seed."
        )

    def rule(past: pd.DataFrame) -> ArrayLike:
        with np.errstate(all="ignore"):
            return evaluate(node, {column: past[column].to_numpy() for column in before}, np)

    return rule


def _settings(design: Design, name: str, given: object, index: pd.Index) -> np.ndarray:
    """Return an intervention's one value, or its value for each row."""
    where, n = f"do, {name!r}", len(index)
    if isinstance(given, pd.Series) and len(given) == n and not given.index.equals(index):
        raise GmcjaxError(f"{where}: the Series has another index than the rows. Use .to_numpy().")
    try:
        values = np.array(given, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise GmcjaxError(f"{where}: give a number, {n} numbers or a rule ({error}).") from error
    if values.shape not in ((), (n,)):
        raise GmcjaxError(f"{where}: give one value or {n}, not an array of shape {values.shape}.")
    support = family.support if (family := design[name].family) else REAL
    allowed = replace(support, closed=True)
    if (bad := ~allowed.holds(values)).any():
        raise GmcjaxError(f"{where} must be {allowed}, not {values[bad].flat[0]:g}.")
    return values
