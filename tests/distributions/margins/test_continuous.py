"""Continuous margins against SciPy, out to tail probabilities of 1e-197."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special, stats

from gmcjax.distributions.margins.catalogue import find_family
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.tabulate import tabulated

SCORES = np.array([-30, -12, -6, -2, -0.3, -1e-6, 0, 0.4, 2.2, 6, 12, 30.0])
LAWS = {
    "Normal": (stats.norm, [{"loc": 1, "scale": 2}]),
    "LogNormal": (
        lambda loc, scale: stats.lognorm(scale, 0, np.exp(loc)),
        [{"loc": 1, "scale": 0.5}],
    ),
    "Exponential": (lambda rate: stats.expon(0, 1 / rate), [{"rate": 3}]),
    "Gamma": (
        lambda concentration, rate: stats.gamma(concentration, 0, 1 / rate),
        [{"concentration": a, "rate": 2} for a in (0.05, 0.7, 1, 3, 41.5, 2000)],
    ),
    "Beta": (
        lambda concentration1, concentration0: stats.beta(concentration1, concentration0),
        [
            {"concentration1": a, "concentration0": b}
            for a, b in ((2, 5), (0.1, 0.3), (1, 1), (0.7, 60), (300, 200))
        ],
    ),
    "StudentT": (stats.t, [{"df": df, "loc": 1, "scale": 2} for df in (0.8, 2, 4.5, 30, 1000)]),
    "Weibull": (
        lambda scale, concentration: stats.weibull_min(concentration, 0, scale),
        [{"scale": 2, "concentration": k} for k in (0.8, 3)],
    ),
    "Chi2": (stats.chi2, [{"df": 3}]),
    "InverseGamma": (
        lambda concentration, rate: stats.invgamma(concentration, 0, rate),
        [{"concentration": 3, "rate": 2}],
    ),
    "BetaProportion": (
        lambda mean, concentration: stats.beta(mean * concentration, (1 - mean) * concentration),
        [{"mean": 0.2, "concentration": 30}],
    ),
    "Logistic": (stats.logistic, [{"loc": 1, "scale": 2}]),
    "Gumbel": (stats.gumbel_r, [{"loc": 1, "scale": 2}]),
    "Laplace": (stats.laplace, [{"loc": 1, "scale": 2}]),
}
MAIN = ["Normal", "LogNormal", "Exponential", "Gamma", "Beta", "StudentT", "Weibull"]


_APPLY = quick_jit(lambda function, x, params: function(x, **params))


def call(function, x, **params):
    return _APPLY(jax.tree_util.Partial(function), x, params)


def grid(name):
    """Return the family, with a row for every pair of a score and a set of parameters."""
    cases = LAWS[name][1]
    params = {k: np.repeat([float(case[k]) for case in cases], len(SCORES)) for k in cases[0]}
    return find_family("X", name, params), np.tile(SCORES, len(cases)), params


def exact_score(name, x, params):
    law = LAWS[name][0](**params)
    with np.errstate(all="ignore"):
        lower, upper = law.cdf(x), law.sf(x)
    return np.where(lower < upper, special.ndtri(lower), -special.ndtri(upper))


def representable(name, x):
    """Rows whose value is not lost to underflow, or to rounding near 1."""
    if name.startswith("Beta"):
        return (x > 1e-290) & (x < 1 - 1e-5)
    return (np.abs(x) > 1e-290) & (np.abs(x) < 1e150)


@pytest.mark.parametrize("name", LAWS)
def test_values_scores_and_densities_match_scipy(name):
    family, z, params = grid(name)

    @quick_jit
    def evaluate(z, params):
        x = family.value(z, **params)
        return x, family.score(x, **params), family.log_density(x, **params)

    x, score, log_density = map(np.asarray, evaluate(z, params))
    keep = representable(name, x)
    assert keep.mean() > 0.6
    assert family.support.holds(x).all()
    x, z, params = x[keep], z[keep], {key: value[keep] for key, value in params.items()}
    np.testing.assert_allclose(exact_score(name, x, params), z, rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(score[keep], z, rtol=1e-9, atol=1e-9)
    exact = LAWS[name][0](**params).logpdf(x)
    np.testing.assert_allclose(log_density[keep], exact, rtol=1e-9, atol=1e-9)


@pytest.mark.parametrize("name", MAIN)
def test_gradients_match_scipy(name):
    family, z, params = grid(name)

    @quick_jit
    def evaluate(z, params):
        x, pull = jax.vjp(lambda z, params: family.value(z, **params), z, params)
        of_score = jax.grad(lambda x, params: family.score(x, **params).sum(), (0, 1))(x, params)
        return x, pull(jnp.ones_like(x)), of_score

    x, of_value, of_score = jax.device_get(evaluate(z, params))
    keep = representable(name, x)
    x, z, params, of_value, of_score = jax.tree.map(
        lambda a: a[keep], (x, z, params, of_value, of_score)
    )
    slope = np.exp(LAWS[name][0](**params).logpdf(x) - stats.norm.logpdf(z))
    np.testing.assert_allclose(of_score[0], slope, rtol=1e-7)
    np.testing.assert_allclose(of_value[0], 1 / slope, rtol=1e-7)
    for key, value in params.items():
        up, down = (exact_score(name, x, {**params, key: value * s}) for s in (1.00001, 0.99999))
        exact = (up - down) / (2e-5 * value)
        np.testing.assert_allclose(of_score[1][key], exact, rtol=1e-5, atol=1e-8)
        np.testing.assert_allclose(-of_value[1][key] * slope, exact, rtol=1e-5, atol=1e-8)


def test_scores_stay_exact_where_the_probability_underflows():
    family = find_family("X", "Gamma", [])
    x = np.array([1e3, 1e5])
    log_upper = -x + np.log1p(x + x * x / 2)  # The closed form at shape 3.
    score = call(family.score, x, concentration=3.0, rate=1.0)
    np.testing.assert_allclose(score, -special.ndtri_exp(log_upper), rtol=1e-12)


def test_many_rows_take_a_table_only_where_it_is_accurate():
    value = find_family("X", "Beta", []).value
    z = np.random.default_rng(0).standard_normal(5000)
    for a, b in [(2.0, 5.0), (0.5, 0.5), (0.02, 0.02)]:  # The last has a kink that no table fits.
        x = np.asarray(call(value, z, concentration1=a, concentration0=b))
        np.testing.assert_allclose(x, stats.beta(a, b).ppf(special.ndtr(z)), rtol=1e-9)


@pytest.mark.parametrize("speed", [0.5, 300.0], ids=["table", "too rough for a table"])
def test_a_table_keeps_the_gradients(speed):
    def total(x, a):
        return tabulated(lambda x, a: jnp.sin(a * x), x, a).sum()

    x = np.linspace(-3, 4, 2000)
    of_x, of_speed = quick_jit(jax.grad(total, (0, 1)))(x, speed)
    np.testing.assert_allclose(of_x, speed * np.cos(speed * x), atol=1e-8)
    assert of_speed == pytest.approx(x @ np.cos(speed * x), rel=1e-9)


@pytest.mark.parametrize(
    ("name", "params", "law"),
    [
        ("Cauchy", {"loc": 1, "scale": 2}, stats.cauchy(1, 2)),
        ("HalfNormal", {"scale": 2}, stats.halfnorm(0, 2)),
        ("Pareto", {"scale": 2, "alpha": 3}, stats.pareto(3, 0, 2)),
        ("Uniform", {"low": -1, "high": 3}, stats.uniform(-1, 4)),
        ("Gompertz", {"concentration": 2, "rate": 0.5}, stats.gompertz(2, 0, 2)),
        ("TruncatedNormal", {"loc": 0, "scale": 1, "low": 1}, stats.truncnorm(1, np.inf)),
    ],
)
def test_other_numpyro_families_are_borrowed(name, params, law):
    family, z = find_family("X", name, params), np.linspace(-4, 4, 9)
    params = {key: float(value) for key, value in params.items()}
    x = law.ppf(special.ndtr(z))
    np.testing.assert_allclose(call(family.value, z, **params), x, rtol=1e-8)
    np.testing.assert_allclose(call(family.score, x, **params), z, atol=1e-8)
    np.testing.assert_allclose(call(family.log_density, x, **params), law.logpdf(x), atol=1e-8)


def test_a_family_with_a_cdf_alone_is_inverted_numerically():
    import numpyro.distributions as dist

    class Rayleigh(dist.Weibull):
        def __init__(self, scale, validate_args=None):
            super().__init__(scale * 2**0.5, 2.0, validate_args=validate_args)

    z = np.linspace(-4, 4, 9)
    x = call(find_family("X", Rayleigh, ["scale"]).value, z, scale=300.0)
    np.testing.assert_allclose(x, stats.rayleigh(0, 300).ppf(special.ndtr(z)), rtol=1e-8)
