"""The copula of independent members."""

import jax.numpy as jnp

from gmcjax.distributions.copulas.base import Copula, Params, Step
from gmcjax.numerics.scores import Rows


class Independence(Copula):
    """No dependence, and no parameter."""

    name = "independence"

    def begin(self, member: int, score: Rows, params: Params) -> tuple[()]:
        return ()

    def observe(self, state: tuple[()], member: int, score: Rows, params: Params) -> Step:
        return Step(score, jnp.zeros_like(score), ())

    def draw(
        self, state: tuple[()], member: int, noise: Rows, params: Params
    ) -> tuple[Rows, tuple[()]]:
        return noise, ()
