"""Standard gamma and beta variables from their normal scores."""

import jax.numpy as jnp
from jax.scipy.special import gammaln

from gmcjax.numerics import by_scipy
from gmcjax.numerics.incomplete import beta_log_density, beta_tails, gamma_log_density, gamma_tails
from gmcjax.numerics.interpreter import with_numpy
from gmcjax.numerics.roots import find_quantile
from gmcjax.numerics.scores import LOG_HALF, Rows
from gmcjax.numerics.tabulate import tabulated


def log_gamma_from_score(z: Rows, a: Rows) -> Rows:
    """Return the log of the Gamma(a, 1) variable with score z."""

    @with_numpy(by_scipy.log_gamma_from_score)
    def solve(z: Rows, a: Rows) -> Rows:
        return find_quantile(gamma_tails, gamma_log_density, z, _log_gamma_guess(z, a), a)

    return tabulated(solve, z, a)


def _log_gamma_guess(z: Rows, a: Rows) -> Rows:
    """Return Wilson and Hilferty's cube, or in the left tail the first term of the series."""
    root = 1 - 1 / (9 * a) + z / (3 * jnp.sqrt(a))
    cube = jnp.log(a) + 3 * jnp.log(jnp.maximum(root, 0))
    log_cdf = jnp.where(z < 0, LOG_HALF + z * (0.6 - 0.47 * z), LOG_HALF * jnp.exp(-z * z - z))
    return jnp.maximum(cube, (log_cdf + gammaln(a + 1)) / a)


def logit_beta_from_score(z: Rows, a: Rows, b: Rows) -> Rows:
    """Return the logit of the Beta(a, b) variable with score z."""

    def solve(z: Rows, a: Rows, b: Rows) -> Rows:
        start = jnp.log(a / b) + z * jnp.sqrt(1 / a + 1 / b) + (z * z + 2) * (1 / b - 1 / a) / 6
        return find_quantile(beta_tails, beta_log_density, z, start, a, b)

    return tabulated(solve, z, a, b)
