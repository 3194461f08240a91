"""A gamma variable's tail over the density of its log, as Mills's ratio is for a normal.

The tail is the lower one if x < a + 1. Over a rough value, each side's ratio is a gentle surface,
which one polynomial covers to 13 digits for every shape a and every x.
"""

from functools import cache, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.custom_derivatives import SymbolicZero
from numpy.polynomial import chebyshev
from scipy.special import factorial

from gmcjax.numerics import surface
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.scores import Rows
from gmcjax.numerics.surface import Grid

_NODES = chebyshev.chebpts1(24)


def is_lower(log_x: Rows, a: Rows) -> Rows:
    return jnp.exp(log_x) < a + 1


@jax.jit
def _log_ratio(log_x: Rows, a: Rows) -> Rows:
    x, lower, width = jnp.exp(log_x), is_lower(log_x, a), 2 * jnp.sqrt(a + 1)
    distance = width + jnp.where(lower, 1, -1) * (a + 1 - x)
    nearness = jnp.where(lower, x * (1 / (a + 1)), 1) * width / distance
    below, above = (surface.height(s, 4 / width - 1, 2 * nearness - 1) for s in (_below, _above))
    return jnp.log(jnp.where(lower, below * (1 + (width + 1) / a), above) / distance)


log_ratio = jax.custom_jvp(_log_ratio)


@partial(log_ratio.defjvp, symbolic_zeros=True)
def _log_ratio_jvp(primals: tuple[Rows, Rows], changes: tuple[Any, Any]) -> tuple[Rows, Rows]:
    log_x, a = primals
    if isinstance(changes[1], SymbolicZero):
        change = jnp.zeros_like(value := log_ratio(log_x, a))
    else:
        value, by_shape = jax.jvp(partial(_log_ratio, log_x), (a,), (jnp.ones_like(a),))
        change = barrier(by_shape) * changes[1]
    if not isinstance(changes[0], SymbolicZero):
        # The tail's slope is the density, so this one needs no second polynomial.
        by_x = jnp.where(is_lower(log_x, a), 1, -1) * jnp.exp(-value) + (jnp.exp(log_x) - a)
        change += by_x * changes[0]
    return value, change


def _nodes() -> tuple[Grid, Grid, Grid]:
    """Return the shape, the width and the nearness at the square's nodes."""
    width = 4 / (_NODES[:, None] + 1)
    return width**2 / 4 - 1, width, (_NODES[None] + 1) / 2


def _integral(x: Grid, a: Grid, side: int) -> Grid:
    """Return the ratio, by the trapezoid rule in the log of the step from log x into the tail."""
    slope, spacing = (side * (x - a))[..., None], 0.06
    step = np.exp(np.arange(-40, 14, spacing)) / (np.abs(slope) + np.sqrt(x[..., None]))
    t = np.minimum(side * step, 50)
    series = t * t * np.polyval(1 / factorial(np.arange(10, 1, -1)), t)
    bend = np.where(np.abs(t) < 0.1, series, np.expm1(t) - t)
    return spacing * (step * np.exp(-slope * step - x[..., None] * bend)).sum(-1)


@cache
def _below() -> Grid:
    a, width, nearness = _nodes()
    x = nearness * (a + 1) * (width + a + 1) / (width + nearness * (a + 1))
    rough = (1 + (width + 1) / a) / (width + a + 1 - x)
    return surface.interpolate(_NODES[None], _integral(x, a, -1) / rough)


@cache
def _above() -> Grid:
    a, width, nearness = _nodes()
    distance = width / nearness
    return surface.interpolate(_NODES[None], _integral(a + 1 + distance - width, a, 1) * distance)
