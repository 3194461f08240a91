"""The law of a row, in pure JAX: from noise to values, and from values to their log likelihood.

A parameter outside its domain makes its row NaN. `faults.py` then finds the cause.
"""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import jax.numpy as jnp
from jaxtyping import Float

from gmcjax.distributions import sklar
from gmcjax.distributions.copulas import boxes
from gmcjax.distributions.copulas.base import Copula, Slot, Stock
from gmcjax.numerics.scores import Rows
from gmcjax.spec.design import Design, Predictor, Variable, used_by

Named = Mapping[str, Float[Any, "*#row"]]  # NumPy or JAX arrays, by name.


def tie_values(ties: Iterable[Predictor], coefs: Named, values: Named) -> dict[Slot, Rows]:
    return {
        t.slot: t.domain.or_nan(t.value(coefs, values, jnp)) for t in ties if t.slot is not None
    }


def margin(variable: Variable, coefs: Named, values: Named) -> sklar.Margin:
    """Return a variable's stated law, given its parents' values."""
    assert variable.family is not None
    params = {p.key: p.value(coefs, values, jnp) for p in variable.predictors}
    return sklar.Margin(variable.family, params)


def draws_jointly(design: Design) -> bool:
    """Tell whether the copula can take its fast path.

    That path lets the parameters move even the first member, so none may depend on a treatment.
    """
    has_one = design.copula and type(design.copula).draw_jointly is not Copula.draw_jointly
    return bool(has_one) and not used_by(design.ties)


def draw_values(
    design: Design,
    order: tuple[str, ...],
    coefs: Named,
    noise: Named,
    fixed: Named,
    stock: Stock | None = None,
) -> dict[str, Rows]:
    """Turn independent standard normals into each variable's value.

    A variable in `fixed` takes that value and keeps its score, so all arms share their noise.
    """
    scores: dict[str, Rows] = dict(noise)
    values: dict[str, Rows] = {}
    members = _member_scores(design, order, coefs, noise, stock, values)
    for name in order:
        if name in design.members:
            scores[name] = next(members)
        if name in fixed:
            values[name] = fixed[name]
        else:
            values[name] = margin(design[name], coefs, values).value(scores[name])
    return values


def _member_scores(
    design: Design,
    order: tuple[str, ...],
    coefs: Named,
    noise: Named,
    stock: Stock | None,
    values: Named,
) -> Iterator[Rows]:
    """Yield the members' scores in turn, while the caller adds to `values`."""
    copula, place = design.copula, design.members.index
    assert copula is not None
    tied = [name for name in order if name in design.members]

    def params(names: Sequence[str]) -> dict[Slot, Rows]:
        return tie_values(design.ties_among(names), coefs, values)

    if stock is not None:
        scores = copula.draw_jointly(stock, params(design.members))
        yield from (scores[place(name)] for name in tied)
        return
    yield noise[tied[0]]  # It needs no parameter, so a parameter may descend from it.
    if used_by(design.ties_among(tied)) <= set(values):
        yield from copula.draw_all({place(name): noise[name] for name in tied}, params(tied))[1:]
        return
    state = copula.begin(place(tied[0]), noise[tied[0]], params(tied[:2]))
    for count, name in enumerate(tied[1:], 2):
        score, state = copula.draw(state, place(name), noise[name], params(tied[:count]))
        yield score


def values_at(
    design: Design, coefs: Named, scores: Named, wanted: Collection[str]
) -> dict[str, Rows]:
    """Return the values at given scores, for variables that include their own ancestors."""
    values: dict[str, Rows] = {}
    for variable in design.variables:
        if variable.name in wanted:
            values[variable.name] = margin(variable, coefs, values).value(scores[variable.name])
    return values


def copula_log_density(design: Design, coefs: Named, scores: Named, values: Named) -> Rows:
    if design.copula is None:
        return jnp.zeros(())
    members = {index: scores[name] for index, name in enumerate(design.members)}
    return design.copula.absorb(members, tie_values(design.ties, coefs, values))[0]


def discrete_members(design: Design) -> list[str]:
    """Return the members whose likelihood is the probability of an interval."""
    if design.copula is None or design.copula.name == "independence":
        return []
    return [name for name in design.members if (f := design[name].family) and f.discrete]


def log_likelihood(
    design: Design, coefs: Named, values: Named, nodes: boxes.Nodes | None = None
) -> Rows:
    """Return each row's log density, or log mass, given any covariates that have no family."""
    total = jnp.zeros_like(values[design.names[0]])
    for variable in design.variables:
        if variable.family is not None and variable.name not in design.members:
            total += margin(variable, coefs, values).log_density(values[variable.name])
    if design.copula is None:
        return total
    margins = [margin(design[name], coefs, values) for name in design.members]
    members, params = [values[n] for n in design.members], tie_values(design.ties, coefs, values)
    return total + sklar.log_density(design.copula, margins, members, params, nodes)
