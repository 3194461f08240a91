"""Gibbs blocks for a set of vectors that share a learned normal law: means, or groups' effects.

The law's covariance has Huang and Wand's (2013) prior, in which each sd is half-t(SD_DF, 1).
So the vectors can lie far apart in some entries, and all but coincide in others.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from gmcjax.gmc.model.state import Spread
from gmcjax.numerics.linalg import (
    cholesky,
    diagonal,
    diagonal_of,
    divide,
    draw_normal,
    invert,
    with_jitter,
)
from gmcjax.numerics.noise import Noise

SD_DF = 4.0
CENTRE_WEIGHT = 0.1  # The centre is N(0, covariance / this).
LEAST_VARIANCE = 1e-6


def draw_bartlett(noise: Noise, gammas: Float[Array, "*batch k"]) -> Float[Array, "*batch k k"]:
    """Draw lower triangles B of normals, with chi variables on the diagonal.

    If `gammas` have shapes df / 2, and df rises by one from row to row up to n, then
    B' B ~ Wishart(n, I).
    """
    k, chi = gammas.shape[-1], diagonal(jnp.sqrt(2 * gammas))
    return jnp.where(np.tri(k, k, -1, dtype=bool), noise.normal(*gammas.shape, k), chi)


def draw_spread(
    noise: Noise, vectors: Float[Array, "item dim"], used: Bool[Array, " item"], old: Spread
) -> Spread:
    """Draw the prior's scales (gamma), then the law (normal-Wishart) given the vectors in use."""
    k, weight = vectors.shape[1], used.sum() + CENTRE_WEIGHT
    df = SD_DF + k - 1 + used.sum()
    scales, gammas = noise.gamma(jnp.stack([np.full(k, SD_DF + k), df - np.arange(k)[::-1]]) / 2)
    scales /= SD_DF * diagonal_of(old.precision) + 1
    mean = used.astype(float) @ vectors / weight
    centred = jnp.vstack([used[:, None] * (vectors - mean), CENTRE_WEIGHT**0.5 * mean])
    scatter = centred.T @ centred + diagonal(2 * SD_DF * scales + LEAST_VARIANCE * df)
    whiten = divide(draw_bartlett(noise, gammas), cholesky(with_jitter(scatter)))
    return Spread(mean + invert(whiten) @ noise.normal(k) / jnp.sqrt(weight), whiten.T @ whiten)


def draw_moves(
    noise: Noise, precision: Float[Array, "item dim dim"], pull: Float[Array, "item dim"]
) -> Float[Array, "item dim"]:
    """Draw from N(precision^-1 pull, precision^-1)."""
    return draw_normal(with_jitter(precision), pull, noise.normal(*pull.shape))
