"""Inverses of increasing functions, row by row: the quantile functions that have no formula."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import PyTree

from gmcjax.numerics.scores import Rows, Tails, normal_log_cdf

MOST_STEPS = 300
Residual = Callable[..., tuple[Rows, Rows]]


class _Newton(NamedTuple):
    steps: int
    done: Rows
    y: Rows
    low: Rows
    high: Rows


class _Bracket(NamedTuple):
    stride: Rows
    probe: Rows
    below: Rows
    above: Rows


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def find_root(residual: Residual, start: Rows, *params: PyTree) -> Rows:
    """Solve for y, where `residual(y, *params)` gives an increasing function and its slope.

    Newton's steps are kept inside a bracket. A row that does not converge is NaN.
    """
    tolerance = 0.1 * jnp.finfo(start.dtype).eps ** 0.5

    def step(state: _Newton) -> _Newton:
        count, y = state.steps, state.y
        value, slope = residual(y, *params)
        low, high = jnp.where(value < 0, y, state.low), jnp.where(value < 0, state.high, y)
        size = jnp.maximum(1, jnp.abs(y))
        newton = y - value / slope
        close = (jnp.abs(newton - y) < tolerance * size) & (slope < jnp.inf)
        reach = size * (1 + count)
        sound = (low < newton) & (newton < high) & (jnp.abs(newton - y) < reach)
        sound &= (count < 12) | (count % 2 == 0)  # Newton's steps alone can circle for ever.
        fallback = jnp.where(high - low < jnp.inf, (low + high) / 2, y - jnp.sign(value) * reach)
        new = jnp.where(jnp.isnan(value), jnp.nan, jnp.where(close | sound, newton, fallback))
        converged = close | ~(high - low > 100 * tolerance**2 * size) | jnp.isnan(new)
        return _Newton(count + 1, state.done | converged, jnp.where(state.done, y, new), low, high)

    wide = jnp.full_like(start, jnp.inf)
    first = _Newton(0, wide < 0, start, -wide, wide)
    last = lax.while_loop(lambda s: (s.steps < MOST_STEPS) & ~s.done.all(), step, first)
    return jnp.where(last.done, last.y, jnp.nan)


@find_root.defjvp
def _find_root_jvp(residual: Residual, primals: tuple, changes: tuple) -> tuple[Rows, Rows]:
    y = find_root(residual, *primals)
    _, change, slope = jax.jvp(partial(residual, y), primals[1:], changes[1:], has_aux=True)
    return y, -change / slope


def find_quantile(
    tails: Callable[..., Tails],
    log_density: Callable[..., Rows],
    z: Rows,
    start: Rows,
    *params: PyTree,
) -> Rows:
    """Return the y whose normal score is z, by matching the log of the smaller tail."""

    def residual(y: Rows, left: Rows, target: Rows, *params: PyTree) -> tuple[Rows, Rows]:
        tail = jnp.where(left, *tails(y, *params))
        gap = jnp.where(left, tail - target, target - tail)
        return gap, jnp.exp(log_density(y, *params) - tail)

    left = z < 0
    return find_root(residual, start, left, normal_log_cdf(jnp.where(left, z, -z)), *params)


def first_count(reached: Callable[[Rows], Rows], guess: Rows, low: Rows, high: Rows) -> Rows:
    """Return the least whole k in [low, high] where `reached(k)` >= 0, which grows with k.

    The search gallops away from the guess, then bisects. A NaN from `reached` gives NaN.
    """

    def step(state: _Bracket) -> _Bracket:
        stride, probe, below, above = state
        gap = reached(probe)
        live = above - below > 1
        below = jnp.where(live & (gap < 0), probe, below)
        above = jnp.where(live & ~(gap < 0), jnp.where(gap >= 0, probe, jnp.nan), above)
        gallop = jnp.where(gap < 0, probe + stride, probe - stride)
        inside = (below < gallop) & (gallop < above)
        probe = jnp.where(inside, gallop, jnp.ceil((below + above) / 2))
        return _Bracket(2 * stride, probe, below, above)

    guess = jnp.clip(jnp.round(guess), low, high)
    bounds = (jnp.zeros_like(guess) + low - 1, jnp.zeros_like(guess) + high)
    first = _Bracket(jnp.ones((), guess.dtype), guess, *bounds)
    last = lax.while_loop(
        lambda s: (s.stride < 2.0**120) & (s.above - s.below > 1).any(), step, first
    )
    return jnp.where(last.above - last.below > 1, jnp.nan, last.above)
