"""One linear model's columns: computed from its terms, standardised, checked and fitted."""

from collections.abc import Hashable, Mapping
from math import prod
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from gmcjax.arguments import listing
from gmcjax.errors import TableError
from gmcjax.spec.expressions import evaluate, names_in
from gmcjax.spec.formulas import INTERCEPT, Term, label

# Columns of unit length count as collinear when a combination of them is shorter than this. The
# inner products of all subsets lose twice as many digits, which leaves six.
COLLINEAR = 1e-5

Vector = Float[np.ndarray, " row"]


class Rows(NamedTuple):
    """Numeric columns by name."""

    values: Mapping[Any, Vector]
    length: int

    def take(self, chosen: np.ndarray) -> "Rows":
        return Rows({name: column[chosen] for name, column in self.values.items()}, len(chosen))


def name_of(term: Term) -> Hashable:
    """Return a bare column's own name, or else the term's text."""
    return term[0].leaf if len(term) == 1 and term[0].kind == "name" else label(term)


def columns_in(terms: tuple[Term, ...]) -> list[Hashable]:
    names = (name for term in terms for factor in term for name in sorted(names_in(factor)))
    return list(dict.fromkeys(names))


def check_varies(where: str, name: Hashable, column: Vector) -> None:
    if np.ptp(column) <= 1e-14 * np.abs(column).max():
        raise TableError(
            f"{where}: {name!r} is constant, {column[0]:g} in every row, so it tells nothing. "
            "Leave it out."
        )


class Design:
    """The terms of a model, on the scale of the rows that it is fitted to."""

    def __init__(self, where: str, terms: tuple[Term, ...], rows: Rows) -> None:
        self.where, self.terms = where, terms
        if rows.length < len(terms) + 2:
            raise TableError(
                f"{where}: {len(terms)} coefficients need at least {len(terms) + 2} rows, and "
                f"there are {rows.length}. Use fewer predictors or more rows."
            )
        raw = self._evaluate(rows)
        for term, column in zip(terms, raw.T, strict=True):
            if term:
                check_varies(where, name_of(term), column)
        # Centring leaves the span alone only beside an intercept.
        self._origin = raw.mean(0) * [bool(term) and INTERCEPT in terms for term in terms]
        self._unit = np.hypot.reduce(raw - self._origin)
        self.matrix: Float[np.ndarray, "row term"] = (raw - self._origin) / self._unit

    def at(self, new: Rows) -> Float[np.ndarray, "new term"]:
        return (self._evaluate(new) - self._origin) / self._unit

    def solve(self, y: Vector) -> Float[np.ndarray, " term"]:
        return np.linalg.lstsq(self.matrix, y)[0]

    def check(self, response: Hashable, y: Vector) -> None:
        """Refuse collinear terms, and terms that leave no noise in the response."""
        _, lengths, directions = np.linalg.svd(self.matrix, full_matrices=False)
        if (null := directions[lengths < COLLINEAR]).size:
            raise TableError(
                f"{self.where}: {self._involved(np.abs(null).max(0))} are collinear: one is a "
                "linear function of the others, or nearly. Leave one out; if they are powers of "
                "one column, centre it first."
            )
        spread = y - y.mean()
        target = (spread if INTERCEPT in self.terms else y) / np.hypot.reduce(spread)
        coefficients = self.solve(target)
        if np.linalg.norm(target - self.matrix @ coefficients) < COLLINEAR:
            raise TableError(
                f"{self.where}: the response {response!r} is collinear with "
                f"{self._involved(np.abs(coefficients))}, which leaves no noise to judge a model "
                "by. Leave out any column that was computed from the response."
            )

    def _involved(self, sizes: Float[np.ndarray, " term"]) -> str:
        pairs = zip(self.terms, sizes > 100 * COLLINEAR * sizes.max(), strict=True)
        return listing((repr(name_of(term)) for term, large in pairs if large), most=12)

    def _evaluate(self, rows: Rows) -> Float[np.ndarray, "row term"]:
        raw = np.empty((rows.length, len(self.terms)))
        for k, term in enumerate(self.terms):
            with np.errstate(all="ignore"):
                raw[:, k] = prod(evaluate(factor, rows.values, np) for factor in term)
            if (bad := ~np.isfinite(raw[:, k])).any():
                first = (f"{n} = {rows.values[n][bad.argmax()]:g}" for n in columns_in((term,)))
                raise TableError(
                    f"{self.where}: {label(term)!r} is not finite in {bad.sum():,} rows, as where "
                    f"{listing(first)}. Change the term, or drop those rows."
                )
        return raw
