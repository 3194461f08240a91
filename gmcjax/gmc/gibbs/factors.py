"""Gibbs blocks for the factors, the regression of u on them, and its multiplicative gamma prior."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from gmcjax.gmc.gibbs.hierarchy import draw_moves
from gmcjax.gmc.model.density import Labels, Latent
from gmcjax.gmc.model.state import Parameters, Prior, Regression, Rows, Shrinkage
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import to_normal
from gmcjax.numerics.gather import take
from gmcjax.numerics.linalg import apply, diagonal, whitener
from gmcjax.numerics.noise import Noise

# Duplicated columns drive the noise towards 0, where float32 cannot factor a covariance.
LEAST_NOISE_VAR = 1e-4


class RegressionSums(NamedTuple):
    """Sums over rows, with x = (eta, 1) and r the residual under the current regression."""

    xx: Float[Array, "term term"]
    rx: Float[Array, "latent term"]
    rr: Float[Array, " latent"]


def sum_regression(rows: Rows, present: Bool[Array, " row"], now: Regression) -> RegressionSums:
    x = jnp.pad(rows.eta, ((0, 1), (0, 0)), constant_values=1) * present
    residual = (rows.u - now.fitted(rows.eta)) * present
    return RegressionSums(x @ x.T, residual @ x.T, (residual**2).sum(1))


def draw_regression(
    noise: Noise, sums: RegressionSums, now: Regression, shrinkage: Shrinkage, prior: Prior
) -> Regression:
    """Draw loadings and intercepts (normal; an intercept's prior is N(0, 1)), then the noise."""
    old = jnp.column_stack([now.loading, now.intercept])
    pull = jnp.pad(
        shrinkage.local * _products(shrinkage.decay), ((0, 0), (0, 1)), constant_values=1
    )
    precision = sums.xx / now.noise_var[:, None, None] + diagonal(pull)
    move = draw_moves(noise, precision, sums.rx / now.noise_var[:, None] - pull * old)

    squares = sums.rr + (move * (move @ sums.xx - 2 * sums.rx)).sum(1)
    shape = jnp.broadcast_to(prior.a_sigma + sums.xx[-1, -1] / 2, squares.shape)
    noise_var = (prior.b_sigma + squares / 2) / noise.gamma(shape)
    new = old + move
    return Regression(new[:, :-1], new[:, -1], jnp.maximum(noise_var, LEAST_NOISE_VAR))


def draw_shrinkage(
    noise: Noise,
    loading: Float[Array, "latent factor"],
    decay: Float[Array, " factor"],
    prior: Prior,
) -> Shrinkage:
    """Draw the local precisions given `decay`, then each entry of `decay` in turn (all gamma)."""
    (d, k), factor = loading.shape, np.arange(len(decay))
    decay_shape = jnp.where(factor == 0, prior.a1, prior.a2) + d * (k - factor) / 2
    unit = noise.gamma(jnp.vstack([jnp.full((d, k), (prior.nu + 1) / 2), decay_shape]))
    local = 2 * unit[:-1] / (prior.nu + loading**2 * _products(decay))
    # later[h] sums local * loading^2 * tau over the factors from h on.
    later = ((local * loading**2).sum(0) * _products(decay)) @ np.tri(k)

    def update(change: Array, entry: tuple[Array, Array, Array]) -> tuple[Array, Array]:
        old, size, draw = entry
        new = draw / (1 + change * size / old / 2)
        return change * new / old, new

    return Shrinkage(local, lax.scan(update, jnp.ones(()), (decay, later, unit[-1]))[1])


def _products(decay: Float[Array, " factor"]) -> Float[Array, " factor"]:
    return jnp.where(np.tri(len(decay), dtype=bool), decay, 1).prod(1)


def draw_factors(
    uniforms: Float[Array, "factor row"], u: Latent, label: Labels, parameters: Parameters
) -> Float[Array, "factor row"]:
    """Draw eta given u and the label: normal, with precision P[h] + loading' loading / noise."""
    components, (loading, intercept, noise_var) = parameters.components, parameters.regression
    whiten = whitener(components.precision + (loading.T / noise_var) @ loading)

    def own(matrices: Float[Array, "comp factor factor"], x: Array) -> Array:
        # One product for all components is faster than gathering each row's matrix.
        every = (matrices.reshape(-1, len(x)) @ x).reshape(len(matrices), *x.shape)
        return take(every, label[None, None], 0)[0]

    pull = (loading.T / noise_var) @ (u - intercept[:, None]) + take(
        apply(components.precision, components.mean).T, label[None], 1
    )
    return own(whiten.mT, own(whiten, pull) + barrier(to_normal(uniforms)))
