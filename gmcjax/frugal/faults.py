"""Find, in NumPy, the first parameter that is out of bounds, and say so."""

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import lru_cache
from math import comb
from typing import Any

import numpy as np

from gmcjax.arguments import listing
from gmcjax.distributions.copulas.base import not_positive_definite
from gmcjax.distributions.over_visits import OverVisits
from gmcjax.errors import GmcjaxWarning, SpecError
from gmcjax.numerics.domains import CORRELATION, Domain
from gmcjax.numerics.interpreter import interpreted
from gmcjax.spec.design import Design, Predictor, Stated
from gmcjax.spec.links import Link
from gmcjax.spec.order import why_invalid
from gmcjax.spec.reasons import idle_ties, why_not_stated
from gmcjax.spec.visits import unroll

Columns = Mapping[str, np.ndarray]


def _is_known(stated: Stated, predictor: Predictor) -> bool:
    return predictor.name in stated.coefs or not predictor.terms


def require_coefficients(stated: Stated, predictors: Iterable[Predictor], task: str) -> None:
    if missing := list({p.where: p for p in predictors if not _is_known(stated, p)}):
        raise SpecError(
            f"To {task}, the spec needs coefficients for {'; '.join(missing[:6])}. Add them to "
            "'coeffs', or estimate them with model.fit(table)."
        )


def warn_if_not_stated(stated: Stated, effective: Design, stacklevel: int) -> None:
    """Warn where the coefficients of a model to estimate would not mean what they seem to."""

    def cautions(design: Design) -> list[str]:
        design = unroll(design)
        return [*filter(None, [why_not_stated(design)]), *idle_ties(design)]

    as_stated = cautions(stated.without_zeros().design)
    for caution in cautions(effective):
        if caution not in as_stated:
            caution = f"A coefficient that the spec states as 0 is free to vary here. So {caution}"
        warnings.warn(caution, GmcjaxWarning, stacklevel=stacklevel + 1)


def warn_if_invalid(design: Design, stacklevel: int) -> None:
    if reason := why_invalid(design):
        message = f"{reason} NUTS samples it as it is written."
        warnings.warn(message, GmcjaxWarning, stacklevel=stacklevel + 1)


def check_rows(
    stated: Stated, order: Sequence[str], values: Columns, skip: Iterable[str] = ()
) -> None:
    """Raise at the first fault in these rows. Parameters that need other columns are skipped."""
    design, skipped = stated.design, set(skip)
    for index, name in enumerate(order):
        variable = design[name]
        if variable.family is not None and name not in skipped:
            params = _checked(stated, variable.predictors, values)
            if (rule := variable.family.rule) and len(params) == len(variable.predictors):
                bad = ~np.asarray(rule[0](**{p.key: value for p, value in params.items()}))
                if bad.any():
                    raise SpecError(f"{name}: {rule[1]}, which fails{_rows(bad)}. Change them.")
        if name in design.members:
            _check_ties(stated, order[: index + 1], values)
        if name in values and (bad := ~np.isfinite(values[name])).any():
            if name in skipped:
                raise SpecError(
                    f"do, {name!r}: the rule gives no finite number{_rows(bad)}. Keep each "
                    "function, such as log or sqrt, to values where it is defined."
                )
            raise SpecError(
                f"{name}: its value overflows or cannot be computed{_rows(bad)}. Its parameters "
                "are too extreme there: use smaller coefficients."
            )


def _check_ties(stated: Stated, drawn: Sequence[str], values: Columns) -> None:
    design = stated.design
    params = _checked(stated, design.ties_among(drawn), values)
    tie_at: dict[Any, Predictor] = {tie.slot: tie for tie in params}
    if isinstance(design.copula, OverVisits):
        tie_at = design.copula.own_params(design.members.index(drawn[-1]), tie_at)
    pairs = {slot: tie for slot, tie in tie_at.items() if isinstance(slot, tuple)}
    members = sorted({member for pair in pairs for member in pair})
    if len(pairs) > 1 and len(pairs) == comb(len(members), 2):
        by_slot: dict[Any, np.ndarray] = {slot: params[tie] for slot, tie in pairs.items()}
        if (bad := not_positive_definite(by_slot, members)).any():
            keys = listing(tie.key for tie in pairs.values() if tie.terms)
            raise SpecError(
                f"copula: the correlations {keys} are not positive definite{_rows(bad)}: no "
                "variables can have them together. Move them toward 0."
            )


def _checked(
    stated: Stated, predictors: Iterable[Predictor], values: Columns
) -> dict[Predictor, np.ndarray]:
    params = {}
    for predictor in predictors:
        if not _is_known(stated, predictor) or not predictor.uses <= set(values):
            continue
        with np.errstate(all="ignore"):
            linear = np.asarray(predictor.linear(stated.coefs, values, np), float)
        params[predictor] = value = np.asarray(_in_numpy(predictor.link)(linear))
        if (bad := ~predictor.domain.holds(value)).any():
            first = value[bad].flat[0]
            raise SpecError(
                f"{predictor.where} must be {predictor.domain}, but is {first:g}{_rows(bad)}. "
                + _remedy(predictor, first)
            )
    return params


@lru_cache(maxsize=64)
def _in_numpy(link: Link) -> Callable[[np.ndarray], np.ndarray]:
    return interpreted(link.function)


def _rows(bad: np.ndarray) -> str:
    return f" in {bad.sum():,} of {bad.size:,} rows" if bad.ndim else ""


def _remedy(predictor: Predictor, value: float) -> str:
    if np.isnan(value):
        return "Keep each function, such as log or sqrt, to values where it is defined."
    if predictor.uses and (link := _link(predictor.domain)) and link != predictor.link.name:
        return f"Use the link {link!r}, or change the coefficients."
    return "Change its coefficients." if predictor.uses else "Change its value."


def _link(domain: Domain) -> str | None:
    if domain == CORRELATION:
        return "tanh"
    links = {(0.0, 1.0): "sigmoid", (0.0, np.inf): "exp", (1.0, np.inf): "one_plus_exp"}
    return links.get((domain.low, domain.high))
