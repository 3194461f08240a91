"""The incomplete gamma and beta functions, in logs, for both tails, with every gradient.

JAX's own underflow in the tails, and its beta function has no gradient in the shapes.
"""

from collections.abc import Sequence
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax
from jax.custom_derivatives import SymbolicZero
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln

from gmcjax.numerics import by_scipy, gamma_ratio
from gmcjax.numerics.interpreter import with_numpy
from gmcjax.numerics.scores import Rows, Tails, both_tails

# By the bits of a float. Beyond it the answer is NaN, except far out in a tail.
LARGEST_SHAPE = {32: 1e5, 64: 1e9}
MOST_ROUNDING = 0.005  # The same for the sum of a beta's shapes: about 40,000 in float32.
MOST_STEPS = 3000  # Enough for shapes up to about 1e9.
Convergent = tuple[Rows, Rows, Rows]  # The value, and the numerator and denominator before it.
Carry = tuple[Rows, Rows, Convergent, list[Convergent]]


def log_beta(a: Rows, b: Rows) -> Rows:
    return gammaln(a) + gammaln(b) - gammaln(a + b)


def gamma_log_density(log_x: Rows, a: Rows) -> Rows:
    """Return the log density of log X, for X ~ Gamma(a, 1)."""
    return a * log_x - jnp.exp(log_x) - gammaln(a)


def beta_log_density(logit_x: Rows, a: Rows, b: Rows) -> Rows:
    """Return the log density of logit X, for X ~ Beta(a, b)."""
    return a * log_sigmoid(logit_x) + b * log_sigmoid(-logit_x) - log_beta(a, b)


@with_numpy(by_scipy.gamma_tails, Tails)
def gamma_tails(log_x: Rows, a: Rows) -> Tails:
    lower = gamma_ratio.is_lower(log_x, a)
    tail = gamma_log_density(log_x, a) + gamma_ratio.log_ratio(log_x, a)
    # The density's terms cancel, and those of a huge shape leave too few digits.
    largest = LARGEST_SHAPE[jnp.finfo(tail.dtype).bits]
    tail = jnp.where(a <= largest * jnp.maximum(-tail, 1), tail, jnp.nan)
    return both_tails(jnp.minimum(tail, 0.0), lower)


@with_numpy(by_scipy.beta_tails, Tails)
def beta_tails(logit_x: Rows, a: Rows, b: Rows) -> Tails:
    lower = logit_x < jnp.log((a + 1) / (b + 1))
    shapes = jnp.where(lower, a, b), jnp.where(lower, b, a)
    fraction = _log_fraction(jnp.where(lower, logit_x, -logit_x), *shapes)
    tail = beta_log_density(logit_x, a, b) - jnp.where(lower, jnp.log(a), jnp.log(b)) + fraction
    rounding = (a + b) * jnp.finfo(tail.dtype).eps
    tail = jnp.where(rounding <= MOST_ROUNDING * jnp.maximum(-tail, 1), tail, jnp.nan)
    return both_tails(jnp.minimum(tail, 0.0), lower)


def _numerators(m: Rows, x: Rows, a: Rows, b: Rows) -> tuple[Rows, Rows]:
    """Return the fraction's d[2m + 1] and d[2m + 2]."""
    middle = a + 2 * m + 1
    shared = x / ((a + 2 * m) * middle * (middle + 1))
    return (
        -shared * (a + m) * (a + b + m) * (middle + 1),
        shared * (m + 1) * (b - m - 1) * (a + 2 * m),
    )


@jax.custom_jvp
def _log_fraction(logit_x: Rows, a: Rows, b: Rows) -> Rows:
    """Return the log of the beta function's continued fraction, 1/(1 + d1/(1 + d2/...))."""
    return _converge((jax.nn.sigmoid(logit_x), a, b), ())[0]


def _log_fraction_jvp(primals: Sequence[Rows], changes: Sequence[Any]) -> tuple[Rows, Rows]:
    x, a, b = params = (jax.nn.sigmoid(primals[0]), *primals[1:])
    moving = [i for i, change in enumerate(changes) if not isinstance(change, SymbolicZero)]
    shapes = [i for i in moving if i]
    value, slopes = _converge(params, shapes)
    # The slope in the logit follows from the density, and needs no loop.
    by_input = {0: a * jnp.expm1(-value) + (a + b) * x, **dict(zip(shapes, slopes, strict=True))}
    return value, sum((by_input[i] * changes[i] for i in moving), jnp.zeros_like(value))


_log_fraction.defjvp(_log_fraction_jvp, symbolic_zeros=True)


def _converge(params: tuple[Rows, ...], moving: Sequence[int]) -> tuple[Rows, list[Rows]]:
    """Run Wallis's recurrence, and beside it its derivative in each of the `moving` parameters.

    The derivatives have their own stopping test: at a whole shape the fraction ends early, and
    they do not.
    """
    zero, one = jnp.zeros_like(params[0]), jnp.ones_like(params[0])
    tolerance = 8 * jnp.finfo(zero.dtype).eps
    units = [tuple(one if i == j else zero for j in range(len(params))) for i in moving]

    def advance(m: Rows, state: Convergent, params: tuple[Rows, ...]) -> Convergent:
        value, top, bottom = state
        odd, even = _numerators(m, *params)
        top, bottom = value + odd * top, 1 + odd * bottom
        shrink = 1 / (bottom + even)
        return (top + even * value) * shrink, top * shrink, bottom * shrink

    def step(carry: Carry) -> Carry:
        m, done, state, slopes = carry
        new, push = jax.linearize(partial(advance, m), state, params)
        new_slopes = [push(slope, unit) for slope, unit in zip(slopes, units, strict=True)]
        size = jnp.abs(new[0])
        changing = jnp.abs(new[0] - state[0]) > tolerance * size
        for was, now in zip(slopes, new_slopes, strict=True):
            changing |= jnp.abs(now[0] - was[0]) > 100 * tolerance * (size + jnp.abs(now[0]))
        return m + 1, done | ~changing, new, new_slopes

    flat = [(zero, zero, zero) for _ in moving]
    start = (jnp.zeros((), zero.dtype), zero > 0, (one, zero, one), flat)
    _, done, (value, _, _), slopes = lax.while_loop(
        lambda carry: (carry[0] < MOST_STEPS) & ~carry[1].all(), step, start
    )
    return jnp.where(done, jnp.log(value), jnp.nan), [slope[0] / value for slope in slopes]
