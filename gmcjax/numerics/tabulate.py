"""A costly smooth function of many rows, from a table of polynomials that checks itself."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import chebyshev

from gmcjax.numerics.gather import look_up
from gmcjax.numerics.interpreter import interpreted, interpreting, with_numpy
from gmcjax.numerics.precision import full_precision
from gmcjax.numerics.scores import Rows

ORDER = 8
ROWS_PER_NODE = 8  # With fewer, a table saves too little.
TOLERANCE = 1e-9  # On the last Chebyshev coefficient; the error is some 30 times smaller.

Values = Any  # A NumPy or JAX array.

_NODES = chebyshev.chebpts1(ORDER)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, ORDER - 1))
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))


@full_precision
def tabulated(function: Callable[..., Rows], x: Rows, *params: Rows, pieces: int = 64) -> Rows:
    """Return `function(x, *params)`, by interpolation if the rows are many and share `params`.

    Where the table is not accurate enough, every row is evaluated in full. `function` must close
    over no traced value.
    """
    affordable = jnp.size(x) // (ROWS_PER_NODE * ORDER)
    if jnp.ndim(x) != 1 or affordable < pieces // 4 or any(jnp.ndim(p) for p in params):
        return function(x, *params)
    pieces = min(pieces, affordable)
    grid = (np.arange(pieces)[:, None] + (_NODES + 1) / 2).ravel()
    if interpreting.value:
        return with_numpy(_kept_tables(function, grid))(function)(x, *params)
    low = lax.stop_gradient(x.min())
    width = lax.stop_gradient(x.max() - low + 1e-3) / pieces

    # One loop takes the nodes and then the rows, so that `function` is compiled only once.
    def evaluate(carry: tuple, points: Rows) -> tuple[tuple, Rows]:
        first, accurate = carry
        values = lax.cond(accurate, jnp.zeros_like, lambda x: function(x, *params), points)
        accurate = lax.cond(first, _is_accurate, lambda _: accurate, values)
        return (False, accurate), values

    points = jnp.concatenate([low + width * grid, jnp.pad(x, (0, -len(x) % grid.size), "edge")])
    (_, accurate), values = lax.scan(evaluate, (True, False), points.reshape(-1, grid.size))

    def interpolate() -> Rows:
        return _interpolate(_powers(values[0]), (x - low) / width, look_up)

    return lax.cond(accurate, interpolate, lambda: values[1:].ravel()[: len(x)])


def _kept_tables(function: Callable[..., Rows], grid: np.ndarray) -> Callable[..., np.ndarray]:
    """Return the same in NumPy, or NaN. A table ends at whole numbers, and so serves many calls."""
    evaluate, pieces = interpreted(function), grid.size // ORDER

    @lru_cache(maxsize=64)
    def table(low: float, width: float, *params: float) -> np.ndarray | None:
        values = evaluate(low + width * grid, *params)
        return _powers(values) if _is_accurate(values) else None

    def interpolate(x: np.ndarray, *params: np.ndarray) -> np.ndarray:
        low = np.floor(x.min())
        width = (np.floor(x.max()) + 1.001 - low) / pieces
        if (powers := table(low, width, *map(float, params))) is None:
            return np.full_like(x, np.nan)
        return _interpolate(powers, (x - low) * (1 / width), np.take)

    return interpolate


def _is_accurate(values: Values) -> Values:
    table = values.reshape(-1, ORDER)
    return (abs(table @ _TO_CHEBYSHEV[-1]) < TOLERANCE * abs(table[:, 0]).clip(1)).all()


def _powers(values: Values) -> Values:
    """Return each power's coefficient in each piece, from the values at the nodes."""
    table = values.reshape(-1, ORDER).T
    # A copy, as JAX would keep a shared array in the precision of its first use.
    return _TO_POWERS.copy() @ (table - table[0]) + np.eye(ORDER, 1) * table[0]


def _interpolate(powers: Values, position: Values, take: Callable[..., Values]) -> Values:
    piece = position.astype(int)
    t, total = 2 * (position - piece) - 1, take(powers[-1], piece)
    for power in reversed(range(ORDER - 1)):
        total *= t
        total += take(powers[power], piece)
    return total
