"""A spec's two NumPyro models, under NumPyro's own handlers and samplers."""

from itertools import product

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
import statsmodels.formula.api as smf
from numpyro import handlers
from numpyro.infer import MCMC, NUTS, SVI, DiscreteHMCGibbs, Predictive, Trace_ELBO
from numpyro.infer.autoguide import AutoDelta
from numpyro.infer.inspect import get_model_relations
from numpyro.infer.util import log_density, log_likelihood
from scipy import special, stats

import gmcjax as gx
from tests.frugal.specs import (
    CELLS,
    STANDARD,
    assert_chain_mean,
    assert_mean,
    chain,
    discrete_members,
    normal,
    shipped,
)

KEY = jax.random.key(0)
CONFOUNDED = shipped("confounded")
TABLE = CONFOUNDED.simulate(400, seed=0)
GAUSSIAN = {"class": "gaussian", "vars": ["Z", "Y"], "rho": 0.6}


def predict(model, n=20_000):
    return jax.jit(Predictive(model, num_samples=n, parallel=True))(KEY)


def run(kernel):
    mcmc = MCMC(kernel, num_warmup=300, num_samples=2000, progress_bar=False)
    mcmc.run(KEY)
    return mcmc.get_samples(group_by_chain=True)


def test_each_variable_is_a_sample_site():
    rows = predict(CONFOUNDED.numpyro_model)
    assert_mean(rows["Z"] * (rows["Y"] - rows["X"] / 2), 0.6)
    graph = get_model_relations(CONFOUNDED.numpyro_model)["sample_sample"]
    assert graph == {"Z": [], "X": ["Z"], "Y": ["Z", "X"]}


def test_do_on_a_treatment_that_moves_the_copula():
    model = gx.CopulaModel(chain("~ X", [0.3, 0.3])).numpyro_model
    seen, treated = predict(model), predict(handlers.do(model, {"X": 1}))
    assert_mean(seen["Y"] - seen["X"], 0.244077)
    assert_mean(treated["Y"], 1)
    assert_mean(treated["Z"] * treated["Y"], np.tanh(0.6))


@pytest.mark.parametrize("first", [STANDARD, {"dist": "Bernoulli", "probs": 0.3}])
def test_do_on_a_member_leaves_the_others_their_margins(first):
    spec = {"Z": first, "X": normal("~ Z", [0, 1]), "Y": normal("~ X", [0, 1]), "copula": GAUSSIAN}
    rows = predict(handlers.do(gx.CopulaModel(spec).numpyro_model, {"Z": 1}))
    assert_mean(rows["Y"], 1)
    assert_mean((rows["Y"] - 1) ** 2, 2)


def test_plates_and_given_covariates():
    model = gx.CopulaModel(
        {"A": "given", "Z": normal("~ A", [0, 2]), "Y": STANDARD, "copula": GAUSSIAN}
    )
    ages = np.linspace(0, 1, 20_000)

    def table():
        with numpyro.plate("row", len(ages)):
            return model.numpyro_model({"A": ages})

    rows = jax.jit(lambda key: handlers.seed(table, key)())(KEY)
    assert_mean((rows["Z"] - 2 * ages) * rows["Y"], 0.6)
    with pytest.raises(gx.GmcjaxError, match="marks as given: A"):
        model.numpyro_model()


def test_a_member_that_rounds_to_its_bound_keeps_its_dependence():
    spec = {"Z": {"dist": "Gamma", "concentration": 0.005, "rate": 1}, "Y": STANDARD}
    assert_mean(predict(gx.CopulaModel({**spec, "copula": GAUSSIAN}).numpyro_model, 2000)["Y"], 0)


def test_the_density_of_discrete_members_integrates_to_their_cells():
    model = gx.CopulaModel(discrete_members("binary")).numpyro_model
    latent = np.linspace(-6, 6, 121)
    grid = np.array([(*cell, u) for cell in product([0, 1], repeat=3) for u in latent])
    points = dict(zip(["Z", "X", "Y", "Z~latent"], grid.T, strict=True))
    logs = jax.jit(jax.vmap(lambda point: log_density(model, (), {}, point)[0]))(points)
    np.testing.assert_allclose(np.exp(logs).reshape(8, -1).sum(1) / 10, CELLS, rtol=1e-4)


def test_the_density_of_three_members_is_the_multivariate_t():
    t = {"dist": "StudentT", "df": 4, "loc": 0, "scale": 1}
    ties = {"class": "student_t", "vars": [*"CAB"], "rho_C_A": 0.5, "rho_C_B": 0.2, "rho_A_B": -0.3}
    model = gx.CopulaModel({"A": t, "B": t, "C": t, "copula": {**ties, "df": 4}}).numpyro_model
    point = {"A": 0.3, "B": -1.2, "C": 2.0}
    exact = stats.multivariate_t(shape=[[1, -0.3, 0.5], [-0.3, 1, 0.2], [0.5, 0.2, 1]], df=4)
    found = jax.jit(lambda point: log_density(model, (), {}, point)[0])(point)
    assert found == pytest.approx(exact.logpdf([*point.values()]), rel=1e-4)


def test_conditioning_on_the_outcome_informs_its_causes():
    model = handlers.condition(CONFOUNDED.numpyro_model, {"Y": 1.5})
    draws = run(DiscreteHMCGibbs(NUTS(model)))
    z, x = np.meshgrid(np.linspace(-7, 7, 701), [0, 1])
    weight = stats.norm.pdf(z) * stats.bernoulli.pmf(x, special.expit(z))
    weight *= stats.norm.pdf(1.5, x / 2 + 0.6 * z, 0.8)
    assert_chain_mean(draws["Z"], np.average(z, weights=weight))
    assert_chain_mean(draws["X"], np.average(x, weights=weight))


def test_a_density_of_the_users_own_is_a_factor_that_predictive_refuses():
    def morgenstern(quantiles, params):
        return jnp.log1p(params["a"] * (1 - 2 * quantiles["Z"]) * (1 - 2 * quantiles["Y"]))

    copula = {"class": morgenstern, "vars": ["Z", "Y"], "a": 0.9}
    model = gx.CopulaModel({"Z": STANDARD, "Y": STANDARD, "copula": copula}).numpyro_model
    draws = run(NUTS(handlers.condition(model, {"Y": 1.0})))
    assert_chain_mean(special.ndtr(draws["Z"]), 0.5 + 0.9 * (2 * special.ndtr(1) - 1) / 6)
    with pytest.raises(NotImplementedError, match="simulate_data"):
        predict(model)


def test_plain_nuts_samples_the_posterior_model_in_float32():
    model = CONFOUNDED.posterior_model(TABLE)
    draws, adjusted = run(NUTS(model)), smf.ols("Y ~ X + Z", TABLE).fit()
    effect = draws["Y_loc[X]"]
    assert effect.dtype == np.float32
    assert_chain_mean(effect, adjusted.params["X"])
    assert_chain_mean((effect - effect.mean()) ** 2, adjusted.bse["X"] ** 2)
    assert log_likelihood(model, {k: x[0, :3] for k, x in draws.items()})["joint"].shape == (3, 400)


def test_the_default_prior_is_zellners():
    model = gx.CopulaModel({"Z": "given", "Y": {"dist": "Normal", "formula": {"loc": "~ Z"}}})
    table = TABLE.assign(Z=TABLE["Z"] + 3)
    z, y = table["Z"].to_numpy(), table["Y"].to_numpy()
    point = {"Y_loc[Intercept]": 0.4, "Y_loc[Z]": -0.2, "Y_scale[Intercept]": 1.3}
    x = np.c_[np.ones(400), z]
    covariance = (2.5 * y.std()) ** 2 * np.linalg.inv(x.T @ x / 400)
    exact = stats.multivariate_normal([y.mean(), 0], covariance).logpdf([0.4, -0.2])
    exact += stats.lognorm.logpdf(1.3, 2.5, scale=y.std())
    exact += stats.norm.logpdf(y, 0.4 - 0.2 * z, 1.3).sum()
    with jax.enable_x64(True):
        found = float(log_density(model.posterior_model(table), (), {}, point)[0])
    assert found == pytest.approx(exact, rel=1e-10)


def test_two_tables_share_a_prior_inside_a_larger_model():
    model = gx.CopulaModel({"Y": STANDARD})
    tables = {"a": TABLE[:5], "b": TABLE[5:10] + 2}

    def larger():
        mean = numpyro.sample("mean", dist.Normal(0, 10))
        for name, table in tables.items():
            with handlers.scope(prefix=name):
                model.posterior_model(table, {"Y_loc": dist.Normal(mean, 1), "Y_scale": 1})()

    draws = run(NUTS(larger))
    variance = 1 / (1 / 100 + 2 / 1.2)  # Each table's mean is N(mean, 1 + 1 / 5).
    exact = variance * sum(table["Y"].mean() for table in tables.values()) / 1.2
    assert set(draws) == {"mean", "a/Y_loc[Intercept]", "b/Y_loc[Intercept]"}
    assert_chain_mean(draws["mean"], exact)
    assert_chain_mean((draws["mean"] - exact) ** 2, variance)


def test_svi_finds_the_mode_under_a_restricted_prior():
    priors = {"Y_loc": 0, "Y_scale": dist.Normal(0.5, 0.1)}
    model = gx.CopulaModel({"Y": STANDARD}).posterior_model(TABLE, priors)
    svi = SVI(model, guide := AutoDelta(model), numpyro.optim.Adam(0.02), Trace_ELBO())
    found = guide.median(svi.run(KEY, 1500, progress_bar=False).params)["Y_scale[Intercept]"]
    scale = np.linspace(0.5, 2, 3001)
    logs = stats.norm.logpdf(TABLE[["Y"]], 0, scale).sum(0) + stats.norm.logpdf(scale, 0.5, 0.1)
    assert found == pytest.approx(scale[logs.argmax()], abs=2e-3)


def test_prior_draws_of_probabilities_sum_to_1():
    model = gx.CopulaModel({"X": {"dist": "Categorical", "categories": 2}}).posterior_model(TABLE)
    draws = predict(model, 10)
    np.testing.assert_allclose(
        draws["X_probs_0[Intercept]"] + draws["X_probs_1[Intercept]"], 1, 1e-6
    )
