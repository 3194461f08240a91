"""Fits against posteriors that can be computed without a sampler."""

from itertools import product
from pathlib import Path

import arviz as az
import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from numpyro.infer.util import log_density
from scipy import special, stats

import gmcjax as gx
from gmcjax.numerics.compiling import quick_jit
from tests.frugal.specs import assert_chain_mean, assert_mean, shipped

TRUTH = shipped("confounded")
TABLE = TRUTH.simulate(400, seed=0)
BARE = {
    "Z": {"dist": "Normal"},
    "X": {"dist": "Bernoulli", "formula": {"probs": "~ Z"}, "link": {"probs": "sigmoid"}},
    "Y": {"dist": "Normal", "formula": {"loc": "~ X"}},
    "copula": {"class": "gaussian", "vars": ["Z", "Y"]},
}


@pytest.fixture(scope="module")
def fit():
    return gx.CopulaModel(BARE).fit(TABLE, seed=0)


def assert_posterior(draws, grid, log_density):
    """Compare the first two moments with those of a density on a grid."""
    weight = special.softmax(log_density)
    mean = weight @ grid
    assert_chain_mean(draws, mean)
    assert_chain_mean((draws - mean) ** 2, weight @ (grid - mean) ** 2)


def test_the_effect_has_the_posterior_of_the_adjusted_regression(fit):
    # Given Z, this model is Y ~ X + Z. A weak prior moves its estimate by about 1 / n.
    adjusted = smf.ols("Y ~ X + Z", TABLE).fit()
    effect = fit.groups["posterior"].scalars()["Y_loc[X]"]
    assert_chain_mean(effect, adjusted.params["X"])
    assert_chain_mean((effect - effect.mean()) ** 2, adjusted.bse["X"] ** 2)
    assert fit.diagnose().ok and not jax.config.jax_enable_x64
    assert {"Y_loc[X]", "X_probs[Z]", "copula_rho[Intercept]"} < set(fit.summary().index)


def test_another_table_in_other_units_compiles_nothing_and_gives_the_same_answer(fit, caplog):
    rescaled = TABLE.assign(Z=TABLE["Z"] * 1e-4 + 3, Y=TABLE["Y"] * 1e6 - 1e9)
    with jax.log_compiles():
        other = gx.CopulaModel(BARE).fit(rescaled, seed=1)
        again = gx.CopulaModel(BARE).fit(TABLE, seed=0)
    assert not caplog.records
    first, second, third = (
        f.groups["posterior"].scalars()["Y_loc[X]"] for f in (fit, other, again)
    )
    assert_chain_mean(second / 1e6, first.mean(), first.std() / first.size**0.5)
    np.testing.assert_array_equal(first, third)


@pytest.mark.filterwarnings("ignore:The inplace keyword")  # ArviZ 0.23's own use of pandas.
def test_pointwise_likelihoods_feed_loo_and_compare(fit):
    at = {name: draws[1, 7] for name, draws in fit.groups["posterior"].scalars().items()}
    z, x, y = TABLE.to_numpy().T
    sd = np.array([at["Z_scale[Intercept]"], at["Y_scale[Intercept]"]])
    covariance = np.outer(sd, sd) * np.where(np.eye(2), 1, at["copula_rho[Intercept]"])
    residuals = np.c_[z - at["Z_loc[Intercept]"], y - at["Y_loc[Intercept]"] - at["Y_loc[X]"] * x]
    exact = stats.multivariate_normal(cov=covariance).logpdf(residuals)
    exact += stats.bernoulli.logpmf(
        x, special.expit(at["X_probs[Intercept]"] + at["X_probs[Z]"] * z)
    )
    np.testing.assert_allclose(fit.groups["log_likelihood"].values["joint"][1, 7], exact, 1e-10)
    untied = gx.CopulaModel({name: BARE[name] for name in "ZXY"}).fit(TABLE, seed=0, chains=2)
    assert list(az.compare({"untied": untied.trace, "tied": fit.trace}).index) == ["tied", "untied"]


def test_the_posterior_simulates_under_interventions(fit):
    effect = fit.groups["posterior"].scalars()["Y_loc[X]"].ravel()
    on, off = (fit.simulate(8000, seed=0, do={"X": x})["Y"] for x in (1, 0))
    assert_mean(on - off, effect.mean())
    assert_mean((on - off - effect.mean()) ** 2, effect.var())
    found = fit.average_effect("Y", {"X": 1}, {"X": 0}, n=100, draws=130)
    np.testing.assert_allclose(found.draws, effect[::31])
    np.testing.assert_allclose([found.low, found.high], np.quantile(effect[::31], [0.025, 0.975]))


def test_the_posterior_simulates_in_chunks(fit):
    chunks = fit.simulate_chunks(8000, seed=0, rows=3000)
    assert pd.concat(chunks).equals(fit.simulate(8000, seed=0))


def test_a_fit_is_saved_and_loaded(fit, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = gx.load(tmp_path / "fit.nc")
    assert loaded.simulate(8000, seed=0).equals(fit.simulate(8000, seed=0))
    assert loaded.summary().equals(fit.summary()) and loaded.seed == 0


def test_a_file_of_format_1_still_loads():
    old = gx.load(Path(__file__).with_name("format_1.nc"))
    effect = old.groups["posterior"].scalars()["Y_loc[X]"]
    found = old.average_effect("Y", {"X": 1}, {"X": 0}, n=100)
    assert effect.shape == (2, 10) and found.estimate == pytest.approx(effect.mean())


def test_two_binary_members_with_a_chosen_prior():
    spec = {name: {"dist": "Bernoulli", "probs": 0.5} for name in "AB"}
    model = gx.CopulaModel({**spec, "copula": {"class": "gaussian", "vars": ["A", "B"]}})
    priors = {"A_probs": 0.5, "B_probs": 0.5, "copula_rho": dist.Uniform(-0.9, 0.9)}
    # Few rows are integrated by latent variables, and many by quadrature.
    for alike, unlike in ((4, 2), (120, 80)):
        cells = np.repeat(list(product([0, 1], repeat=2)), [alike, unlike, unlike, alike], axis=0)
        fit = model.fit(pd.DataFrame(cells, columns=[*spec]), 0, priors=priors, target_accept=0.9)
        rho = np.linspace(-0.9, 0.9, 2001)
        agree = 0.5 + np.arcsin(rho) / np.pi  # Sheppard's formula.
        exact = 2 * alike * np.log(agree) + 2 * unlike * np.log1p(-agree)
        assert_posterior(fit.groups["posterior"].values["copula_rho"][..., 0], rho, exact)
        last = np.arcsin(fit.groups["posterior"].values["copula_rho"][-1, -1]) / np.pi
        by_row = np.log(0.25 + np.where(cells[:, 0] == cells[:, 1], last, -last) / 2)
        np.testing.assert_allclose(
            fit.groups["log_likelihood"].values["joint"][-1, -1], by_row, 1e-3
        )


def test_a_count_whose_rows_repeat_has_its_likelihood_and_gradient():
    rng = np.random.default_rng(0)
    x, z = rng.integers(0, 2, 480), rng.normal(size=480)
    y = rng.poisson(np.exp(0.5 + x / 2))
    spec = {
        "X": {"dist": "Bernoulli"},
        "Z": {"dist": "Normal"},
        "Y": {"dist": "Poisson", "formula": {"rate": "~ X"}, "link": {"rate": "exp"}},
        "copula": {"class": "student_t", "vars": ["Z", "Y"]},
    }
    fixed = {"X_probs": 0.5, "Z_loc": 0.0, "Z_scale": 1.0, "copula_rho": 0.4}
    model = gx.CopulaModel(spec).posterior_model(pd.DataFrame({"X": x, "Z": z, "Y": y}), fixed)

    def found(at):
        sites = dict(
            zip(["Y_rate[Intercept]", "Y_rate[X]", "copula_df[Intercept]"], at, strict=True)
        )
        joint = log_density(model, (), {}, sites)[1]["joint"]
        return joint["fn"].log_prob(joint["value"]).sum()

    def exact(at):
        df, first = at[2], stats.t.ppf(special.ndtr(z), at[2])
        ends = stats.t.ppf(stats.poisson.cdf([y - 1, y], np.exp(at[0] + at[1] * x)), df)
        given = stats.t(df + 1, 0.4 * first, np.sqrt((df + first**2) * 0.84 / (df + 1)))
        return np.log(np.diff(given.cdf(ends), axis=0) * stats.norm.pdf(z) / 2).sum()

    at = np.array([0.4, 0.6, 4.5])
    with jax.enable_x64(True):
        value, gradient = jax.device_get(quick_jit(jax.value_and_grad(found), brief=True)(at))
    slopes = [(exact(at + step) - exact(at - step)) / 2e-4 for step in 1e-4 * np.eye(3)]
    np.testing.assert_allclose(value, exact(at), rtol=1e-10)
    np.testing.assert_allclose(gradient, slopes, rtol=1e-5)


def test_a_short_fit_warns_and_one_with_a_function_is_saved_without_it(tmp_path):
    model = gx.CopulaModel({"m/s": {"dist": "Normal", "link": {"loc": lambda x: 2 * x}}})
    with pytest.warns(gx.ConvergenceWarning, match="effective sample size"):
        fit = model.fit({"m/s": TABLE["Z"]}, seed=0, draws=20, warmup=50, log_likelihood=False)
    with pytest.warns(gx.GmcjaxWarning, match="link of m_s_loc is a Python function"):
        fit.save(tmp_path / "fit.nc")
    with pytest.raises(gx.GmcjaxError, match="saved without its model"):
        gx.load(tmp_path / "fit.nc").simulate(5)


@pytest.mark.parametrize(
    ("table", "options", "message"),
    [
        (TABLE.drop(columns="Y"), {}, "no column 'Y'"),
        (TABLE.assign(X=TABLE["X"] + 1), {}, "'X': a Bernoulli value must be"),
        (TABLE.assign(X=1), {}, "the term X is constant"),
        (TABLE.assign(Y=2.0), {}, "'Y' is always 2"),
        (TABLE, {"drawz": 5}, "Did you mean 'draws'"),
        (TABLE, {"target_accept": 1}, "between 0 and 1"),
        (TABLE, {"priors": {"Y_loc[x]": 0}}, r"Did you mean 'Y_loc\[X\]'"),
        (TABLE, {"priors": {"Y_loc": dist.Poisson(1.0)}}, "must be continuous"),
    ],
)
def test_bad_input(table, options, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.CopulaModel(BARE).fit(table, **options)
