"""Gibbs blocks for the learned prior of the components' covariances."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from gmcjax.gmc.gibbs.hierarchy import draw_bartlett
from gmcjax.gmc.model.state import Base, Components, Scalar
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.linalg import (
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
# inverse entries are Gamma(TIGHTNESS, 1), and log(scale_df - k - 1) ~ N(log(most / 3), DF_SD^2),
# cut off at `most`. That excess acts as so many rows in which all columns are unrelated.
TIGHTNESS = 3.0
DF_SD, SCALE_DF_STEP = 1.5, 0.4
SIZE_SHAPE = 3.0  # Sizes are Gamma(this, this).


def draw_scale_df(noise: Noise, base: Base, most: Scalar) -> Base:
    """Move scale_df by a Metropolis step, with the diagonal of its Wishart integrated out."""
    k, shape = len(base.scale), base.scale
    log_excess = jnp.log(base.scale_df - k - 1) + np.array([0, SCALE_DF_STEP]) * noise.normal()
    half = barrier(k + 1 + jnp.exp(log_excess))[:, None] / 2  # The current value and the proposal.
    gammas = barrier(lgamma(half + np.r_[TIGHTNESS, -np.arange(k) / 2]))
    terms = half * jnp.log(half) - (TIGHTNESS + half) * jnp.log1p(half * diagonal_of(shape))
    target = (barrier(terms) + gammas[:, :1] - gammas[:, 1:]).sum(1)
    target += 2 * half[:, 0] * log_det(cholesky(with_jitter(shape)))
    target -= ((log_excess - jnp.log(most / 3)) / DF_SD) ** 2 / 2
    accept = (noise.log_uniform() < target[1] - target[0]) & (
        log_excess[1] < jnp.maximum(jnp.log(most), log_excess[0])
    )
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
