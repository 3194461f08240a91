"""Normal scores, z = Phi^-1(q): the form of a quantile that keeps both tails at full precision."""

import math
from typing import NamedTuple

import jax
import jax.numpy as jnp
import jax.scipy.special
from jax import Array, lax
from jaxtyping import Float
from scipy import special

from gmcjax.numerics.interpreter import with_numpy
from gmcjax.numerics.rowwise import rowwise

Rows = Float[Array, "*#row"]
FAR = 1e8  # The score of probability 1. Infinity would put NaN into gradients.
LOG_HALF = math.log(0.5)
LOG_ROOT_TWO_PI = 0.5 * math.log(2 * math.pi)

ndtri = with_numpy(special.ndtri)(jax.scipy.special.ndtri)


class Tails(NamedTuple):
    """The logs of P(X <= x) and of P(X > x)."""

    lower: Rows
    upper: Rows


def last_score(like: Rows) -> float:
    """Return the largest score whose tail probability the type of `like` can hold."""
    return 37.0 if jnp.finfo(jnp.result_type(like, float)).bits == 64 else 12.0


def log1mexp(x: Rows) -> Rows:
    """Return log(1 - exp(x)) for x <= 0."""
    near = x > LOG_HALF
    return jnp.where(
        near, jnp.log(-jnp.expm1(x)), jnp.log1p(-jnp.exp(jnp.where(near, LOG_HALF, x)))
    )


def log_expm1(x: Rows) -> Rows:
    """Return log(exp(x) - 1) for x >= 0."""
    return x + jnp.log(-jnp.expm1(-x))


def both_tails(log_one: Rows, is_lower: Rows) -> Tails:
    """Complete the tail that is known, which should be the smaller."""
    other = log1mexp(log_one)
    return Tails(jnp.where(is_lower, log_one, other), jnp.where(is_lower, other, log_one))


def normal_log_density(z: Rows) -> Rows:
    return -0.5 * z * z - LOG_ROOT_TWO_PI


def normal_cdf(z: Rows) -> Rows:
    return 0.5 * lax.erfc(-z * math.sqrt(0.5))


@jax.custom_jvp
@with_numpy(special.log_ndtr)
def normal_log_cdf(z: Rows) -> Rows:
    """Return log Phi(z), with full relative precision on both sides."""
    far = z < -last_score(z)
    tail = normal_cdf(jnp.where(far, 0.0, jnp.where(z < 0, z, -z)))
    distance = jnp.where(far, -z, 1.0)
    # One logarithm serves every case, since it is most of the cost.
    log = jnp.log(jnp.where(far, mills_ratio(distance), jnp.where(z < 0, tail, 1 - tail)))
    series = jnp.zeros_like(tail)
    for power in range(9, 0, -1):
        series = tail * (series - 1 / power)
    return jnp.where(z > 2.1, series, log + jnp.where(far, normal_log_density(distance), 0.0))


@normal_log_cdf.defjvp
def _normal_log_cdf_jvp(primals: tuple[Rows], tangents: tuple[Rows]) -> tuple[Rows, Rows]:
    log_cdf = normal_log_cdf(*primals)
    return log_cdf, tangents[0] * _hazard(*primals, log_cdf)


def _hazard(z: Rows, log_cdf: Rows) -> Rows:
    """Return phi(z) / Phi(z)."""
    far = z < -last_score(z)
    near = jnp.exp(jnp.where(far, 0.0, normal_log_density(z) - log_cdf))
    return jnp.where(far, 1 / mills_ratio(jnp.where(far, -z, 1.0)), near)


def mills_ratio(x: Rows) -> Rows:
    """Return Phi(-x) / phi(x) for large x, by its asymptotic series."""
    w = 1 / (x * x)
    return (1 - w * (1 - 3 * w * (1 - 5 * w * (1 - 7 * w * (1 - 9 * w))))) / x


@jax.custom_jvp
@with_numpy(lambda log_q: special.ndtri_exp(log_q).clip(-FAR))
def _lower_score(log_q: Rows) -> Rows:
    """Return Phi^-1(exp(log_q)) for q <= 1/2."""
    far = log_q < -0.5 * last_score(log_q) ** 2
    near = ndtri(jnp.exp(log_q))

    def with_far_tail() -> Rows:
        twice = -2 * (jnp.maximum(log_q, -FAR * FAR) + LOG_ROOT_TWO_PI)
        x = jnp.sqrt(twice - jnp.log(twice))
        for _ in range(3):
            x = jnp.sqrt(twice + 2 * jnp.log(mills_ratio(x)))
        return jnp.where(far, -jnp.minimum(x, FAR), near)

    return lax.cond(far.any(), with_far_tail, lambda: near)


@_lower_score.defjvp
def _lower_score_jvp(primals: tuple[Rows], tangents: tuple[Rows]) -> tuple[Rows, Rows]:
    (log_q,), (change,) = primals, tangents
    z = _lower_score(log_q)
    return z, change / _hazard(z, log_q)


def score_from_tails(tails: Tails) -> Rows:
    left = tails.lower < tails.upper
    return jnp.where(left, 1, -1) * _lower_score(jnp.where(left, tails.lower, tails.upper))


def score_from_log_cdf(log_q: Rows) -> Rows:
    left = log_q < LOG_HALF
    smaller = jnp.where(left, log_q, jnp.log(-jnp.expm1(jnp.where(left, LOG_HALF, log_q))))
    return jnp.where(left, 1, -1) * _lower_score(smaller)


def score_from_quantile(q: Rows) -> Rows:
    """Return Phi^-1(q), reading 0 and 1 as the nearest floats inside the interval."""
    limits = jnp.finfo(jnp.result_type(q, float))
    return ndtri(jnp.clip(q, limits.tiny, 1 - limits.epsneg))


def log_exponential_from_score(z: Rows) -> Rows:
    """Return the log of the standard exponential variable with score z."""
    far = z < -last_score(z)
    log_cdf = normal_log_cdf(jnp.where(far, z, -z))
    return jnp.where(far, log_cdf, jnp.log(-log_cdf))


def score_from_log_exponential(log_e: Rows) -> Rows:
    far = log_e < -0.5 * last_score(log_e) ** 2
    e = jnp.exp(jnp.where(far, 0.0, log_e))
    return jnp.where(far, 1, -1) * score_from_log_cdf(jnp.where(far, log_e, -e))


def _mirrored(low: Rows, high: Rows) -> tuple[Rows, Rows, Rows]:
    """Return a sign, and the interval mirrored by it into the lower tail, which keeps precision."""
    sign = jnp.where(low + high > 0, -1, 1)
    return sign, jnp.where(sign > 0, low, -high), jnp.where(sign > 0, high, -low)


@rowwise
def normal_log_mass(low: Rows, high: Rows) -> Rows:
    """Return log P(low < Z <= high)."""
    return _log_difference(*normal_log_cdf(jnp.stack(_mirrored(low, high)[1:])))


def _log_difference(below: Rows, upto: Rows) -> Rows:
    return upto + log1mexp(jnp.minimum(below - upto, 0.0))


def normal_interval(low: Rows, high: Rows, noise: Rows) -> tuple[Rows, Rows]:
    """Return log P(low < Z <= high), and the point of the interval whose score in it is `noise`."""
    sign, low, high = _mirrored(low, high)
    # Stacked, each group compiles as one function.
    below, upto, above = normal_log_cdf(jnp.stack([low, high, -high]))
    left, right = normal_log_cdf(jnp.stack([noise, -noise]))
    left, right = jnp.where(sign > 0, left, right), jnp.where(sign > 0, right, left)
    log_mass = _log_difference(below, upto)
    lower, upper = jnp.logaddexp(below, log_mass + left), jnp.logaddexp(above, log_mass + right)
    return log_mass, sign * score_from_tails(Tails(lower, upper))
