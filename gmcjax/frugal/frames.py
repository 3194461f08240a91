"""The pandas side of simulating: tables in and out, covariates and interventions."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from gmcjax.arguments import listing, resolve_seed, suggest, whole_number
from gmcjax.copulas.written import Written
from gmcjax.errors import GmcjaxError, GmcjaxWarning, SpecError, TableError
from gmcjax.frugal import exact, faults
from gmcjax.memory import check_memory
from gmcjax.numerics.domains import Domain
from gmcjax.spec.design import Design, Stated
from gmcjax.spec.expressions import evaluate, names_in, parse_expression
from gmcjax.spec.order import ancestors, intervention_cautions, sampling_order

Interventions = Mapping[str, Any]


class Effect(NamedTuple):
    """An average causal effect, with its Monte Carlo standard error."""

    estimate: float
    se: float
    n: int
    seed: int

    def __float__(self) -> float:
        return self.estimate


def read_columns(table: Any, names: Iterable[str], role: str = "table") -> dict[str, np.ndarray]:
    """Return complete numeric columns as float64."""
    table, columns = _as_frame(table, role), {}
    for name in names:
        if (count := list(table.columns).count(name)) != 1:
            hint = "Keep one." if count else suggest(name, table.columns)
            raise TableError(f"{role} has {count or 'no'} columns named {name!r}. {hint}")
        column = table[name]
        if isinstance(column.dtype, pd.CategoricalDtype) or column.dtype == object:
            column = column.astype(object).infer_objects()
        if gaps := int(column.isna().sum()):
            raise TableError(
                f"{role}, column {name!r}: {gaps} of {len(column)} values are missing. Drop those "
                "rows, or fill them with gx.impute."
            )
        if column.dtype.kind not in "biuf":
            raise TableError(
                f"{role}, column {name!r} holds {column.dtype} values such as {column.iloc[0]!r}. "
                "Turn it into numbers, with categories as 0, 1, 2, ...."
            )
        columns[name] = column.to_numpy(dtype=float)
        if not np.isfinite(columns[name]).all():
            raise TableError(f"{role}, column {name!r} has infinite values. Drop those rows.")
    return columns


def _as_frame(table: Any, role: str) -> pd.DataFrame:
    if isinstance(table, Mapping):
        try:
            table = pd.DataFrame(dict(table))
        except ValueError as error:
            raise TableError(f"{role} is no table: {error}. Pass a DataFrame.") from error
    if not isinstance(table, pd.DataFrame):
        raise TableError(f"{role} must be a pandas DataFrame, not {type(table).__name__}.")
    if not len(table):
        raise TableError(f"{role} has no rows. Pass a table with at least one.")
    return table


def simulate(
    stated: Stated, n: int | None, seed: int | None, do: Interventions | None, given: Any
) -> pd.DataFrame:
    """Check the arguments of `CopulaModel.simulate`, and draw its table."""
    design, seed = stated.design, resolve_seed(seed)
    if isinstance(design.copula, Written):
        raise SpecError(
            "copula: a density of your own has no exact sampler. Use model.simulate_data, which "
            "runs NUTS, or one of the classes in gx.copulas."
        )
    order, do = sampling_order(design), _interventions(design, do)
    given = None if given is None else _as_frame(given, "given")
    n = whole_number("n", len(given) if n is None and given is not None else n)
    check_memory(8 * n * len(order), f"n = {n:,} rows", "Draw fewer at a time, with other seeds.")
    fixed, index = _covariates(design, given, n, seed, do)
    drawn = [v for v in design.variables if v.name not in fixed and v.name not in do]
    needed = [*(p for v in drawn for p in v.predictors), *design.ties_among(order)]
    faults.require_coefficients(stated, needed, "simulate")
    # A rule sees what comes before its variable both in the spec and in the order of drawing.
    before = {
        name: [other for other in design.names[: design.names.index(name)] if other in order[:k]]
        for k, name in enumerate(order)
        if name in do
    }
    rules = {}
    for name, rule in do.items():
        if isinstance(rule, str):
            rules[name] = _formula_rule(name, rule, before[name])
        elif callable(rule):
            rules[name] = rule
        else:
            fixed[name] = _settings(design, name, rule, n, index)
    for caution in intervention_cautions(design, do) if do else ():
        warnings.warn(caution, GmcjaxWarning, stacklevel=3)

    def draw(names: tuple[str, ...]) -> pd.DataFrame:
        rows = exact.draw_rows(stated, names, n, seed, fixed)
        columns = [name for name in design.names if name in names]
        return pd.DataFrame(rows.T, columns=columns, index=index, copy=False)

    for name in sorted(rules, key=order.index):
        past = draw(order[: order.index(name)])[before[name]]
        fixed[name] = _settings(design, name, _follow(name, rules[name], past), n, index)
    table = draw(order)
    table.attrs["seed"] = seed
    return table


def average_effect(
    stated: Stated,
    outcome: str,
    arms: tuple[Interventions | None, Interventions | None],
    n: int,
    seed: int | None,
    given: Any,
) -> Effect:
    if outcome not in stated.design.names:
        raise GmcjaxError(
            f"There is no variable {outcome!r}. {suggest(outcome, stated.design.names)}"
        )
    n, seed = whole_number("n", n, least=2), resolve_seed(seed)
    for arm in arms:
        _interventions(stated.design, arm)
    treated, control = (simulate(stated, n, seed, arm, given)[outcome].to_numpy() for arm in arms)
    change = treated - control
    return Effect(float(change.mean()), float(change.std(ddof=1) / n**0.5), n, seed)


def _interventions(design: Design, do: Any) -> Interventions:
    if do is None:
        return {}
    if not isinstance(do, Mapping):
        raise GmcjaxError(f"do must be a dict such as {{'X': 1}}, not {type(do).__name__}.")
    for name in do:
        if name not in design.names:
            raise GmcjaxError(f"do: there is no variable {name!r}. {suggest(name, design.names)}")
    return do


def _covariates(
    design: Design, given: pd.DataFrame | None, n: int, seed: int, do: Interventions
) -> tuple[dict[str, np.ndarray], pd.Index]:
    """Return the given columns and the result's index. With another n, rows are resampled."""
    declared = [v.name for v in design.variables if v.family is None and v.name not in do]
    if given is None:
        if declared:
            raise GmcjaxError(
                f"The spec marks {listing(declared)} as given. Pass given= a DataFrame with them."
            )
        return {}, pd.RangeIndex(n)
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
    columns = read_columns(given, names, "given")
    if n == len(given):
        return columns, given.index
    picks = exact.stream(seed, exact.COVARIATES).integers(len(given), size=n)
    return {name: column[picks] for name, column in columns.items()}, pd.RangeIndex(n)


def _formula_rule(name: str, text: str, before: list[str]) -> Any:
    node = parse_expression(f"do, {name!r}", text)
    if unknown := sorted(names_in(node).difference(before)):
        raise GmcjaxError(
            f"do, {name!r}: the rule uses {unknown[0]!r}, but may use only what comes before "
            f"{name}: {listing(before) or 'nothing'}. To use more, simulate with no do=, then pass "
            f"values from that table, such as table[{name!r}] + 1, with the same seed."
        )

    def rule(past: pd.DataFrame) -> Any:
        with np.errstate(all="ignore"):
            return evaluate(node, {column: past[column].to_numpy() for column in before}, np)

    return rule


def _follow(name: str, rule: Any, past: pd.DataFrame) -> Any:
    try:
        return rule(past)
    except (KeyError, AttributeError, TypeError, ValueError) as error:
        raise GmcjaxError(
            f"do, {name!r}: the rule failed ({type(error).__name__}: {error}). It gets a DataFrame "
            f"of what comes before {name} ({listing(past.columns) or 'nothing'}), and must return "
            "a value for each row, as lambda t: t['Z'] > 0 does."
        ) from error


def _settings(design: Design, name: str, given: Any, n: int, index: pd.Index) -> np.ndarray:
    """Return an intervention's one value, or its value for each row."""
    where = f"do, {name!r}"
    if isinstance(given, pd.Series) and len(given) == n and not given.index.equals(index):
        raise GmcjaxError(f"{where}: the Series has another index than the rows. Use .to_numpy().")
    try:
        values = np.array(given, float)
    except (TypeError, ValueError, OverflowError) as error:
        raise GmcjaxError(f"{where}: give a number, {n} numbers or a rule ({error}).") from error
    if values.shape not in ((), (n,)):
        raise GmcjaxError(f"{where}: give one value or {n}, not an array of shape {values.shape}.")
    support = family.support if (family := design[name].family) else Domain()
    allowed = Domain(support.low, support.high, closed=True, whole=support.whole)
    if (bad := ~allowed.holds(values)).any():
        raise GmcjaxError(f"{where} must be {allowed}, not {values[bad].flat[0]:g}.")
    return values
