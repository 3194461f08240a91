"""A smooth function on the square from -1 to 1, as a polynomial that NumPy fits once."""

from collections.abc import Callable
from functools import cache, partial

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpy.polynomial import chebyshev, polynomial

from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.scores import Rows

FLOAT32_TERMS = 20  # The rest would only add rounding.
Grid = Float[np.ndarray, "u x"]
Series = Callable[[], Grid]  # Chebyshev coefficients, which are computed only when first needed.


def interpolate(x: Grid, values: Grid) -> Grid:
    """Return the series through `values`, at Chebyshev's nodes in u and at or near them in x."""
    nodes = chebyshev.chebpts1(len(values))
    across = np.linalg.solve(chebyshev.chebvander(x, x.shape[1] - 1), values[..., None])[..., 0]
    return np.linalg.solve(chebyshev.chebvander(nodes, len(nodes) - 1), across)


@partial(jax.custom_jvp, nondiff_argnums=(0,))
def height(series: Series, u: Rows, x: Rows) -> Rows:
    """Return the polynomial's value. It is quickest where the rows share `u`."""
    return _sum(_table(series, x.dtype)[..., :1], u, x)[0]


@height.defjvp
def _height_jvp(
    series: Series, place: tuple[Rows, Rows], changes: tuple[Rows, Rows]
) -> tuple[Rows, Rows]:
    value, by_u, by_x = _sum(_table(series, place[1].dtype), *place)
    return value, by_u * changes[0] + by_x * changes[1]


@cache
def _table(series: Series, dtype: np.dtype) -> Float[np.ndarray, "order power 3"]:
    """Return the value's and both slopes' coefficients: of Chebyshev's in u, and powers of x."""
    terms = None if dtype == np.float64 else FLOAT32_TERMS
    value = series()[:terms, :terms]
    powers = np.zeros_like(value)
    for row, own in zip(powers, map(chebyshev.cheb2poly, value), strict=True):
        row[: len(own)] = own
    table = np.zeros((*powers.shape, 3), dtype)
    table[..., 0], table[:-1, :, 1] = powers, chebyshev.chebder(powers)
    table[:, :-1, 2] = polynomial.polyder(powers, axis=1)[:, : powers.shape[1] - 1]
    return table[:, ::-1]


@jax.jit
def _sum(table: Float[Array, "order power part"], u: Rows, x: Rows) -> Float[Array, "part *row"]:
    shape = jnp.broadcast_shapes(u.shape, x.shape)

    def along_x(powers: Float[Array, "power part"]) -> Float[Array, "part *row"]:
        return jnp.polyval(powers.reshape(powers.shape + (1,) * len(shape)), x, unroll=len(powers))

    if u.size == 1:
        weights = jnp.cos(np.arange(len(table), dtype=x.dtype) * jnp.arccos(u.reshape(())))
        return barrier(along_x(jnp.tensordot(weights, table, 1, precision="highest")))

    # A loop, so that the rows need no memory for polynomials of their own.
    def clenshaw(later: tuple[Array, Array], powers: Array) -> tuple[tuple[Array, Array], None]:
        return (along_x(powers) + 2 * u * later[0] - later[1], later[0]), None

    zero = jnp.zeros((table.shape[2], *shape), x.dtype)
    (first, second), _ = lax.scan(clenshaw, (zero, zero), table, reverse=True)
    return first - u * second
