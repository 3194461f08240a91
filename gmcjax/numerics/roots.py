"""Inverses of increasing functions, row by row: the quantile functions that have no formula."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from gmcjax.numerics.scores import Rows, Tails, normal_log_cdf

MOST_STEPS = 300
Residual = Callable[..., tuple[Rows, Rows]]


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def find_root(residual: Residual, start: Rows, *params: Any) -> Rows:
    """Solve for y, where `residual(y, *params)` gives an increasing function and its slope.

    Newton's steps are kept inside a bracket. A row that does not converge is NaN.
    """
    tolerance = 0.1 * jnp.finfo(start.dtype).eps ** 0.5

    def step(carry: Any) -> Any:
        count, done, y, low, high = carry
        value, slope = residual(y, *params)
        low, high = jnp.where(value < 0, y, low), jnp.where(value < 0, high, y)
        size = jnp.maximum(1, jnp.abs(y))
        newton = y - value / slope
        close = (jnp.abs(newton - y) < tolerance * size) & (slope < jnp.inf)
        reach = size * (1 + count)
        sound = (low < newton) & (newton < high) & (jnp.abs(newton - y) < reach)
        sound &= (count < 12) | (count % 2 == 0)  # Newton's steps alone can circle for ever.
        fallback = jnp.where(high - low < jnp.inf, (low + high) / 2, y - jnp.sign(value) * reach)
        new = jnp.where(jnp.isnan(value), jnp.nan, jnp.where(close | sound, newton, fallback))
        converged = close | ~(high - low > 100 * tolerance**2 * size) | jnp.isnan(new)
        return count + 1, done | converged, jnp.where(done, y, new), low, high

    wide = jnp.full_like(start, jnp.inf)
    _, done, y, _, _ = lax.while_loop(
        lambda carry: (carry[0] < MOST_STEPS) & ~carry[1].all(),
        step,
        (0, wide < 0, start, -wide, wide),
    )
    return jnp.where(done, y, jnp.nan)


@find_root.defjvp
def _find_root_jvp(residual: Residual, primals: Any, changes: Any) -> tuple[Rows, Rows]:
    y = find_root(residual, *primals)
    _, change, slope = jax.jvp(partial(residual, y), primals[1:], changes[1:], has_aux=True)
    return y, -change / slope


def find_quantile(
    tails: Callable[..., Tails],
    log_density: Callable[..., Rows],
    z: Rows,
    start: Rows,
    *params: Any,
) -> Rows:
    """Return the y whose normal score is z, by matching the log of the smaller tail."""

    def residual(y: Rows, left: Rows, target: Rows, *params: Any) -> tuple[Rows, Rows]:
        tail = jnp.where(left, *tails(y, *params))
        gap = jnp.where(left, tail - target, target - tail)
        return gap, jnp.exp(log_density(y, *params) - tail)

    left = z < 0
    return find_root(residual, start, left, normal_log_cdf(jnp.where(left, z, -z)), *params)


def first_count(reached: Callable[[Rows], Rows], guess: Rows, low: Rows, high: Rows) -> Rows:
    """Return the least whole k in [low, high] where `reached(k)` >= 0, which grows with k.

    The search gallops away from the guess, then bisects. A NaN from `reached` gives NaN.
    """

    def step(carry: Any) -> Any:
        stride, probe, below, above = carry
        gap = reached(probe)
        live = above - below > 1
        below = jnp.where(live & (gap < 0), probe, below)
        above = jnp.where(live & ~(gap < 0), jnp.where(gap >= 0, probe, jnp.nan), above)
        gallop = jnp.where(gap < 0, probe + stride, probe - stride)
        inside = (below < gallop) & (gallop < above)
        return 2 * stride, jnp.where(inside, gallop, jnp.ceil((below + above) / 2)), below, above

    guess = jnp.clip(jnp.round(guess), low, high)
    bounds = (jnp.zeros_like(guess) + low - 1, jnp.zeros_like(guess) + high)
    _, _, below, above = lax.while_loop(
        lambda carry: (carry[0] < 2.0**120) & (carry[3] - carry[2] > 1).any(),
        step,
        (jnp.ones((), guess.dtype), guess, *bounds),
    )
    return jnp.where(above - below > 1, jnp.nan, above)
