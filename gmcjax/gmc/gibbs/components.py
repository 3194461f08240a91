"""Gibbs blocks for the components' means and covariances."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from gmcjax.gmc.gibbs.hierarchy import LEAST_VARIANCE, draw_bartlett, draw_moves
from gmcjax.gmc.model.state import Base, Spread
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import pick
from gmcjax.numerics.gather import look_up
from gmcjax.numerics.linalg import (
    apply,
    cholesky,
    diagonal_of,
    divide,
    with_jitter,
)
from gmcjax.numerics.noise import Noise
from gmcjax.numerics.stirling import lgamma

DFS = np.array([2, 8, 40, 300], np.float32)  # Each entry's df is any of these.


class Members(NamedTuple):
    """Sums over each component's rows of 1, e and e e', where e is a row less the mean."""

    rows: Float[Array, " comp"]
    first: Float[Array, "comp factor"]
    second: Float[Array, "comp factor factor"]

    def scatter_after(
        self, move: Float[Array, "comp factor"]
    ) -> Float[Array, "comp factor factor"]:
        """Return `second` as it is once the means have moved."""
        cross = (self.first - self.rows[:, None] * move / 2)[:, :, None] * move[:, None]
        return self.second - cross - cross.mT


def sum_members(
    eta: Float[Array, "factor row"], label: Int[Array, " row"], mean: Float[Array, "comp factor"]
) -> Members:
    """A row whose label is negative counts nowhere."""
    (comps, k), n = mean.shape, len(label)
    member = barrier((label[:, None] == np.arange(comps)).astype(float))
    # Centring first keeps float32 from cancelling in the scatter matrices.
    e = barrier(jnp.pad(eta - (member @ mean).T, ((0, 1), (0, 0)), constant_values=1))
    # Of two ways to the same sums, the first has half the arithmetic but more products to store.
    if k < 3 * comps:
        a, b = np.tril_indices(k + 1)
        packed = barrier(barrier(look_up(e, a) * look_up(e, b)) @ member)
        place = np.empty((k + 1, k + 1), np.int32)
        place[a, b] = place[b, a] = np.arange(len(a))
        sums = look_up(packed, place.ravel()).T
    else:
        sums = barrier((barrier(member.T)[:, None] * e).reshape(-1, n)) @ barrier(e.T)
    sums = sums.reshape(comps, k + 1, k + 1)
    return Members(sums[:, k, k], sums[:, k, :k], sums[:, :k, :k])


def draw_mean_moves(
    noise: Noise,
    members: Members,
    mean: Float[Array, "comp factor"],
    precision: Float[Array, "comp factor factor"],
    prior: Spread,
) -> Float[Array, "comp factor"]:
    """Draw each mean given its covariance (normal), and return how far it moves."""
    pull = apply(precision, members.first) + apply(prior.precision, prior.centre - mean)
    return draw_moves(noise, members.rows[:, None, None] * precision + prior.precision, pull)


def draw_whitens(
    noise: Noise,
    count: Float[Array, " comp"],
    scatter: Float[Array, "comp factor factor"],
    size: Float[Array, " comp"],
    base: Base,
) -> tuple[Float[Array, "comp factor factor"], Base]:
    """Draw each row's df with the covariances integrated out, then the roots of their inverses.

    Row j of such a root is entry j's regression on the earlier ones. The rows are independent, and
    each is that of an inverse Wishart with its own df, so one factorisation serves each df.
    """
    k, grid = len(base.scale), DFS[:, None, None]
    # An extra, empty component supplies the prior's normalising constant.
    after = jnp.pad(count, (1, 0))[:, None] + grid
    scatter = jnp.pad(scatter / size[:, None, None], ((1, 0), (0, 0), (0, 0)))
    floor = LEAST_VARIANCE * after[..., None] * np.eye(k)
    tril = cholesky(with_jitter(grid[..., None] * base.scale + scatter + floor))
    log_root = barrier(jnp.log(diagonal_of(tril)))
    terms = barrier(lgamma(after / 2)) - after * log_root - log_root @ np.tri(k, k, -1).T
    choice = pick(noise.uniform(k), barrier((terms - terms[:, :1]).sum(1)))
    chosen = barrier(choice == np.arange(len(DFS))[:, None])
    df = DFS @ chosen.astype(float)
    bartlett = draw_bartlett(noise, noise.gamma((df + count[:, None]) / 2))
    whiten = reduce(jnp.add, divide(chosen[:, None, :, None] * bartlett, tril[:, 1:]))
    return whiten * lax.rsqrt(size)[:, None, None], base._replace(df=df)


def draw_published_whitens(
    noise: Noise,
    count: Float[Array, " comp"],
    scatter: Float[Array, "comp factor factor"],
    base: Base,
) -> Float[Array, "comp factor factor"]:
    """Draw each covariance (inverse Wishart), as the root of its inverse."""
    df = base.df + count[:, None] - np.arange(len(base.df))[::-1]
    bartlett = draw_bartlett(noise, noise.gamma(df / 2))
    return divide(bartlett, cholesky(with_jitter(base.scale + scatter)))
