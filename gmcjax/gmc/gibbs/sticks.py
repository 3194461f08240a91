"""Gibbs blocks for the weights of the truncated Dirichlet process, and their order."""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from gmcjax.gmc.model.state import Prior, Scalar, Sticks
from gmcjax.numerics.noise import Noise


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
