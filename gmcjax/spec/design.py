"""A checked spec with stated margins.

A `Design` holds the structure and no coefficient. It is hashable, so models that differ only in
their coefficients share compiled code.
"""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, reduce
from operator import mul
from types import ModuleType
from typing import Any, NamedTuple

from jax.tree_util import register_static
from jaxtyping import Float

from gmcjax.distributions.copulas.base import Copula, Slot
from gmcjax.distributions.margins.family import Family
from gmcjax.numerics.domains import Domain
from gmcjax.numerics.scores import Rows
from gmcjax.spec.expressions import evaluate, names_in
from gmcjax.spec.formulas import Term
from gmcjax.spec.links import Link

Coefficients = Mapping[str, Float[Any, "term *#row"]]  # By the predictor's name.


def trace_name(name: str) -> str:
    """Return a name that xarray and netCDF can hold: to them a slash starts a group."""
    return name.replace("/", "_")


@dataclass(frozen=True)
class Predictor:
    """One parameter: link(sum of coefficient * term)."""

    owner: str
    key: str
    terms: tuple[Term, ...]
    link: Link
    domain: Domain
    held: bool = False  # A fit leaves it as stated.
    slot: Slot | None = None  # Its place in the copula, if it has one.
    left: str = field(default="", compare=False)  # The formula's left side.

    @property
    def name(self) -> str:
        return trace_name(f"{self.owner}_{self.key}")

    @property
    def where(self) -> str:
        return f"{self.owner}, {self.key!r}"

    @cached_property
    def uses(self) -> frozenset[str]:
        return frozenset(n for term in self.terms for factor in term for n in names_in(factor))

    def columns(self, values: Mapping[str, Any], xp: ModuleType) -> list[Any]:
        """Return each term's values, computed with NumPy or jax.numpy."""
        factors = ([evaluate(factor, values, xp) for factor in term] for term in self.terms)
        return [reduce(mul, term) if term else 1.0 for term in factors]

    def linear(self, coefs: Mapping[str, Any], values: Mapping[str, Any], xp: ModuleType) -> Rows:
        parts = [coefs[self.name][k] * x for k, x in enumerate(self.columns(values, xp))]
        return sum(parts[1:], parts[0]) if parts else xp.zeros(())

    def value(self, coefs: Mapping[str, Any], values: Mapping[str, Any], xp: ModuleType) -> Rows:
        return self.link.function(self.linear(coefs, values, xp))


def used_by(predictors: Iterable[Predictor]) -> set[str]:
    return {name for predictor in predictors for name in predictor.uses}


@dataclass(frozen=True)
class Variable:
    """A variable with no family is a covariate that the caller gives."""

    name: str
    family: Family | None
    predictors: tuple[Predictor, ...] = ()

    @property
    def parents(self) -> set[str]:
        return used_by(self.predictors)


def column_name(variable: str, visit: int) -> str:
    return f"{variable}_{visit}"


@dataclass(frozen=True)
class Visits:
    """The variables that each of `count` visits has, in the spec's order."""

    count: int
    names: tuple[str, ...]
    events: tuple[str, ...] = ()  # Those that end follow-up,
    censoring: tuple[str, ...] = ()  # and those of them that a true effect sets to 0.
    memory: float | None = None


@register_static
@dataclass(frozen=True)
class Design:
    """With `visits` it is written once for them all. The engines take it from `visits.unroll`."""

    variables: tuple[Variable, ...]
    copula: Copula | None = None
    members: tuple[str, ...] = ()
    ties: tuple[Predictor, ...] = ()  # The copula's parameters.
    treatments: tuple[str, ...] = ()  # Parents that the copula is not conditional on.
    visits: Visits | None = None
    events: tuple[str, ...] = ()  # Once unrolled, the columns of `visits.events`,
    censoring: tuple[str, ...] = ()  # and of `visits.censoring`.

    @cached_property
    def names(self) -> tuple[str, ...]:
        return tuple(variable.name for variable in self.variables)

    @property
    def predictors(self) -> tuple[Predictor, ...]:
        return (*(p for variable in self.variables for p in variable.predictors), *self.ties)

    @property
    def given_members(self) -> list[str]:
        return [name for name in self.members if self[name].family is None]

    def __getitem__(self, name: str) -> Variable:
        return self.variables[self.names.index(name)]

    def ties_among(self, names: Iterable[str]) -> list[Predictor]:
        """Return the copula's parameters that the joint law of these variables involves."""
        known = set(names)
        present = {index for index, member in enumerate(self.members) if member in known}
        return [
            tie
            for tie in self.ties
            if self.copula and tie.slot is not None and self.copula.involves(tie.slot, present)
        ]

    def changed(self, change: Callable[[Predictor], Predictor]) -> "Design":
        variables = (
            replace(v, predictors=tuple(map(change, v.predictors))) for v in self.variables
        )
        return replace(self, variables=tuple(variables), ties=tuple(map(change, self.ties)))


class Stated(NamedTuple):
    """A design, and the coefficients of those predictors for which they are known."""

    design: Design
    coefs: Coefficients

    def without_zeros(self) -> "Stated":
        """Drop the terms whose coefficient is 0, which are no dependence."""
        keep = {name: (c != 0).any(tuple(range(1, c.ndim))) for name, c in self.coefs.items()}

        def prune(p: Predictor) -> Predictor:
            if p.name not in keep:
                return p
            flags = zip(p.terms, keep[p.name], strict=True)
            return replace(p, terms=tuple(term for term, kept in flags if kept))

        return Stated(self.design.changed(prune), {n: c[keep[n]] for n, c in self.coefs.items()})
