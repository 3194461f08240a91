"""Many small random draws from one call of the generator."""

import math
from collections.abc import Callable

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float

from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import Key, open_uniform, substream, to_normal

TRIES = 5  # All of a gamma draw's tries fail with probability below 3e-7, and 2e-9 from shape 1 on.
PER_GAMMA = 2 * TRIES + 1  # Numbers.


class Noise:
    """A key that splits itself: each request takes the next numbers of the stream of `key`.

    Every call of a generator adds about 0.15 s of compiling, so `reserve` numbers are drawn at
    once. Asking for more is correct too, and costs another call.
    """

    def __init__(self, key: Key, reserve: int = 0) -> None:
        self._key, self._reserve, self._pages = key, reserve, 0
        self._used = self._size = 0

    def uniform(self, *shape: int) -> Float[Array, "*shape"]:
        return self._next(shape, 0)

    def normal(self, *shape: int) -> Float[Array, "*shape"]:
        return self._next(shape, 1)

    def log_uniform(self, *shape: int) -> Float[Array, "*shape"]:
        return self._next(shape, 2)

    def log_gamma(self, shape: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        """Draw logs of Gamma(shape, 1) variables, with a fixed number of tries and no loop."""
        return self._gamma(shape, lambda log: log)

    def gamma(self, shape: Float[Array, "*batch"]) -> Float[Array, "*batch"]:
        return self._gamma(shape, jnp.exp)

    def _gamma(self, shape: Array, finish: Callable[[Array], Array]) -> Array:
        # With a shape for each try, all the logs share one loop. Apart, each would be unrolled.
        each = barrier(jnp.broadcast_to(shape, (TRIES, *shape.shape)))
        normal, log_uniform = self.normal(*each.shape), self.log_uniform(*each.shape)
        accepted, logs = _gamma_attempt(each, normal, log_uniform)
        logs += self.log_uniform(*shape.shape) / each
        draws, draw = barrier(jnp.where(accepted, finish(logs), np.inf)), 1 + 0 * each[0]
        for attempt in draws:
            draw = lax.select(attempt < np.inf, attempt, draw)
        return barrier(draw)

    def _next(self, shape: tuple[int, ...], form: int) -> Array:
        count = math.prod(shape)
        if not self._pages or self._used + count > self._size:
            key = substream(self._key, 0, self._pages << 24) if self._pages else self._key
            self._pages, self._used, self._size = self._pages + 1, 0, max(count, self._reserve)
            u = open_uniform(key, (self._size,))
            self._forms = (u, *barrier((to_normal(u), jnp.log(u))))
        self._used += count
        return lax.slice(self._forms[form], [self._used - count], [self._used]).reshape(shape)


def _gamma_attempt(
    shape: Float[Array, "*batch"], x: Float[Array, "*batch"], log_u: Float[Array, "*batch"]
) -> tuple[Bool[Array, "*batch"], Float[Array, "*batch"]]:
    """Make one try of Marsaglia and Tsang's rejection for the log of a Gamma(shape + 1, 1).

    Adding log(uniform) / shape then gives the log of a Gamma(shape, 1), however small the shape.
    """
    d = shape + 2 / 3
    w = x * lax.rsqrt(9 * d)
    log_v = 3 * jnp.log1p(w)  # NaN below -1, which the comparison rejects.
    return log_u < x * x / 2 + d * (log_v - w * (3 + w * (3 + w))), jnp.log(d) + log_v
