"""Samplers that compile quickly and stay sound in far tails."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import ndtri
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray

Key = PRNGKeyArray
GENERATOR = "philox4x32"  # Compiles several times faster than JAX's default.


def new_key(seed: int, *stream: int) -> Key:
    """Return the key of one of a seed's independent streams. Nothing is compiled."""
    words = np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)
    return jax.random.wrap_key_data(jax.device_put(words), impl=GENERATOR)


def open_uniform(key: Key, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
    """Draw uniforms that are never 0 or 1."""
    u = jax.random.uniform(key, shape)
    return u + jnp.finfo(u.dtype).epsneg


def to_normal(u: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Turn open uniforms into standard normals, so that one call of the generator serves both."""
    return 2**0.5 * lax.erf_inv(2 * u - 1)


def log_gamma(key: Key, shape: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """Draw logs of Gamma(shape, 1) variables, which stay finite however small the shape.

    Marsaglia and Tsang's rejection draws at shape + 1, and a power of a uniform brings it down.
    """
    shape = jnp.asarray(shape, float)
    d = shape + 2 / 3

    def attempt(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        tries, done, draw = carry
        u = open_uniform(jax.random.fold_in(key, tries), (3, *shape.shape))
        x = to_normal(u[0])
        w = x * lax.rsqrt(9 * d)
        log_v = 3 * jnp.log1p(w)  # NaN below -1, which the comparison rejects.
        accept = jnp.log(u[1]) < x * x / 2 + d * (log_v - w * (3 + w * (3 + w)))
        return tries + 1, done | accept, jnp.where(done, draw, log_v + jnp.log(u[2]) / shape)

    # A NaN or infinite shape would be rejected for ever.
    start = (jnp.uint32(0), ~((shape > 0) & (shape < jnp.inf)), jnp.full_like(d, jnp.nan))
    return jnp.log(d) + lax.while_loop(lambda carry: ~carry[1].all(), attempt, start)[2]


def gamma(key: Key, shape: Float[ArrayLike, "*batch"]) -> Float[Array, "*batch"]:
    """Draw Gamma(shape, 1) variables."""
    return jnp.exp(log_gamma(key, shape))


def truncated_normal(
    key: Key,
    mean: Float[Array, "*batch"],
    sd: Float[Array, "*#batch"],
    low: Float[ArrayLike, "*#batch"],
    high: Float[ArrayLike, "*#batch"],
) -> Float[Array, "*batch"]:
    """Draw N(mean, sd^2) conditioned on (low, high). The bounds must be finite."""
    a, b, u = (low - mean) / sd, (high - mean) / sd, open_uniform(key, mean.shape)
    flip = a + b > 0  # Mirror into the lower tail, where probabilities keep their precision.
    a, b = jnp.where(flip, -b, a), jnp.where(flip, -a, b)
    below, upto = lax.erfc(-a / 2**0.5) / 2, lax.erfc(-b / 2**0.5) / 2
    limits = jnp.finfo(u.dtype)
    x = ndtri(jnp.clip(below + u * (upto - below), limits.tiny, 1 - limits.epsneg))
    # Further out float32 underflows, and the density is exponential to within 1 / b^2.
    rate = b + 1 / b
    x = jnp.where(b < -11, b - jnp.log1p(u * jnp.expm1(rate * (b - a))) / rate, x)
    return jnp.clip(mean + sd * jnp.where(flip, -x, x), low, high)


def pick(u: Float[Array, " row"], logit: Float[Array, "choice row"]) -> Int[Array, " row"]:
    """Turn one uniform per row into a choice with probability proportional to exp(logit)."""
    running = np.tri(len(logit), dtype=logit.dtype) @ jnp.exp(logit - logit.max(0))
    return (running[:-1] < u * running[-1]).sum(0)
