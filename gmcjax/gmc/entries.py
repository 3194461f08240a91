"""Gibbs blocks for z, one entry of all rows at a time, with the factors integrated out.

Given eta, an entry or its warp could move only as far as the noise allows. Given the other
entries it moves as far as they leave it unexplained, which is often several times further.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc import warps
from gmcjax.gmc.rows import Labels, Latent, Laws, take
from gmcjax.gmc.state import FAR, Cells
from gmcjax.numerics.compiling import settle
from gmcjax.numerics.draws import truncated_normal
from gmcjax.numerics.linalg import apply

Entry = Float[Array, " row"]


class Conditional(NamedTuple):
    """In each component, the regression of an entry on the others."""

    slope: Float[Array, "*latent comp other"]
    intercept: Float[Array, "*latent comp"]
    sd: Float[Array, "*latent comp"]

    def of_rows(self, j: Array, z: Latent, label: Labels) -> tuple[Entry, Entry]:
        """Return each row's mean and sd for entry j."""
        # One product for all components is faster than gathering each row's slopes.
        mean = take(self.slope[j] @ z, label[None], 0)[0] + take(self.intercept[j], label, 0)
        return settle(mean), settle(take(self.sd[j], label, 0))


def conditionals(laws: Laws) -> Conditional:
    own = np.eye(laws.mean.shape[1], dtype=bool)
    variance = 1 / jnp.where(own, laws.precision, 0).sum(2)
    slope = jnp.where(own, 0, -laws.precision * variance[..., None])
    intercept = laws.mean - apply(slope, laws.mean)
    return Conditional(slope.swapaxes(0, 1), intercept.T, jnp.sqrt(variance).T)


def draw_entries(
    u: Latent,
    z: Latent,
    label: Labels,
    cells: Cells,
    laws: Laws,
    knots: Float[Array, "ordered knot"],
    proposals: warps.Proposals | None = None,
) -> tuple[Latent, Float[Array, "ordered knot"]]:
    """Draw every entry of z in turn, and the warps too if there are `proposals` for them."""
    given = conditionals(laws)
    z, knots = draw_ordered(u, z, label, cells, given, knots, proposals)
    return draw_utilities(u, z, label, cells, given, len(knots)), knots


def draw_ordered(
    u: Latent,
    z: Latent,
    label: Labels,
    cells: Cells,
    given: Conditional,
    knots: Float[Array, "ordered knot"],
    proposals: warps.Proposals | None = None,
) -> tuple[Latent, Float[Array, "ordered knot"]]:
    """Draw each ordered entry, a normal truncated to its cell, and then its warp if asked."""

    def step(z: Latent, j: Array) -> tuple[Latent, Array]:
        mean, sd = given.of_rows(j, z, label)
        # Bounds travel as slices of one array: a loop that overwrites its input is not vectorised.
        low, high = scores = settle(jnp.stack([cells.low[j], cells.high[j]]))
        bounds = settle(warps.rewarp(scores, warps.GRID, knots[j]))
        entry, moved = settle(truncated_normal(u[j], mean, sd, *bounds)), knots[j]
        if proposals is not None:
            seen = (low > -FAR) | (high < FAR)
            sums = warps.sum_ramps(entry, mean, sd, seen, knots[j])
            moved = warps.draw_knots(proposals.normal[j], proposals.log_uniform[j], sums, knots[j])
            entry = jnp.where(seen, settle(warps.rewarp(entry, knots[j], moved)), entry)
        return z.at[j].set(entry), moved

    return lax.scan(step, z, jnp.arange(len(knots))) if len(knots) else (z, knots)


def draw_utilities(
    u: Latent, z: Latent, label: Labels, cells: Cells, given: Conditional, ordered: int
) -> Latent:
    """Draw each utility: above its best rival if it won, and below that if it lost.

    The rivals are the column's other utilities and its reference level's 0.
    """
    owns = cells.owns[:, ordered:].astype(float)
    rivals = (owns.T @ owns > 0) & ~np.eye(len(z) - ordered, dtype=bool)

    def step(z: Latent, entry: tuple[Int[Array, ""], Bool[Array, " other"]]) -> tuple[Latent, None]:
        j, against = entry
        best = jnp.where(against[:, None], z[ordered:], 0).max(0)
        limited = cells.outcome[j] == np.array([[1], [-1]])
        bounds = settle(jnp.where(limited, best, np.array([[-FAR], [FAR]])))
        drawn = truncated_normal(u[j], *given.of_rows(j, z, label), *bounds)
        return z.at[j].set(settle(drawn)), None

    return lax.scan(step, z, (jnp.arange(ordered, len(z)), rivals))[0] if len(rivals) else z
