"""Sklar's theorem: margins and a copula make a joint law. Pure JAX, with no NumPyro."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_

import jax
import jax.numpy as jnp

from gmcjax.distributions.copulas import boxes
from gmcjax.distributions.copulas.base import Copula, Params
from gmcjax.distributions.margins.family import Family
from gmcjax.numerics.scores import Rows


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Margin:
    """A family at given parameters. A parameter outside its domain makes its row NaN."""

    family: Family = field(metadata={"static": True})
    params: Mapping[str, Rows]

    def value(self, score: Rows) -> Rows:
        return self._apply(self.family.value, score)

    def score(self, x: Rows) -> Rows:
        return self._apply(self.family.score, x)

    def log_density(self, x: Rows) -> Rows:
        return self._apply(self.family.log_density, x)

    def interval(self, x: Rows) -> boxes.Ends:
        """Return the normal scores between which a discrete margin takes the value `x`."""
        return self.score(jnp.stack([x - 1, x]))

    def _apply(self, function: Callable[..., Rows], x: Rows) -> Rows:
        """Call one of the family's functions. Some, such as a comparison, would swallow a NaN."""
        params = {k: self.family.domains[k].or_nan(p) for k, p in self.params.items()}
        sound = reduce(and_, (value == value for value in (x, *params.values())))
        if self.family.rule is not None:
            sound &= self.family.rule[0](**params)
        return jnp.where(sound, function(x, **params), jnp.nan)


def log_density(
    copula: Copula,
    margins: Sequence[Margin],
    values: Sequence[Rows],
    params: Params,
    nodes: boxes.Nodes | None = None,
) -> Rows:
    """Return the members' joint log density, which is a log mass in the discrete ones.

    The values have one shape. `nodes` is as in `boxes.log_likelihood`.
    """
    independent = copula.name == "independence"
    total, points, intervals = jnp.zeros(()), {}, {}
    for member, (margin, x) in enumerate(zip(margins, values, strict=True)):
        if independent:
            total += margin.log_density(x)
        elif margin.family.discrete:
            intervals[member] = margin.interval(x)
        else:
            total += margin.log_density(x)
            points[member] = margin.score(x)
    return total + boxes.log_likelihood(copula, points, intervals, params, nodes)
