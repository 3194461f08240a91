"""Standard gamma, beta and Student-t variables from their normal scores, and back."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax.custom_derivatives import SymbolicZero
from jax.scipy.special import gammaln

from gmcjax.numerics import by_scipy
from gmcjax.numerics.incomplete import (
    beta_log_density,
    beta_tails,
    gamma_log_density,
    gamma_tails,
    log_beta,
)
from gmcjax.numerics.interpreter import with_numpy
from gmcjax.numerics.roots import find_quantile
from gmcjax.numerics.scores import (
    LOG_HALF,
    Rows,
    Tails,
    both_tails,
    normal_log_density,
    score_from_tails,
)
from gmcjax.numerics.tabulate import tabulated

TMap = Callable[[Rows, Rows], Rows]  # Of a variable and the degrees of freedom.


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


def t_log_density(t: Rows, df: Rows) -> Rows:
    size = jnp.abs(t) / jnp.sqrt(df)
    far = size > 1e9  # The square could overflow, and 1 no longer counts beside it.
    log_spread = jnp.where(far, 2, 1) * jnp.log1p(
        jnp.where(far, size - 1, jnp.where(far, 0, t) ** 2 / df)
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


def _odd_in_a_table(function: TMap, x: Rows, df: Rows) -> Rows:
    """Return an odd function of x. By symmetry, a table repays even a few hundred rows."""
    if jnp.ndim(df):
        return function(x, df)
    sign, pieces = jnp.where(x < 0, -1, 1), min(max(jnp.size(x) // 128, 8), 64)
    return sign * tabulated(function, (sign * x).ravel(), df, pieces=pieces).reshape(sign.shape)


def _with_slope(log_slope: Callable[[Rows, Rows, Rows], Rows]) -> Callable[[TMap], TMap]:
    """Differentiate in x by `log_slope(x, value, df)`, and in df in forward mode.

    Reverse mode through a table's loop would take three times as long.
    """

    def decorate(function: TMap) -> TMap:
        def rule(primals: tuple[Rows, Rows], changes: tuple[Any, Any]) -> tuple[Rows, Rows]:
            x, df = primals
            if isinstance(changes[1], SymbolicZero):
                change = jnp.zeros_like(value := function(x, df))
            else:
                value, by_df = jax.jvp(partial(function, x), (df,), (jnp.ones_like(df),))
                change = by_df * changes[1]
            if not isinstance(changes[0], SymbolicZero):
                change += jnp.exp(log_slope(x, value, df)) * changes[0]
            return value, change

        wrapped = jax.custom_jvp(function)
        wrapped.defjvp(rule, symbolic_zeros=True)
        return wrapped

    return decorate


@_with_slope(lambda t, z, df: t_log_density(t, df) - normal_log_density(z))
def score_from_t(t: Rows, df: Rows) -> Rows:
    return _odd_in_a_table(lambda y, df: score_from_tails(_asinh_tails(y, df)), jnp.arcsinh(t), df)


@_with_slope(lambda z, t, df: normal_log_density(z) - t_log_density(t, df))
def t_from_score(z: Rows, df: Rows) -> Rows:
    """Return the Student-t variable with score z, solving for its asinh, which grows slowly."""

    def solve(z: Rows, df: Rows) -> Rows:
        power = jnp.minimum(z * z * (df + 0.5) / df**2, 80)
        start = jnp.sign(z) * jnp.arcsinh(jnp.sqrt(df * jnp.expm1(power)))
        y = find_quantile(_asinh_tails, _asinh_log_density, z, start, df)
        return jnp.arcsinh(jnp.sinh(y) / jnp.sqrt(df))  # The form that polynomials fit best.

    return jnp.sqrt(df) * jnp.sinh(_odd_in_a_table(solve, z, df))


def _asinh_tails(y: Rows, df: Rows) -> Tails:
    return t_tails(jnp.sinh(y), df)


def _asinh_log_density(y: Rows, df: Rows) -> Rows:
    return t_log_density(jnp.sinh(y), df) + jnp.logaddexp(y, -y) + LOG_HALF
