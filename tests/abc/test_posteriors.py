"""Each sampler against posteriors that are known exactly."""

from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from scipy import stats
from scipy.special import ndtr

import gmcjax as gx
from tests.abc import normal
from tests.abc.normal import PRIOR, YBAR, assert_chains_follow, assert_share, posterior
from tests.oracles import LEVEL, assert_follows

pytestmark = pytest.mark.filterwarnings("ignore::gmcjax.ConvergenceWarning")
SAMPLERS = {
    "rejection": partial(gx.abc.rejection, draws=4000, seed=0),
    "mcmc": partial(gx.abc.mcmc, draws=4000, seed=0),
    "smc": partial(gx.abc.smc, draws=4000, seed=0),
}
each_sampler = pytest.mark.parametrize("sample", SAMPLERS.values(), ids=SAMPLERS)


@each_sampler
@pytest.mark.parametrize(("ybar", "epsilon"), [(YBAR, 0.05), (25.0, 2.0)], ids=["narrow", "steep"])
def test_the_normal_example_has_its_exact_posterior(sample, ybar, epsilon):
    result = sample(PRIOR, normal.simulate_mean, ybar, epsilon=epsilon)
    assert_chains_follow(posterior(result), normal.exact_cdf(ybar, epsilon))
    assert result.distances.max() < epsilon == result.epsilon
    assert result.diagnose().table["ess"].min() > 1000


def test_rejection_accepts_at_the_exact_rate():
    observed = np.full(normal.N, YBAR)
    result = gx.abc.rejection(PRIOR, normal.simulate_values, observed, jnp.mean, 0.5, seed=0)
    assert_follows(result.samples["theta"], normal.exact_cdf(YBAR, 0.5))
    rate = np.diff(normal.MARGINAL.cdf([YBAR - 0.5, YBAR + 0.5]))[0]
    hits = round(result.acceptance_rate * result.simulations)
    assert stats.binomtest(hits, result.simulations, rate).pvalue > LEVEL
    assert result.samples["theta"].shape == (1000,)
    assert result.diagnose().ok
    assert list(result.summary().index) == ["theta"]
    assert result.trace.sample_stats["distance"].shape == result.distances.shape


@each_sampler
def test_exact_matching_gives_the_beta_binomial_posterior(sample):
    def tosses(key, params):
        return jax.random.bernoulli(key, params["p"], (21,))

    # In float32 a compiled mean of 21 values is not always NumPy's to the last bit.
    result = sample({"p": dist.Kumaraswamy(1, 3)}, tosses, np.arange(21) < 17, np.mean, epsilon=0)
    assert_chains_follow(posterior(result, "p"), stats.beta(1 + 17, 3 + 4).cdf)
    assert not result.distances.any()


def test_a_kept_fraction_is_the_posterior_at_the_tolerance_it_reports():
    result = gx.abc.rejection(PRIOR, normal.simulate_mean, YBAR, keep=0.01, seed=0)
    assert (result.simulations, result.acceptance_rate) == (100_000, 0.01)
    assert_follows(result.samples["theta"], normal.exact_cdf(YBAR, result.epsilon))
    mass = np.diff(normal.MARGINAL.cdf([YBAR - result.epsilon, YBAR + result.epsilon]))[0]
    assert LEVEL < stats.beta(1000, 99_001).cdf(mass) < 1 - LEVEL
    assert result.diagnose().ok


def test_a_prior_on_epsilon_gives_the_joint_posterior():
    result = gx.abc.mcmc(
        PRIOR,
        normal.simulate_mean,
        YBAR,
        None,
        dist.Exponential(2),
        3000,
        0,
        proposal_scale=1,
        thin=2,
    )
    theta, epsilon = np.linspace(-8, 14, 2201)[:, None], np.linspace(0, 9, 901)
    hit = ndtr(1000**0.5 * (YBAR + epsilon - theta)) - ndtr(1000**0.5 * (YBAR - epsilon - theta))
    joint = stats.norm.pdf(theta, 0, 10) * np.exp(-2 * epsilon) * hit
    assert_chains_follow(posterior(result), normal.law_on(theta[:, 0], joint.sum(1)))
    assert_chains_follow(posterior(result, "epsilon"), normal.law_on(epsilon, joint.sum(0)))
    assert (result.distances < posterior(result, "epsilon")).all()


@pytest.mark.parametrize("name", ["mcmc", "smc"])
def test_discrete_and_vector_priors(name):
    prior = {"k": dist.DiscreteUniform(0, 3), "w": dist.Dirichlet(np.ones(3))}

    def simulate(key, params):
        u = jax.random.uniform(key, (7,))
        picks = (u[:4, None] > jnp.cumsum(params["w"])[:2]).sum(1)
        return {"counts": jnp.bincount(picks, length=3), "seen": (u[4:] < params["k"] / 4).sum()}

    result = SAMPLERS[name](prior, simulate, {"seen": 2, "counts": [3, 1, 0]}, epsilon=0)
    for k, concentration in enumerate([4, 2, 1]):
        margin = stats.beta(concentration, 7 - concentration)
        assert_chains_follow(posterior(result, "w")[..., k], margin.cdf)
    mass = stats.binom.pmf(2, 3, np.arange(4) / 4)
    assert set(result.samples["k"]) == {1, 2, 3}
    for k in (1, 2, 3):
        assert_share(posterior(result, "k") == k, mass[k] / mass.sum())


def test_smc_chooses_its_tolerances_and_keeps_both_modes():
    def simulate(key, params):
        return jnp.abs(params["theta"]) + 0.1 * jax.random.normal(key)

    result = gx.abc.smc({"theta": dist.Normal(2, 5)}, simulate, 4.0, draws=4000, seed=0)
    theta, epsilon = np.linspace(-5, 5, 20_001), result.epsilon
    hit = ndtr(10 * (4 + epsilon - abs(theta))) - ndtr(10 * (4 - epsilon - abs(theta)))
    assert_chains_follow(posterior(result), normal.law_on(theta, stats.norm.pdf(theta, 2, 5) * hit))
    assert epsilon < 0.05
    assert result.generations["epsilon"].is_monotonic_decreasing
    assert result.generations["simulations"].sum() == result.simulations


def test_standardizing_lets_a_small_summary_count():
    def simulate(key, params):
        return (params["mu"] + 0.1 * jax.random.normal(key, (2,))) * np.array([1e-3, 1e3])

    prior, units = {"mu": dist.Normal(0, 1).expand([2])}, np.array([1e-3, 1e3])
    options = {"standardize": True, "distance": "chebyshev", "epsilon": 0.1, "seed": 0}
    result = gx.abc.smc(prior, simulate, 0.5 * units, **options)
    # The median absolute deviation of n normal draws has a relative sd of 1.17 / sqrt(n).
    np.testing.assert_allclose(result.scales, 1.01**0.5 * units, rtol=4.5 * 1.17 / 1000**0.5)
    mu = np.linspace(-1, 2, 3001)
    for k, width in enumerate(0.1 * result.scales / units):
        hit = ndtr(10 * (0.5 + width - mu)) - ndtr(10 * (0.5 - width - mu))
        exact = normal.law_on(mu, stats.norm.pdf(mu) * hit)
        assert_chains_follow(posterior(result, "mu")[..., k], exact)


@pytest.mark.parametrize("name", ["mcmc", "smc"])
def test_a_transformed_prior_keeps_its_bounds_without_numpyros_validation(name):
    base = dist.Uniform(-1, 1, validate_args=False)
    law = dist.TransformedDistribution(base, dist.transforms.ExpTransform()).expand([2])
    result = SAMPLERS[name]({"a": law}, lambda key, _: jax.random.normal(key), 0.0, epsilon=1)
    assert_chains_follow(np.log(posterior(result, "a")[..., 1]), stats.uniform(-1, 2).cdf)
