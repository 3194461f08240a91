"""What Metropolis steps need to know of cells: how wide they are, and whether z lies in them."""

from functools import reduce

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float

from gmcjax.gmc.model.density import Latent
from gmcjax.gmc.model.state import Cells
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.gather import look_up


def widths(cells: Cells) -> Latent:
    """Return each cell's share of its column's observed values: 1 for a gap or a utility."""
    return (lax.erf(cells.high * 0.5**0.5) - lax.erf(cells.low * 0.5**0.5)) / 2


def agrees(
    z: Latent, held: Bool[Array, "latent row"], cells: Cells, knots: Float[Array, "ordered knot"]
) -> Bool[Array, " row"]:
    """Tell in which rows all entries but the `held` ones lie in their cells."""
    ordered = len(knots)
    score, utility = rewarp(z[:ordered], knots, GRID, barrier), barrier(z[ordered:])
    within = held[:ordered] | (cells.low[:ordered] <= score) & (score <= cells.high[:ordered])
    found = list(barrier(within))
    if len(utility):
        owns, outcome = cells.owns[:, ordered:], cells.outcome[ordered:]
        own = (jnp.where(o[:, None], x, 0) for o, x in zip(owns.T, utility, strict=True))
        best = look_up(barrier(reduce(jnp.maximum, own, jnp.zeros(()))), barrier(owns.argmax(0)))
        found += list(barrier((outcome == 0) | ((utility >= best) == (outcome > 0))))
    return reduce(jnp.logical_and, found)
