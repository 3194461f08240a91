"""Continuous families that are exact far into both tails, under NumPyro's parameter names."""

from collections.abc import Callable, Mapping

import jax
import jax.numpy as jnp
import numpy as np
from jax.scipy.special import logit

from gmcjax.distributions.margins.family import Family, Guess
from gmcjax.numerics import incomplete, quantiles, scores, student
from gmcjax.numerics.domains import NON_NEGATIVE, OPEN_UNIT, POSITIVE, REAL, Domain
from gmcjax.numerics.scores import Rows, Tails, score_from_tails


def location_and_scale(x: np.ndarray) -> Guess:
    return {"loc": (x.mean(), x.std()), "scale": x.std()}


def _robust_location_and_scale(x: np.ndarray) -> Guess:
    spread = np.subtract(*np.quantile(x, [0.84, 0.16])) / 2 or x.std()
    return {"loc": (np.median(x), spread), "scale": spread, "df": 8.0}


def _standard(
    name: str,
    value: Callable[..., Rows],
    score: Callable[..., Rows],
    log_density: Callable[..., Rows],
    guess: Callable[[np.ndarray], Guess] = location_and_scale,
    **shapes: Domain,
) -> Family:
    """Return the location and scale family of a standard variable."""
    return Family(
        name,
        {**shapes, "loc": REAL, "scale": POSITIVE},
        REAL,
        lambda z, loc, scale, **shape: loc + scale * value(z, **shape),
        lambda x, loc, scale, **shape: score((x - loc) / scale, **shape),
        lambda x, loc, scale, **shape: log_density((x - loc) / scale, **shape) - jnp.log(scale),
        guess,
    )


def _renamed(
    name: str,
    base: Family,
    domains: Mapping[str, Domain],
    convert: Callable[..., Mapping[str, Rows]],
    guess: Callable[[np.ndarray], Guess],
) -> Family:
    """Return `base` under other parameters."""
    return Family(
        name,
        domains,
        base.support,
        lambda z, **params: base.value(z, **convert(**params)),
        lambda x, **params: base.score(x, **convert(**params)),
        lambda x, **params: base.log_density(x, **convert(**params)),
        guess,
    )


NORMAL = _standard("Normal", lambda z: z, lambda x: x, scores.normal_log_density)
STUDENT_T = _standard(
    "StudentT",
    student.t_from_score,
    student.score_from_t,
    student.t_log_density,
    _robust_location_and_scale,
    df=POSITIVE,
)
LOGISTIC = _standard(
    "Logistic",
    lambda z: scores.normal_log_cdf(z) - scores.normal_log_cdf(-z),
    lambda x: score_from_tails(Tails(jax.nn.log_sigmoid(x), jax.nn.log_sigmoid(-x))),
    lambda x: jax.nn.log_sigmoid(x) + jax.nn.log_sigmoid(-x),
)
GUMBEL = _standard(
    "Gumbel",
    lambda z: -scores.log_exponential_from_score(-z),
    lambda x: -scores.score_from_log_exponential(-x),
    lambda x: -x - jnp.exp(-x),
)
LAPLACE = _standard(
    "Laplace",
    lambda z: jnp.sign(z) * (scores.LOG_HALF - scores.normal_log_cdf(-jnp.abs(z))),
    lambda x: -jnp.sign(x) * scores.score_from_log_cdf(scores.LOG_HALF - jnp.abs(x)),
    lambda x: scores.LOG_HALF - jnp.abs(x),
)
LOG_NORMAL = Family(
    "LogNormal",
    NORMAL.domains,
    POSITIVE,
    lambda z, loc, scale: jnp.exp(loc + scale * z),
    lambda x, loc, scale: (jnp.log(x) - loc) / scale,
    lambda x, **params: NORMAL.log_density(jnp.log(x), **params) - jnp.log(x),
    lambda x: location_and_scale(np.log(x)),
)
EXPONENTIAL = Family(
    "Exponential",
    {"rate": POSITIVE},
    NON_NEGATIVE,
    lambda z, rate: -scores.normal_log_cdf(-z) / rate,
    lambda x, rate: -scores.score_from_log_cdf(-rate * x),
    lambda x, rate: jnp.log(rate) - rate * x,
    lambda x: {"rate": 1 / x.mean()},
)


def _weibull_log_density(x: Rows, scale: Rows, concentration: Rows) -> Rows:
    log_e = concentration * jnp.log(x / scale)
    return jnp.log(concentration) - jnp.log(x) + log_e - jnp.exp(log_e)


WEIBULL = Family(
    "Weibull",
    {"scale": POSITIVE, "concentration": POSITIVE},
    POSITIVE,
    lambda z, scale, concentration: (
        scale * jnp.exp(scores.log_exponential_from_score(z) / concentration)
    ),
    lambda x, scale, concentration: scores.score_from_log_exponential(
        concentration * jnp.log(x / scale)
    ),
    _weibull_log_density,
    lambda x: {"scale": np.quantile(x, 0.632), "concentration": 1.28 / np.log(x).std()},
)


def _above_zero(x: Rows) -> Rows:
    """Keep a draw in the support: with a small shape it can round to 0."""
    return jnp.maximum(x, jnp.finfo(x.dtype).tiny)


def _gamma_guess(x: np.ndarray) -> Guess:
    return {"concentration": x.mean() ** 2 / x.var(), "rate": x.mean() / x.var()}


GAMMA = Family(
    "Gamma",
    {"concentration": POSITIVE, "rate": POSITIVE},
    POSITIVE,
    lambda z, concentration, rate: _above_zero(
        jnp.exp(quantiles.log_gamma_from_score(z, concentration)) / rate
    ),
    lambda x, concentration, rate: score_from_tails(
        incomplete.gamma_tails(jnp.log(x) + jnp.log(rate), concentration)
    ),
    lambda x, concentration, rate: (
        incomplete.gamma_log_density(jnp.log(x) + jnp.log(rate), concentration) - jnp.log(x)
    ),
    _gamma_guess,
)
CHI2 = _renamed(
    "Chi2",
    GAMMA,
    {"df": POSITIVE},
    lambda df: {"concentration": df / 2, "rate": 0.5},
    lambda x: {"df": x.mean()},
)
INVERSE_GAMMA = Family(
    "InverseGamma",
    GAMMA.domains,
    POSITIVE,
    lambda z, concentration, rate: (
        rate * jnp.exp(-quantiles.log_gamma_from_score(-z, concentration))
    ),
    lambda x, **params: -GAMMA.score(1 / x, **params),
    lambda x, **params: GAMMA.log_density(1 / x, **params) - 2 * jnp.log(x),
    lambda x: _gamma_guess(1 / x),
)


def _beta_value(z: Rows, concentration1: Rows, concentration0: Rows) -> Rows:
    x = jax.nn.sigmoid(quantiles.logit_beta_from_score(z, concentration1, concentration0))
    return jnp.minimum(_above_zero(x), 1 - jnp.finfo(x.dtype).epsneg)


def _beta_size(x: np.ndarray) -> float:
    return x.mean() * (1 - x.mean()) / x.var() - 1


BETA = Family(
    "Beta",
    {"concentration1": POSITIVE, "concentration0": POSITIVE},
    OPEN_UNIT,
    _beta_value,
    lambda x, concentration1, concentration0: score_from_tails(
        incomplete.beta_tails(logit(x), concentration1, concentration0)
    ),
    lambda x, concentration1, concentration0: (
        incomplete.beta_log_density(logit(x), concentration1, concentration0) - jnp.log(x * (1 - x))
    ),
    lambda x: {
        "concentration1": x.mean() * _beta_size(x),
        "concentration0": (1 - x.mean()) * _beta_size(x),
    },
)
BETA_PROPORTION = _renamed(
    "BetaProportion",
    BETA,
    {"mean": OPEN_UNIT, "concentration": POSITIVE},
    lambda mean, concentration: {
        "concentration1": mean * concentration,
        "concentration0": (1 - mean) * concentration,
    },
    lambda x: {"mean": x.mean(), "concentration": _beta_size(x)},
)

FAMILIES = (
    *(NORMAL, LOG_NORMAL, EXPONENTIAL, GAMMA, BETA, STUDENT_T, WEIBULL),
    *(CHI2, INVERSE_GAMMA, BETA_PROPORTION, LOGISTIC, GUMBEL, LAPLACE),
)
