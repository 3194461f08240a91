"""Samplers that compile quickly and stay sound in far tails."""

from functools import reduce

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int, PRNGKeyArray, UInt32

from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.precision import full_precision
from gmcjax.numerics.scores import mills_ratio, normal_cdf

Key = PRNGKeyArray
GENERATOR = "philox4x32"  # Compiles several times faster than JAX's default.
DEEPEST = 11.0
# A minimax fit of ndtri(p) / (2p - 1) in s = sqrt(-log(4p(1 - p))), good to 1e-6 down to p = 1e-38.
_ABOVE = (0.00328336564, -0.0018251307, -0.000865225735, 0.0853518333, -0.164286975,
          0.586074575, -0.607464167, 1.25331291)  # fmt: skip
_BELOW = (0.0023316819, -0.00163177803, 0.00861156031, -0.00759698639, 0.206581964,
          -0.484751917, 1.0)  # fmt: skip


def key_words(seed: int, *stream: int) -> UInt32[np.ndarray, " 2"]:
    return np.random.SeedSequence(seed, spawn_key=stream).generate_state(2)


def new_key(seed: int, *stream: int) -> Key:
    """Return the key of one of a seed's independent streams. Nothing is compiled."""
    return jax.random.wrap_key_data(jax.device_put(key_words(seed, *stream)), impl=GENERATOR)


def substream(key: Key, first: ArrayLike, second: ArrayLike = 0) -> Key:
    """Return the key that lies so many steps on in each of its two words.

    Philox and Threefry give unrelated streams for neighbouring keys, and
    `fold_in` takes 0.4 s to compile.
    """
    words = jax.random.key_data(key)
    step = jnp.where(np.array([True, False]), first, second).astype(words.dtype)
    return jax.random.wrap_key_data(words + step, impl=jax.random.key_impl(key))


def open_uniform(key: Key, shape: tuple[int, ...] = ()) -> Float[Array, "*shape"]:
    """Draw uniforms that are never 0 or 1."""
    u = jax.random.uniform(key, shape)
    return barrier(u + jnp.finfo(u.dtype).epsneg)


def to_normal(u: Float[Array, "*shape"]) -> Float[Array, "*shape"]:
    """Turn open uniforms into standard normals, so that one call of the generator serves both."""
    s = lax.sqrt(lax.max(-lax.log(4 * u * (1 - u)), jnp.zeros((), u.dtype)))
    above, below = (reduce(lambda y, c: y * s + c, terms) for terms in (_ABOVE, _BELOW))
    return (2 * u - 1) * above / below


def truncated_normal(
    u: Float[Array, "*batch"],
    mean: Float[Array, "*batch"],
    sd: Float[Array, "*#batch"],
    low: Float[ArrayLike, "*#batch"],
    high: Float[ArrayLike, "*#batch"],
) -> Float[Array, "*batch"]:
    """Turn open uniforms into N(mean, sd^2) conditioned on (low, high), which must be finite."""
    # Products in place of quotients let XLA fuse these steps into vectorised loops.
    a, b = (low - mean) * (1 / sd), (high - mean) * (1 / sd)
    # Mirror into the lower tail, where probabilities keep their precision.
    side, a, b = jnp.where(a + b > 0, -1.0, 1.0), jnp.minimum(a, -b), jnp.minimum(b, -a)
    # Beyond DEEPEST float32 underflows. There the depth below b is exponential with rate |b|, to
    # within 1%, so it is drawn at DEEPEST and rescaled.
    top, stretch = jnp.maximum(b, -DEEPEST), jnp.maximum(b * (-1 / DEEPEST), 1)
    below = normal_cdf(jnp.where(b < top, top - (b - a) * stretch, a))
    upto = normal_cdf(top)
    x = barrier(to_normal(jnp.minimum(below + u * (upto - below), 1 - jnp.finfo(u.dtype).epsneg)))
    x = jnp.where(b < top, b + (x - top) / stretch, x)
    return jnp.clip(mean + side * sd * x, low, high)


def log_normal_mass(
    mean: Float[Array, "*batch"],
    sd: Float[Array, "*#batch"],
    low: Float[ArrayLike, "*#batch"],
    high: Float[ArrayLike, "*#batch"],
) -> Float[Array, "*batch"]:
    """Return log P(low < N(mean, sd^2) < high). A point counts as an interval of width 1e-7."""
    a, b = (low - mean) * (1 / sd), (high - mean) * (1 / sd)
    a, b = jnp.minimum(a, -b), jnp.minimum(b, -a)
    width = jnp.maximum(jnp.subtract(high, low), 1e-7) * (1 / sd)
    # A narrow or deep interval's mass is a normal density times a length, which cannot underflow.
    narrow, deep = width < 0.01, b < -DEEPEST
    length = mills_ratio(-b) - mills_ratio(-a) * jnp.exp(width * (a + b) / 2)
    length, at = jnp.where(narrow, width, length), jnp.where(narrow, (a + b) / 2, b)
    plain = normal_cdf(b) - normal_cdf(a)
    log = jnp.log(jnp.where(narrow | deep, length * (2 * np.pi) ** -0.5, plain))
    return log - jnp.where(narrow | deep, at * at / 2, 0)


def log_total(logit: Float[Array, "choice *row"]) -> Float[Array, "*row"]:
    """Return `logsumexp` over the first axis. XLA vectorises sums that are written out."""
    top = barrier(reduce(jnp.maximum, logit))
    return top + jnp.log(reduce(jnp.add, barrier(jnp.exp(logit - top))))


@full_precision
def pick(u: Float[Array, " row"], logit: Float[Array, "choice row"]) -> Int[Array, " row"]:
    """Turn one uniform per row into a choice with probability proportional to exp(logit)."""
    top = barrier(reduce(jnp.maximum, logit))
    running = np.tri(len(logit), dtype=logit.dtype) @ barrier(jnp.exp(logit - top))
    level = u * running[-1]
    return barrier(sum(((x < level).astype(int) for x in running[:-1]), jnp.zeros(u.shape, int)))
