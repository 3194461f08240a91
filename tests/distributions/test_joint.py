"""`Joint` against SciPy's margins and the copulas' closed forms."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
import numpyro.distributions as dist
import pytest
from numpyro.infer import MCMC, NUTS
from scipy import integrate, stats

import gmcjax as gx
from gmcjax.distributions import Joint
from tests.frugal.specs import assert_chain_mean, assert_mean

KEY = jax.random.key(0)
CLAYTON, GAUSSIAN = gx.copulas.Clayton(2), gx.copulas.Gaussian(2)
log_prob = jax.jit(lambda law, x: law.log_prob(x))
sample = jax.jit(lambda law, shape: law.sample(KEY, shape), static_argnums=1)


def clayton(u, v, theta):
    with np.errstate(divide="ignore"):
        return (u**-theta + v**-theta - 1) ** (-1 / theta)


def gamma_and_count(x, k, theta):
    """The density of x, times the mass of k given x, which comes from dC/du."""
    gamma, count = stats.gamma(2, scale=0.5), stats.poisson(3)
    u, ends = gamma.cdf(x), count.cdf([k - 1, k])
    below, upto = (clayton(u, ends, theta) / u) ** (theta + 1)
    return gamma.logpdf(x) + np.log(upto - below)


def gamma_and_count_law(theta):
    return Joint(CLAYTON, [dist.Gamma(2, 2), dist.Poisson(3)], theta=theta)


def test_a_discrete_margin_under_jit_vmap_and_grad():
    rows, thetas = np.array([[0.3, 0], [1.1, 3], [2.5, 7]]), np.array([0.5, 2.0])
    by_theta = jax.value_and_grad(lambda theta: gamma_and_count_law(theta).log_prob(rows).sum())
    found, slopes = jax.jit(jax.vmap(by_theta))(thetas)
    exact, above, below = (
        np.array([gamma_and_count(*rows.T, theta + step).sum() for theta in thetas])
        for step in (0, 1e-6, -1e-6)
    )
    np.testing.assert_allclose(found, exact, rtol=1e-4)
    np.testing.assert_allclose(slopes, (above - below) / 2e-6, rtol=2e-3)
    outside = log_prob(gamma_and_count_law(2), np.array([[-1, 2], [1, 2.5], [1, -1]]))
    assert (outside == -np.inf).all()


def test_draws_have_the_joint_cdf():
    x, k = np.asarray(sample(gamma_and_count_law(2), (40_000,))).T
    for at, count in ((0.4, 1), (1.0, 3), (2.0, 9), (9.0, 2)):
        exact = clayton(stats.gamma.cdf(at, 2, scale=0.5), stats.poisson.cdf(count, 3), 2)
        assert_mean((x <= at) & (k <= count), exact)


def test_margins_with_no_quantile_function_in_numpyro():
    laws = [stats.beta(2, 3), stats.t(4, 1, 2), stats.truncnorm(0, np.inf, scale=2)]
    matrix = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
    with jax.enable_x64(True):
        margins = [dist.Beta(2, 3), dist.StudentT(4, 1, 2), dist.TruncatedNormal(0, 2, low=0)]
        joint = Joint(gx.copulas.Gaussian(3), margins, rho=[0.5, -0.3, 0.2])
        rows = np.asarray(sample(joint, (4000,)))
        found = np.asarray(log_prob(joint, rows[:20]))
    z = np.array([stats.norm.ppf(law.cdf(x)) for law, x in zip(laws, rows.T, strict=True)])
    for i, j in zip(*np.triu_indices(3), strict=True):
        assert_mean(z[i] * z[j], matrix[i, j])
    exact = stats.multivariate_normal(cov=matrix).logpdf(z.T) - stats.norm.logpdf(z).sum(0)
    exact += sum(law.logpdf(x) for law, x in zip(laws, rows.T, strict=True))
    np.testing.assert_allclose(found, exact[:20], rtol=1e-7)


def test_two_discrete_margins_with_batch_shapes():
    probs, theta = np.array([0.2, 0.5, 0.7]), np.array([[1.0], [3.0]])
    margins = [dist.Bernoulli(probs), dist.Categorical(jnp.array([0.3, 0.0, 0.5, 0.2]))]
    joint = Joint(CLAYTON, margins, theta=theta)
    assert (joint.batch_shape, joint.event_shape, joint.is_discrete) == ((2, 3), (2,), True)
    exact = clayton(1 - probs, 0.8, theta) - clayton(1 - probs, 0.3, theta)
    np.testing.assert_allclose(np.exp(log_prob(joint, np.array([0, 2]))), exact, rtol=1e-4)
    rows = sample(joint, (20_000,))
    assert rows.shape == (20_000, 2, 3, 2) and joint.support(rows).all()
    assert_mean((rows[:, 1, 2] == np.array([0, 2])).all(-1), exact[1, 2])


def test_draws_have_gradients():
    def mean(concentration):
        joint = Joint(GAUSSIAN, [dist.Normal(), dist.Gamma(concentration, 2)], rho=0.5)
        return joint.rsample(KEY, (4000,))[:, 1].mean()

    assert jax.jit(jax.grad(mean))(3.0) == pytest.approx(0.5, abs=0.012)  # 5 standard errors.


def test_nuts_samples_it_on_its_support():
    def model():
        numpyro.sample("x", Joint(GAUSSIAN, [dist.LogNormal(), dist.Uniform(1, 3)], rho=0.6))

    mcmc = MCMC(NUTS(model), num_warmup=300, num_samples=3000, progress_bar=False)
    mcmc.run(KEY)
    x, y = np.moveaxis(mcmc.get_samples(True)["x"], -1, 0)
    exact = integrate.quad(lambda z: 0.6 * z * 2 * stats.norm.cdf(z) * stats.norm.pdf(z), -9, 9)[0]
    assert_chain_mean(np.log(x) * y, exact)
    assert_chain_mean(y, 2)


@pytest.mark.parametrize(
    ("copula", "margins", "parameters", "message"),
    [
        ("clayton", [dist.Normal()] * 2, {}, "copula must be"),
        (CLAYTON, [dist.Normal()], {"theta": 1}, "must list 2"),
        (CLAYTON, [dist.Normal()] * 2, {"rho": 0.5}, "takes theta"),
        (CLAYTON, [dist.Normal()] * 2, {"theta": -1}, "theta must be"),
        (CLAYTON, [dist.Normal(), dist.Normal], {"theta": 1}, r"margins\[1\] must be"),
        (CLAYTON, [dist.VonMises(0, 1)] * 2, {"theta": 1}, "VonMises has no CDF"),
    ],
)
def test_bad_input(copula, margins, parameters, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        Joint(copula, margins, **parameters)
