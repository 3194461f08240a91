"""The Gibbs block for u, one entry of all rows at a time, with any factors integrated out."""

from collections.abc import Callable
from functools import partial, reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from gmcjax.gmc.model.density import ComponentLaws, Labels, Latent
from gmcjax.gmc.model.state import FAR, Cells
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.numerics.compiling import barrier, on_cpu
from gmcjax.numerics.draws import truncated_normal
from gmcjax.numerics.gather import look_up, take
from gmcjax.numerics.linalg import apply

Entry = Float[Array, " row"]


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


def draw_entries(
    uniforms: Latent,
    u: Latent,
    shift: Latent | None,
    label: Labels,
    cells: Cells,
    given: Conditional,
    knots: Float[Array, "ordered knot"],
) -> Latent:
    """Draw every entry of u in turn: a normal, truncated so that z = u + shift stays in its cell.

    A utility lies above its best rival if it won, and below that if it lost. The rivals are the
    column's other utilities and its reference level's 0.
    """
    d, ordered = len(u), len(knots)
    owns = cells.owns.astype(float)
    rivals = ((owns.T @ owns > 0) & ~np.eye(d, dtype=bool))[:, ordered:]
    scores = barrier(jnp.stack([cells.low[:ordered], cells.high[:ordered]]))
    warped = barrier(rewarp(scores, GRID, knots, barrier))

    def of_ordered(j: Array, u: Latent) -> Float[Array, "2 row"]:
        return lax.dynamic_index_in_dim(warped, j, 1, False, allow_negative_indices=False)

    def of_utility(j: Array, u: Latent) -> Float[Array, "2 row"]:
        z = (u[a] if shift is None else u[a] + shift[a] for a in range(ordered, d))
        best = reduce(
            jnp.maximum, (jnp.where(*x, 0) for x in zip(look_up(rivals, j), z, strict=True))
        )
        limited = look_up(cells.outcome, j) == np.array([[1], [-1]])
        return jnp.where(limited, barrier(best), np.array([[-FAR], [FAR]]))

    def of_either(j: Array, u: Latent) -> Float[Array, "2 row"]:
        return lax.cond(j < ordered, of_ordered, of_utility, j, u)

    def step(bounds_of: Callable[[Array, Latent], Array], j: Array, u: Latent) -> Latent:
        bounds = bounds_of(j, u)
        # Bounds travel as slices of one array: a loop that overwrites its input is not vectorised.
        bounds = barrier(bounds if shift is None else bounds - look_up(shift, j))
        entry = truncated_normal(look_up(uniforms, j), *given.of_rows(j, u, label), *bounds)
        return lax.dynamic_update_index_in_dim(
            u, barrier(entry), j, 0, allow_negative_indices=False
        )

    # One loop compiles sooner, but a GPU would wait for the host at each of its branches.
    if 0 < ordered < d and on_cpu():
        return lax.fori_loop(0, d, partial(step, of_either), u)
    for start, stop, bounds_of in (0, ordered, of_ordered), (ordered, d, of_utility):
        if start < stop:
            u = lax.fori_loop(start, stop, partial(step, bounds_of), u)
    return u
