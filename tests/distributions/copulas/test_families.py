"""Each copula's density, h-function and samplers against its CDF in closed form, or SciPy."""

from itertools import product

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import optimize, special, stats
from statsmodels.distributions.copula import api as sm

import gmcjax as gx
from gmcjax import copulas
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.student import score_from_t, t_from_score
from tests.frugal.specs import STANDARD, assert_mean

RHO = [0.5, -0.3, 0.2]
MATRIX = np.array([[1, 0.5, -0.3], [0.5, 1, 0.2], [-0.3, 0.2, 1]])
MIXTURE = {
    "weights": [0.3, 0.7],
    "means": [[-20, 0, 1], [10, 2, -1]],
    "covariances": [MATRIX * np.outer([10, 1, 1], [10, 1, 1]), np.diag([50, 2, 1.0])],
}
COMPONENTS = list(zip(*MIXTURE.values(), strict=True))
POINTS = np.array([[0.2, 0.7, 0.9, 0.4], [0.05, 0.1, 0.3, 0.2], [0.9, 0.95, 0.8, 0.85]])


def archimedean_cdf(name, u, theta):
    u = np.asarray(u)
    if name == "clayton":
        return (1 + (u**-theta - 1).sum(-1)) ** (-1 / theta)
    if name == "gumbel":
        return np.exp(-(((-np.log(u)) ** theta).sum(-1) ** (1 / theta)))
    if name == "joe":
        return 1 - (1 - (1 - (1 - u) ** theta).prod(-1)) ** (1 / theta)
    return -np.log1p(np.expm1(-theta * u).prod(-1) / np.expm1(-theta) ** (u.shape[-1] - 1)) / theta


def mixture_latents(u):
    def gap(y, j):
        return sum(w * stats.norm.cdf(y, m[j], c[j, j] ** 0.5) for w, m, c in COMPONENTS) - u[j]

    return np.array([optimize.brentq(gap, -200, 200, (j,), xtol=1e-14) for j in range(3)])


def assert_cdf(sample, cdf):
    for point in POINTS[:, : sample.shape[1]]:
        assert_mean((sample <= point).all(1), cdf(point))
    for column in sample.T:
        assert stats.kstest(column, "uniform").pvalue > 1e-4


@pytest.mark.parametrize(
    ("name", "size", "theta"),
    [
        ("clayton", 4, 2.0),
        ("gumbel", 4, 1.7),
        ("frank", 4, 4.0),
        ("frank", 2, -5.0),
        ("joe", 4, 1.9),
    ],
)
def test_archimedean_density_and_both_samplers(name, size, theta):
    copula, u, step = copulas.FAMILIES[name](size), POINTS[:, :size], 1e-3
    corners = np.array(list(product([-1, 1], repeat=size)))
    box = sum(c.prod() * archimedean_cdf(name, u + step * c, theta) for c in corners)
    density = np.exp(copula.log_density(u, theta=theta))
    np.testing.assert_allclose(density, box / (2 * step) ** size, rtol=3e-3)

    members = dict.fromkeys("ABCD"[:size], STANDARD)
    spec = {**members, "copula": {"class": name, "vars": list(members), "theta": theta}}
    jointly = special.ndtr(gx.CopulaModel(spec).simulate(60_000, seed=1).to_numpy())
    for sample in (copula.sample(30_000, seed=0, theta=theta), jointly):
        assert_cdf(sample, lambda point: archimedean_cdf(name, point, theta))


@pytest.mark.parametrize("name", ["clayton", "gumbel", "frank"])
def test_archimedean_pairs(name):
    copula, (u, v) = copulas.FAMILIES[name](), POINTS[:, :2].T
    peer = getattr(sm, f"{name.title()}Copula")(2.5)
    exact = peer.logpdf(POINTS[:, :2])
    np.testing.assert_allclose(copula.log_density(POINTS[:, :2], theta=2.5), exact, rtol=1e-10)
    up, down = (archimedean_cdf(name, np.c_[u, v + d], 2.5) for d in (1e-6, -1e-6))
    np.testing.assert_allclose(copula.h(u, v, theta=2.5), (up - down) / 2e-6, rtol=1e-7)


@pytest.mark.parametrize(
    ("name", "thetas", "tau"),
    [
        ("clayton", [1e-3, 60], lambda theta: theta / (theta + 2)),
        ("gumbel", [1, 40], lambda theta: 1 - 1 / theta),
        ("frank", [1e-9, 90], lambda theta: (theta > 1) * (1 - 4 / theta + 6.58 / theta**2)),
    ],
)
def test_very_weak_and_very_strong_dependence(name, thetas, tau):
    for theta in thetas:
        spec = {"A": STANDARD, "B": STANDARD}
        spec["copula"] = {"class": name, "vars": ["A", "B"], "theta": theta}
        jointly = gx.CopulaModel(spec).simulate(1000, seed=0).to_numpy()
        for sample in (jointly, copulas.FAMILIES[name]().sample(1000, seed=0, theta=theta)):
            # Kendall's tau has a variance of at most 2 (1 - tau^2) / n.
            bound = 4 * np.sqrt(2 * (1 - tau(theta) ** 2) / 1000)
            assert abs(stats.kendalltau(*sample.T).statistic - tau(theta)) < bound


def test_elliptical_densities_and_samplers():
    u = POINTS[:, :3]
    for copula, shared, one, joint in [
        (copulas.Gaussian(3), {}, stats.norm(), stats.multivariate_normal(cov=MATRIX)),
        (copulas.StudentT(3), {"df": 3.5}, stats.t(3.5), stats.multivariate_t(None, MATRIX, 3.5)),
    ]:
        exact = joint.logpdf(one.ppf(u)) - one.logpdf(one.ppf(u)).sum(1)
        np.testing.assert_allclose(copula.log_density(u, rho=RHO, **shared), exact, rtol=1e-10)
        sample = copula.sample(40_000, seed=0, rho=RHO, **shared)
        assert_cdf(sample, lambda point, one=one, joint=joint: joint.cdf(one.ppf(point)))


def test_the_student_t_latents_of_a_fit_and_their_slopes():
    def exact(z, df):
        return stats.t.ppf(special.ndtr(z), df)

    at, change = (np.linspace(-3, 3, 601), 3.5), (np.ones(601), 2.0)
    with jax.enable_x64(True):
        found = jax.device_get(quick_jit(lambda *x: jax.jvp(t_from_score, *x))(at, change))
    up, down = (exact(at[0] + step, at[1] + 2 * step) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(found[0], exact(*at), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(found[1], (up - down) / 2e-4, rtol=1e-6, atol=1e-5)


def test_the_scores_of_a_block_of_student_t_latents_and_their_slopes():
    def exact(t, df):
        return special.ndtri(stats.t.cdf(t, df))

    at, change = (np.linspace(-6, 6, 602).reshape(2, 1, -1), 4.0), (np.ones((2, 1, 301)), 2.0)
    with jax.enable_x64(True):
        found = jax.device_get(quick_jit(lambda *x: jax.jvp(score_from_t, *x))(at, change))
    up, down = (exact(at[0] + step, at[1] + 2 * step) for step in (1e-4, -1e-4))
    np.testing.assert_allclose(found[0], exact(*at), atol=1e-9)
    np.testing.assert_allclose(found[1], (up - down) / 2e-4, atol=1e-6)


def test_gaussian_mixture():
    copula, laws = copulas.GaussianMixture(3, **MIXTURE), []
    for weight, mean, covariance in COMPONENTS:
        margins = stats.norm(mean, np.sqrt(np.diag(covariance)))
        laws.append((weight, stats.multivariate_normal(mean, covariance), margins))
    y = np.array([mixture_latents(u) for u in POINTS[:, :3]])
    joint = sum(w * law.pdf(y) for w, law, _ in laws)
    exact = np.log(joint / sum(w * margins.pdf(y) for w, _, margins in laws).prod(1))
    np.testing.assert_allclose(copula.log_density(POINTS[:, :3]), exact, rtol=1e-9)
    assert_cdf(
        copula.sample(20_000, seed=0),
        lambda point: sum(w * law.cdf(mixture_latents(point)) for w, law, _ in laws),
    )
    # The first two members' law, given the second, is a mixture with new weights.
    parts = [
        (
            w * margins.pdf(y)[:, 1],
            m[0] + c[0, 1] / c[1, 1] * (y[:, 1] - m[1]),
            c[0, 0] - c[0, 1] ** 2 / c[1, 1],
        )
        for (w, m, c), (_, _, margins) in zip(COMPONENTS, laws, strict=True)
    ]
    below = sum(w * stats.norm.cdf(y[:, 0], mean, var**0.5) for w, mean, var in parts)
    np.testing.assert_allclose(copula.h(*POINTS[:, :2].T), below / sum(p[0] for p in parts))


@pytest.mark.parametrize(
    ("copula", "params"),
    [
        (copulas.Independence(3), {}),
        (copulas.Gaussian(3), {"rho": RHO}),
        (copulas.StudentT(3), {"rho": RHO, "df": 0.7}),
        (copulas.Clayton(3), {"theta": 30.0}),
        (copulas.Gumbel(3), {"theta": 30.0}),
        (copulas.Frank(3), {"theta": 30.0}),
        (copulas.Joe(3), {"theta": 30.0}),
        (copulas.GaussianMixture(3, **MIXTURE), {}),
    ],
    ids=lambda value: getattr(value, "name", ""),
)
def test_the_edges_have_a_finite_density_and_a_valid_h(copula, params):
    u = np.array(list(product([0, 1e-300, 1e-17, 0.5, 1 - 1e-16, 1], repeat=3)))
    assert np.isfinite(copula.log_density(u, **params)).all()
    h = copula.h(u[:, 0], u[:, 1], **params).reshape(6, -1)
    assert (h[0] == 0).all() and (h[-1] == 1).all() and (np.diff(h, axis=0) > -1e-12).all()


def test_bad_arguments_are_refused():
    with pytest.raises(gx.GmcjaxError, match="positive definite"):
        copulas.Gaussian(3).sample(5, rho=[0.9, 0.9, -0.9])
    with pytest.raises(gx.GmcjaxError, match="theta must be a finite number of at least 1"):
        copulas.Gumbel().log_density([0.2, 0.3], theta=0.5)
    with pytest.raises(gx.GmcjaxError, match="takes rho, df"):
        copulas.StudentT().h(0.2, 0.3, rho=0.5)
    with pytest.raises(gx.GmcjaxError, match="from 0 to 1"):
        copulas.Frank().log_density([0.2, 1.3], theta=1)


def test_a_new_family_needs_only_its_class():
    class Mirrored(copulas.Gaussian):
        def begin(self, member, score, params):
            return super().begin(member, -score, params)

    copula = {"class": Mirrored, "vars": ["A", "B"], "rho": 0.5}
    model = gx.CopulaModel({"A": STANDARD, "B": STANDARD, "copula": copula})
    assert_mean(model.simulate(1000, seed=0).prod(axis=1), -0.5)
    exact = stats.multivariate_normal(cov=[[1, -0.5], [-0.5, 1]]).logpdf([1, 2])
    assert model.log_prob(pd.DataFrame({"A": [1], "B": [2]})) == pytest.approx(exact)
    assert not jax.config.jax_enable_x64
