"""Standard gamma, beta and Student-t variables from their normal scores, and back."""

import jax.numpy as jnp
from jax.scipy.special import gammaln

from gmcjax.numerics.incomplete import (
    beta_log_density,
    beta_tails,
    gamma_log_density,
    gamma_tails,
    log_beta,
)
from gmcjax.numerics.roots import find_quantile
from gmcjax.numerics.scores import LOG_HALF, Rows, Tails, both_tails, score_from_tails
from gmcjax.numerics.tabulate import tabulated


def log_gamma_from_score(z: Rows, a: Rows) -> Rows:
    """Return the log of the Gamma(a, 1) variable with score z."""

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


def t_log_density(t: Rows, df: Rows) -> Rows:
    size = jnp.maximum(jnp.abs(t), 1)  # Taken out of the square, which could overflow.
    log_spread = jnp.where(
        size > 1e9,
        2 * jnp.log(size) + jnp.log(size**-2 + 1 / df),
        jnp.log1p(jnp.clip(t, -1e9, 1e9) ** 2 / df),
    )
    return -(df + 1) / 2 * log_spread - jnp.log(df) / 2 - log_beta(df / 2, jnp.asarray(0.5))


def t_tails(t: Rows, df: Rows) -> Tails:
    # The beta function's slope is infinite at t = 0, so a series takes over near it.
    central = jnp.abs(t) < 1e-4
    size, small = jnp.where(central, 1.0, jnp.abs(t)), jnp.where(central, t, 0.0)
    outer = LOG_HALF + beta_tails(jnp.log(df) - 2 * jnp.log(size), df / 2, jnp.asarray(0.5)).lower
    peak = jnp.exp(t_log_density(jnp.zeros(()), df))
    inner = jnp.log(0.5 + peak * small * (1 - small * small * (df + 1) / (6 * df)))
    return both_tails(jnp.where(central, inner, outer), central | (t < 0))


def score_from_t(t: Rows, df: Rows) -> Rows:
    return tabulated(lambda y, df: score_from_tails(_asinh_tails(y, df)), jnp.arcsinh(t), df)


def t_from_score(z: Rows, df: Rows) -> Rows:
    """Return the Student-t variable with score z, solving for its asinh, which grows slowly."""

    def solve(z: Rows, df: Rows) -> Rows:
        power = jnp.minimum(z * z * (df + 0.5) / df**2, 80)
        start = jnp.sign(z) * jnp.arcsinh(jnp.sqrt(df * jnp.expm1(power)))
        y = find_quantile(_asinh_tails, _asinh_log_density, z, start, df)
        return jnp.arcsinh(jnp.sinh(y) / jnp.sqrt(df))  # The form that polynomials fit best.

    return jnp.sqrt(df) * jnp.sinh(tabulated(solve, z, df))


def _asinh_tails(y: Rows, df: Rows) -> Tails:
    return t_tails(jnp.sinh(y), df)


def _asinh_log_density(y: Rows, df: Rows) -> Rows:
    return t_log_density(jnp.sinh(y), df) + jnp.logaddexp(y, -y) + LOG_HALF
