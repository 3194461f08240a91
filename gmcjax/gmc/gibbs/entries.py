"""The Gibbs block for u, one entry of all rows at a time, with any factors integrated out."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.density import ComponentLaws, Labels, Latent
from gmcjax.gmc.model.state import FAR, Cells
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.numerics.compiling import barrier, on_cpu
from gmcjax.numerics.draws import log_normal_mass, truncated_normal
from gmcjax.numerics.gather import look_up, take
from gmcjax.numerics.linalg import apply

Entry = Float[Array, " row"]
Pair = tuple[Latent, Latent]  # u, and the offset of the regression layer if there is one.
Bounds = Callable[[Array, Pair], Float[Array, "2 row"]]


class Conditional(NamedTuple):
    """In each component, the regression of an entry on the others."""

    slope: Float[Array, "*latent comp other"]
    intercept: Float[Array, "*latent comp"]
    sd: Float[Array, "*latent comp"]

    def of_rows(self, j: Array, u: Latent, label: Labels) -> tuple[Entry, Entry]:
        """Return each row's mean and sd for entry j."""
        slope, intercept, sd = (look_up(x, j) for x in self)
        # One product for all components is faster than gathering each row's slopes.
        mean = take(slope @ u, label[None], 0)[0] + look_up(intercept, label)
        return barrier(mean), barrier(look_up(sd, label))


def conditionals(laws: ComponentLaws) -> Conditional:
    own = np.eye(laws.mean.shape[1], dtype=bool)
    variance = 1 / jnp.where(own, laws.precision, 0).sum(2)
    slope = jnp.where(own, 0, -laws.precision * variance[..., None])
    intercept = laws.mean - apply(slope, laws.mean)
    return barrier(Conditional(slope.swapaxes(0, 1), intercept.T, jnp.sqrt(variance).T))


class Parents(NamedTuple):
    """What the step needs in order to move an entry on which the regression layer depends."""

    feeds: Bool[Array, " latent"]
    order: Int[Array, " latent"]  # The first of these are
    moved: Int[Array, ""]  # the parents that move in this sweep.
    offset_at: Callable[[Latent], Latent]  # From u.
    log_density: Callable[[Latent], Entry]
    log_uniforms: Latent


def draw_entries(
    uniforms: Latent,
    start: Pair,
    effects: Latent | None,
    label: Labels,
    cells: Cells,
    given: Conditional,
    knots: Float[Array, "ordered knot"],
    parents: Parents | None = None,
) -> Pair:
    """Draw every entry of u in turn: a normal, truncated so that z stays in its cell.

    A utility lies above its best rival if it won, and below that if it lost. The rivals are the
    column's other utilities and its reference level's 0. For one of the `parents` that draw is a
    Metropolis proposal, since it moves the offset.
    """
    d, ordered = len(uniforms), len(knots)
    owns = cells.owns.astype(float)
    rivals = ((owns.T @ owns > 0) & ~np.eye(d, dtype=bool))[:, ordered:]
    scores = barrier(jnp.stack([cells.low[:ordered], cells.high[:ordered]]))
    warped = barrier(rewarp(scores, GRID, knots, barrier))

    def of_ordered(j: Array, now: Pair) -> Float[Array, "2 row"]:
        return lax.dynamic_index_in_dim(warped, j, 1, False, allow_negative_indices=False)

    def of_utility(j: Array, now: Pair) -> Float[Array, "2 row"]:
        parts = [part for part in (*now, effects) if part is not None]
        z = (reduce(jnp.add, (part[a] for part in parts)) for a in range(ordered, d))
        best = reduce(
            jnp.maximum, (jnp.where(*x, 0) for x in zip(look_up(rivals, j), z, strict=True))
        )
        limited = look_up(cells.outcome, j) == np.array([[1], [-1]])
        return jnp.where(limited, barrier(best), np.array([[-FAR], [FAR]]))

    def of_either(j: Array, now: Pair) -> Float[Array, "2 row"]:
        return lax.cond(j < ordered, of_ordered, of_utility, j, now)

    def propose(bounds_of: Bounds, j: Array, now: Pair) -> tuple[Entry, Entry, Entry, Array]:
        (u, offset), bounds = now, bounds_of(j, now)
        for shift in (effects, offset):
            bounds = bounds if shift is None else bounds - look_up(shift, j)
        bounds, (mean, sd) = barrier(bounds), given.of_rows(j, u, label)
        return barrier(truncated_normal(look_up(uniforms, j), mean, sd, *bounds)), mean, sd, bounds

    def gibbs(bounds_of: Bounds, j: Array, u: Latent) -> Latent:
        entry = propose(bounds_of, j, (u, start[1]))[0]
        kept = entry if parents is None else lax.select(parents.feeds[j], look_up(u, j), entry)
        return _with_entry(u, kept, j)

    def metropolis(parents: Parents, turn: Array, now: Pair) -> Pair:
        (u, offset), j = now, parents.order[turn]
        entry, mean, sd, bounds = propose(of_any, j, now)
        proposed = _with_entry(u, entry, j)
        new = barrier(parents.offset_at(proposed))
        # A target keeps its z, or in a gap its u.
        proposed = barrier(proposed - jnp.where(cells.gaps, 0, new - offset))
        means = barrier(jnp.stack([mean, given.of_rows(j, proposed, label)[0]]))
        errors = barrier((jnp.stack([entry, look_up(u, j)]) - means) / sd)
        forth, back = barrier(errors**2 / 2 + log_normal_mass(means, sd, *bounds))
        before, after = parents.log_density(jnp.hstack([u, proposed])).reshape(2, -1)
        accept = barrier(look_up(parents.log_uniforms, j) < after - before + forth - back)
        return jnp.where(accept, proposed, u), jnp.where(accept, new, offset)

    u, of_any = start[0], of_either if 0 < ordered < d else of_ordered if ordered else of_utility
    # One loop compiles sooner, but a GPU would wait for the host at each of its branches.
    loops = [(0, d, of_any)] if on_cpu() else [(0, ordered, of_ordered), (ordered, d, of_utility)]
    for first, stop, bounds_of in loops:
        if first < stop:
            u = lax.fori_loop(first, stop, partial(gibbs, bounds_of), u)
    if parents is None:
        return u, start[1]
    return lax.fori_loop(0, parents.moved, partial(metropolis, parents), (u, start[1]))


def _with_entry(u: Latent, entry: Entry, j: Array) -> Latent:
    return lax.dynamic_update_index_in_dim(u, entry, j, 0, allow_negative_indices=False)
