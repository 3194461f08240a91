"""Many small random draws from one call of the generator."""

import math
from collections.abc import Callable
from typing import TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.extend.core import jaxpr_as_fun
from jaxtyping import Bool, Float

from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import Key, open_uniform, to_normal

TRIES = 5  # All of a gamma draw's tries fail with probability below 3e-7, and 2e-9 from shape 1 on.
ENDLESS = 2**31 - 1

Output = TypeVar("Output")


def with_noise(key: Key, draw: Callable[["Noise"], Output]) -> Output:
    """Return `draw(noise)`, a pure function of the key, with one call of the generator.

    Every such call adds about 0.15 s of compiling, and a sweep makes dozens of draws. So `draw`
    is traced on an endless stream, and the trace is then run on as many numbers as it took. It
    must ask for them outside any loop or branch.
    """
    sources: list[Noise] = []

    def traced(*stream: Array) -> Output:
        sources.append(Noise(*stream))
        return draw(sources[0])

    endless = jax.ShapeDtypeStruct((ENDLESS,), jnp.result_type(float))
    program, output = jax.make_jaxpr(traced, return_shape=True)(endless, endless, endless)
    u = open_uniform(key, (sources[0].used,))
    results = jaxpr_as_fun(program)(u, *barrier((to_normal(u), jnp.log(u))))
    return jax.tree.unflatten(jax.tree.structure(output), results)


class Noise:
    """A stream of independent numbers. Each request takes the next ones, in the form asked for."""

    def __init__(self, uniform: Array, normal: Array, log_uniform: Array) -> None:
        self._uniform, self._normal, self._log_uniform = uniform, normal, log_uniform
        self.used = 0

    def uniform(self, *shape: int) -> Float[Array, "*shape"]:
        return self._next(self._uniform, shape)

    def normal(self, *shape: int) -> Float[Array, "*shape"]:
        return self._next(self._normal, shape)

    def log_uniform(self, *shape: int) -> Float[Array, "*shape"]:
        return self._next(self._log_uniform, shape)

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

    def _next(self, stream: Array, shape: tuple[int, ...]) -> Array:
        start, self.used = self.used, self.used + math.prod(shape)
        return lax.slice(stream, [start], [self.used]).reshape(shape)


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
