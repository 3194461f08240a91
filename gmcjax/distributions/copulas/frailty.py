"""Marshall and Olkin's sampler: an Archimedean copula's quantiles are psi(E / V).

Each member has its own exponential E, and all share the frailty V, whose Laplace transform is the
generator psi. It is several times faster than drawing the members in turn.
"""

from collections.abc import Callable

import jax.numpy as jnp

from gmcjax.distributions.copulas.base import Stock
from gmcjax.numerics.scores import Rows
from gmcjax.numerics.tabulate import tabulated

PIECES = 512


def frailty_scores(
    score_at: Callable[[Rows, Rows], Rows], stock: Stock, log_v: Rows, theta: Rows
) -> list[Rows]:
    """Return each member's score. `score_at(log t, theta)` is the normal score of psi(t)."""
    log_t = jnp.log(stock.exponentials[:-1]) - log_v
    flat = log_t if jnp.ndim(theta) else log_t.ravel()
    return list(tabulated(score_at, flat, theta, pieces=PIECES).reshape(log_t.shape))
