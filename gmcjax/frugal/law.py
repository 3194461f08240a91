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
from gmcjax.spec.expressions import Node, evaluate, names_in
from gmcjax.spec.modifiers import effective_copula
from gmcjax.spec.order import member_order

Named = Mapping[str, Float[Any, "*#row"]]  # NumPy or JAX arrays, by name.
UNSEEN, DROPPED = "~unseen", "~dropped"  # After a column's name, its masks. No name has a tilde.
REPEATS = "~repeats"  # Likewise, its `sklar.Repeats`.


def tie_values(ties: Iterable[Predictor], coefs: Named, values: Named) -> dict[Slot, Rows]:
    return {
        t.slot: t.domain.or_nan(t.value(coefs, values, jnp)) for t in ties if t.slot is not None
    }


def margin(variable: Variable, coefs: Named, values: Named) -> sklar.Margin:
    """Return a variable's stated law, given its parents' values."""
    assert variable.family is not None
    params = {p.key: p.value(coefs, values, jnp) for p in variable.predictors}
    return sklar.Margin(variable.family, params, values.get(variable.name + REPEATS))


def draws_jointly(design: Design) -> bool:
    """Tell whether the copula can take its fast path.

    That path lets the parameters move even the first member, so none may depend on a treatment.
    """
    copula = effective_copula(design)
    has_one = copula and type(copula).draw_jointly is not Copula.draw_jointly
    return bool(has_one) and not used_by(design.ties) and not design.given_members


def draw_values(
    design: Design,
    order: tuple[str, ...],
    coefs: Named,
    noise: Named,
    fixed: Named,
    stock: Stock | None = None,
    rules: tuple[tuple[str, Node], ...] = (),
) -> dict[str, Rows]:
    """Turn independent standard normals into each variable's value.

    A variable in `fixed` takes that value and keeps its score, so all arms share their noise. So
    does one with a rule, in which its own name is the value that it would have had.
    """
    scores: dict[str, Rows] = {name: x for name, x in noise.items() if name not in design.members}
    values: dict[str, Rows] = {}
    members, rule_of = _member_scores(design, order, coefs, noise, stock, values), dict(rules)
    for name in order:
        rule = rule_of.get(name)
        if name in fixed:
            values[name] = fixed[name]
        elif rule is None or name in names_in(rule):
            while name not in scores:
                scores.update([next(members)])
            values[name] = margin(design[name], coefs, values).value(scores[name])
        if rule is not None:
            values[name] = evaluate(rule, values, jnp)
    return values


def _member_scores(
    design: Design,
    order: tuple[str, ...],
    coefs: Named,
    noise: Named,
    stock: Stock | None,
    values: Named,
) -> Iterator[tuple[str, Rows]]:
    """Yield the members' scores in turn, while the caller adds to `values`."""
    copula, place, tied = effective_copula(design), design.members.index, member_order(design)
    assert copula is not None
    tied = tied[: max(count for count, name in enumerate(tied, 1) if name in order)]

    def params(names: Sequence[str]) -> dict[Slot, Rows]:
        return tie_values(design.ties_among(names), coefs, values)

    if stock is not None:
        yield from zip(
            design.members, copula.draw_jointly(stock, params(design.members)), strict=True
        )
        return
    yield tied[0], noise[tied[0]]  # It needs no parameter, so a parameter may descend from it.
    if used_by(design.ties_among(tied)) <= set(values):
        scores = copula.draw_all({place(name): noise[name] for name in tied}, params(tied))
        yield from zip(tied[1:], scores[1:], strict=True)
        return
    state = copula.begin(place(tied[0]), noise[tied[0]], params(tied[:2]))
    for count, name in enumerate(tied[1:], 2):
        score, state = copula.draw(state, place(name), noise[name], params(tied[:count]))
        yield name, score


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
    """Return each row's log density, or log mass, given any covariates that have no family.

    Cells that `values` marks as `UNSEEN` add no density of their own: see `gaps.py`.
    """
    total = jnp.zeros_like(values[design.names[0]])
    for variable in design.variables:
        if variable.family is not None and variable.name not in design.members:
            own = margin(variable, coefs, values).log_density(values[variable.name])
            unseen = values.get(variable.name + UNSEEN)
            total += own if unseen is None else jnp.where(unseen, 0.0, own)
    if (copula := effective_copula(design)) is None:
        return total
    margins = [margin(design[name], coefs, values) for name in design.members]
    members, params = [values[n] for n in design.members], tie_values(design.ties, coefs, values)
    unseen_members, dropped = (
        {i: values[name + mark] for i, name in enumerate(design.members) if name + mark in values}
        for mark in (UNSEEN, DROPPED)
    )
    return total + sklar.log_density(
        copula, margins, members, params, nodes, unseen_members, dropped
    )
