"""A costly smooth function of many rows, from a table of polynomials that checks itself."""

from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import lax
from numpy.polynomial import chebyshev

from gmcjax.numerics.gather import look_up
from gmcjax.numerics.precision import full_precision
from gmcjax.numerics.scores import Rows

ORDER = 8
ROWS_PER_NODE = 8  # With fewer, a table saves too little.
TOLERANCE = 1e-9  # On the last Chebyshev coefficient; the error is some 30 times smaller.

_NODES = chebyshev.chebpts1(ORDER)
_TO_CHEBYSHEV = np.linalg.inv(chebyshev.chebvander(_NODES, ORDER - 1))
_TO_POWERS = np.linalg.inv(np.vander(_NODES, increasing=True))


@full_precision
def tabulated(function: Callable[..., Rows], x: Rows, *params: Rows, pieces: int = 64) -> Rows:
    """Return `function(x, *params)`, by interpolation if the rows are many and share `params`.

    Where the table is not accurate enough, every row is evaluated in full.
    """
    affordable = jnp.size(x) // (ROWS_PER_NODE * ORDER)
    if jnp.ndim(x) != 1 or affordable < pieces // 4 or any(jnp.ndim(p) for p in params):
        return function(x, *params)
    pieces = min(pieces, affordable)
    grid = (np.arange(pieces)[:, None] + (_NODES + 1) / 2).ravel()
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
        table = values[0].reshape(-1, ORDER)
        powers = (table - table[:, :1]) @ _TO_POWERS.T
        position = (x - low) / width
        piece = position.astype(jnp.int32)
        t, flat = 2 * (position - piece) - 1, powers.at[:, 0].add(table[:, 0]).ravel()
        total = jnp.zeros_like(x)
        for power in reversed(range(ORDER)):
            total = total * t + look_up(flat, piece * ORDER + power)
        return total

    return lax.cond(accurate, interpolate, lambda: values[1:].ravel()[: len(x)])


def _is_accurate(values: Rows) -> Rows:
    table = values.reshape(-1, ORDER)
    last = jnp.abs(table @ _TO_CHEBYSHEV[-1])
    return (last < TOLERANCE * jnp.maximum(1, jnp.abs(table[:, 0]))).all()
