"""Gibbs blocks for the truncated Dirichlet process mixture."""

from functools import reduce
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.gibbs.hierarchy import LEAST_VARIANCE, draw_bartlett, draw_moves
from gmcjax.gmc.gibbs.rows import look_up
from gmcjax.gmc.model.state import Base, Components, Prior, Scalar, Spread, Sticks
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import pick
from gmcjax.numerics.linalg import (
    apply,
    cholesky,
    diagonal,
    diagonal_of,
    divide,
    log_det,
    with_jitter,
)
from gmcjax.numerics.noise import Noise
from gmcjax.numerics.stirling import lgamma

# The learned prior, in k dimensions. The scale is Wishart(scale_df) about a diagonal mean, whose
# inverse entries are Gamma(TIGHTNESS, 1), and log(scale_df - k - 1) ~ N(log SCALE_DF, DF_SD^2).
TIGHTNESS = 3.0
SCALE_DF, DF_SD, SCALE_DF_STEP = 10.0, 1.5, 0.4
# That normal is cut off here. Otherwise many unrelated columns would weaken the few real relations.
MOST_SCALE_DF = 30.0
SIZE_SHAPE = 3.0  # Sizes are Gamma(this, this).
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


def draw_scale_df(noise: Noise, base: Base) -> Base:
    """Move scale_df by a Metropolis step, with the diagonal of its Wishart integrated out."""
    k, shape = len(base.scale), base.scale
    log_excess = jnp.log(base.scale_df - k - 1) + np.array([0, SCALE_DF_STEP]) * noise.normal()
    half = barrier(k + 1 + jnp.exp(log_excess))[:, None] / 2  # The current value and the proposal.
    gammas = barrier(lgamma(half + np.r_[TIGHTNESS, -np.arange(k) / 2]))
    terms = half * jnp.log(half) - (TIGHTNESS + half) * jnp.log1p(half * diagonal_of(shape))
    target = (barrier(terms) + gammas[:, :1] - gammas[:, 1:]).sum(1)
    target += 2 * half[:, 0] * log_det(cholesky(with_jitter(shape)))
    target -= ((log_excess - np.log(SCALE_DF)) / DF_SD) ** 2 / 2
    accept = (noise.log_uniform() < target[1] - target[0]) & (log_excess[1] < np.log(MOST_SCALE_DF))
    return base._replace(scale_df=jnp.where(accept, 2 * half[1, 0], base.scale_df))


def draw_scale(
    noise: Noise, used: Bool[Array, " comp"], components: Components, base: Base
) -> Base:
    """Draw its prior's diagonal (gamma), then the scale's root given the occupied components."""
    k, entry = len(base.scale), np.arange(len(base.scale))
    df = base.scale_df - entry + used.sum() * (base.df + entry[::-1])
    tightness, gammas = noise.gamma(jnp.stack([jnp.full(k, 2 * TIGHTNESS + base.scale_df), df]) / 2)
    tightness /= 1 + base.scale_df * diagonal_of(base.scale) / 2
    weight = jnp.sqrt((used * components.size)[:, None] * base.df)
    stacked = (weight[..., None] * components.whiten).reshape(-1, k)
    rate = stacked.T @ stacked + diagonal(base.scale_df * tightness)
    # The columns of the root are independent, which is Bartlett's form in reverse order.
    root = divide(draw_bartlett(noise, gammas[::-1]), cholesky(with_jitter(rate[::-1, ::-1])))
    return base._replace(scale=(root.T @ root)[::-1, ::-1])


def draw_sizes(
    noise: Noise, used: Bool[Array, " comp"], whiten: Float[Array, "comp factor factor"], base: Base
) -> Float[Array, " comp"]:
    """Draw the sizes (gamma). An empty component's comes from the prior."""
    k = len(base.scale)
    terms = (whiten @ base.scale * whiten).reshape(len(used), -1)
    trace = jnp.maximum(terms @ base.df.repeat(k), 0)
    shape = SIZE_SHAPE + used * (base.df.sum() + k * (k - 1) / 2) / 2
    return noise.gamma(shape) / (SIZE_SHAPE + used * trace / 2)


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


def draw_order(noise: Noise, count: Float[Array, " comp"], alpha: Scalar) -> Int[Array, " comp"]:
    """Swap neighbouring components by Metropolis steps, with the sticks integrated out.

    Otherwise a large component that is stranded late in the order holds alpha up, and with it the
    number of small components. The last stays put. The permutation is its own inverse.
    """
    place = np.arange(len(count))
    later = alpha + count @ np.tri(len(count), k=-1)
    ratio = later / (jnp.roll(later, -1) + count)
    leads = (place % 2 == (noise.uniform() < 0.5)) & (place < len(count) - 2)
    swaps = leads & (noise.uniform(len(count)) < ratio)
    return place + swaps - jnp.roll(swaps, 1)


def draw_sticks(noise: Noise, count: Float[Array, " comp"], alpha: Scalar, prior: Prior) -> Sticks:
    """Draw V[h] ~ Beta(1 + count[h], alpha + later counts), then alpha given V (gamma)."""
    comps = len(count)
    before = np.tri(comps, comps - 1, -1)
    shapes = [1 + count[:-1], alpha + count @ before, prior.a_alpha[None] + (comps - 1)]
    taken, left, for_alpha = jnp.split(
        noise.log_gamma(jnp.concatenate(shapes)), [comps - 1, 2 * comps - 2]
    )
    whole = taken + jnp.log(1 + jnp.exp(left - taken))  # `taken` is never far below 0.
    log_weight = jnp.pad(taken - whole, (0, 1)) + before @ (left - whole)
    return Sticks(log_weight, jnp.exp(for_alpha[0]) / (prior.b_alpha - (left - whole).sum()))
