"""A CopulaModel as the simulator."""

import jax
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import stats

import gmcjax as gx
from tests.abc.normal import assert_chains_follow, law_on, posterior
from tests.oracles import assert_normal

STANDARD = {"dist": "Normal", "loc": 0, "scale": 1}
TIED = {
    "A": STANDARD,
    "B": STANDARD,
    "copula": {"class": "gaussian", "vars": ["A", "B"], "rho": 0},
}
REGRESSION = {
    "X": "given",
    "Y": {"dist": "Normal", "formula": {"loc": "~ X"}, "coeffs": {"loc": [1, 0]}, "scale": 2},
}


def test_a_correlation_has_the_posterior_of_its_exact_likelihood():
    columns = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.6], [0.6, 1]], 30)
    table = pd.DataFrame(columns, columns=["A", "B"]).assign(note="unused")

    def spread(t):  # 2 (1 - rho) times a chi-square variable.
        return ((t["A"] - t["B"]) ** 2).sum()

    prior = {"copula_rho": dist.Uniform(-1.2, 1.2)}
    result = gx.abc.smc(prior, gx.CopulaModel(TIED), table, spread, epsilon=2, seed=0)
    rho = np.linspace(-0.9999, 0.9999, 4001)
    ends = stats.chi2(30).cdf((spread(table) + np.array([[-2], [2]])) / (2 * (1 - rho)))
    assert_chains_follow(posterior(result, "copula_rho"), law_on(rho, ends[1] - ends[0]))
    assert result.failures > 0  # The correlations beyond 1.


def test_a_coefficient_stated_as_zero_can_be_set_and_covariates_are_kept():
    x = np.linspace(-2, 2, 2000)
    simulator = gx.CopulaModel(REGRESSION).simulator(pd.DataFrame({"X": x, "Y": x}))
    table = simulator(jax.random.key(0), {"Y_loc[X]": 3.0})
    np.testing.assert_array_equal(table["X"], x)
    assert_normal(table["Y"][:, None], 1 + 3 * x[:, None], np.array([[4.0]]))


@pytest.mark.parametrize(
    ("prior", "message"),
    [
        ({"Y_loc[x]": dist.Normal()}, r"Did you mean 'Y_loc\[X\]'"),
        ({"Y_loc": dist.Normal()}, "2 coefficient"),
        ({"Y_loc": dist.Normal(np.zeros(2)), "Y_loc[X]": dist.Normal()}, "same coefficient"),
    ],
)
def test_priors_that_do_not_fit_the_spec_are_refused(prior, message):
    table = pd.DataFrame({"X": [0, 1], "Y": [1, 2]})
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.abc.smc(prior, gx.CopulaModel(REGRESSION), table)
