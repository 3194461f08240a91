"""The log of the gamma function, in far less code than `lax.lgamma` compiles to."""

import math

import jax.numpy as jnp
from jax import Array
from jaxtyping import Float


def lgamma(x: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
    """Take x up to 1e12, and sum Stirling's series at x + 3, where it is good to 3e-7."""
    y = x + 3
    r = 1 / y
    series = r * (1 / 12 - r * r * (1 / 360 - r * r * (1 / 1260))) + math.log(math.tau) / 2
    return (y - 0.5) * jnp.log(y) - y + series - jnp.log(x * (x + 1) * (x + 2))
