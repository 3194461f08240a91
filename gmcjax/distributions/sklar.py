"""Sklar's theorem: margins and a copula make a joint law. Pure JAX, with no NumPyro."""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import reduce
from operator import and_
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Int

from gmcjax.distributions.copulas import boxes
from gmcjax.distributions.copulas.base import Copula, Params, Step
from gmcjax.distributions.margins.family import Family
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.gather import look_up
from gmcjax.numerics.scores import FAR, Rows


class Repeats(NamedTuple):
    """Rows that agree in a discrete member and in its parameters, and so share one interval."""

    picks: Int[Any, " distinct"]  # A row of each kind.
    places: Int[Any, " row"]  # Each row's place among those.


@jax.tree_util.register_dataclass
@dataclass(frozen=True)
class Margin:
    """A family at given parameters. A parameter outside its domain makes its row NaN."""

    family: Family = field(metadata={"static": True})
    params: Mapping[str, Rows]
    repeats: Repeats | None = None

    def value(self, score: Rows) -> Rows:
        return self._apply(self.family.value, score)

    def score(self, x: Rows) -> Rows:
        return barrier(self._apply(self.family.score, x))

    def log_density(self, x: Rows) -> Rows:
        return self._apply(self.family.log_density, x)

    def interval(self, x: Rows) -> boxes.Ends:
        """Return the normal scores between which a discrete margin takes the value `x`."""
        if self.repeats is None:
            return self.score(jnp.stack([x - 1, x]))
        picks, places = self.repeats

        def picked(rows: Rows) -> Rows:
            return look_up(jnp.broadcast_to(rows, x.shape), picks) if jnp.ndim(rows) else rows

        ends = Margin(self.family, jax.tree.map(picked, self.params)).interval(picked(x))
        return barrier(jnp.stack([look_up(end, places) for end in ends]))

    def _apply(self, function: Callable[..., Rows], x: Rows) -> Rows:
        """Call one of the family's functions. Some, such as a comparison, would swallow a NaN."""
        params = {k: self.family.domains[k].or_nan(p) for k, p in self.params.items()}
        sound = reduce(and_, (value == value for value in (x, *params.values())))
        if self.family.rule is not None:
            sound &= self.family.rule[0](**params)
        return jnp.where(sound, function(x, **params), jnp.nan)


@dataclass(frozen=True, kw_only=True)
class _Dropping(Copula):
    """`inner`, less a member's density in the rows where its parameter "~member" is set."""

    inner: Copula

    def can_be_last(self, member: int, among: Collection[int]) -> bool:
        return self.inner.can_be_last(member, among)

    def begin(self, member: int, score: Rows, params: Params) -> object:
        return self.inner.begin(member, score, params)

    def observe(self, state: object, member: int, score: Rows, params: Params) -> Step:
        step = self.inner.observe(state, member, score, params)
        dropped = params.get(f"~{member}", False)
        return step._replace(log_density=jnp.where(dropped, 0.0, step.log_density))

    def draw(self, state: object, member: int, noise: Rows, params: Params) -> tuple[Rows, object]:
        return self.inner.draw(state, member, noise, params)


def log_density(
    copula: Copula,
    margins: Sequence[Margin],
    values: Sequence[Rows],
    params: Params,
    nodes: boxes.Nodes | None = None,
    unseen: Mapping[int, Rows] | None = None,
    dropped: Mapping[int, Rows] | None = None,
) -> Rows:
    """Return the members' joint log density, which is a log mass in the discrete ones.

    The values have one shape. `nodes` is as in `boxes.log_likelihood`. Where a member is `unseen`,
    a discrete one is summed over, and a continuous one counts only by its quantile. Where that one
    is `dropped` too it is integrated over, which needs all members after it to be so.
    """
    independent, unseen = copula.name == "independence", unseen or {}
    total, points, intervals = jnp.zeros(()), {}, {}
    for member, (margin, x) in enumerate(zip(margins, values, strict=True)):
        gap = unseen.get(member)
        if independent or not margin.family.discrete:
            total += (
                margin.log_density(x) if gap is None else jnp.where(gap, 0.0, margin.log_density(x))
            )
        if independent:
            continue
        if not margin.family.discrete:
            points[member] = margin.score(x)
        elif gap is None:
            intervals[member] = margin.interval(x)
        else:
            whole = jnp.stack([jnp.full_like(x, -FAR), jnp.full_like(x, FAR)])
            intervals[member] = jnp.where(gap, whole, margin.interval(x))
    if dropped:
        copula = _Dropping(copula.size, inner=copula)
        params = {**params, **{f"~{member}": rows for member, rows in dropped.items()}}
    return total + boxes.log_likelihood(copula, points, intervals, params, nodes)
