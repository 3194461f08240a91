"""Each block of the parameters against its conditional, worked out in SciPy from the rows."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import cumulative_trapezoid

from gmcjax.gmc import loadings, mixture, warps
from gmcjax.gmc.state import Base
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.numerics.noise import Noise
from tests.gmc import model
from tests.gmc.model import COMPS, FACTORS, LATENT, PRIOR
from tests.oracles import assert_follows, assert_normal, assert_shares

DRAWS = 4000
BASE = model.single(Base(np.array([[2.0, 0.6], [0.6, 1.0]]), 5.0, 0.7))


def repeat(block, start=None, steps=1, draws=DRAWS):
    """Run `block(noise, value)` `steps` times from `start`, in independent replicates."""

    def one(key):
        def step(value, key):
            return block(Noise(key, 200), value), None

        if start is None:
            return step(None, key)[0]
        return jax.lax.scan(step, start, jax.random.split(key, steps))[0]

    run = quick_jit(lambda key: jax.lax.map(one, jax.random.split(key, draws)))
    return jax.tree.map(np.float64, run(new_key(0)))


@pytest.fixture(scope="module")
def case():
    """Parameters, and rows of which the last component has none and the last row is padding."""
    rng = np.random.default_rng(0)
    parameters = model.separated(rng)
    rows = model.single(model.draw_rows(rng, parameters, 13))
    rows = rows._replace(label=rows.label % 2)
    return parameters, rows, np.arange(13) < 12


def evidence_of(case):
    parameters, rows, present = case
    sums = mixture.sum_members(rows, present, parameters.components)
    return mixture.weigh_members(sums, parameters.components, BASE.kappa)


def textbook_posterior(case, h):
    """The count, the mean and the added scatter of a normal-inverse-Wishart posterior."""
    _, rows, present = case
    x = np.float64(rows.eta[:, present & (rows.label == h)])
    mean = x.sum(1) / (BASE.kappa + x.shape[1])
    return x.shape[1], mean, x @ x.T - (BASE.kappa + x.shape[1]) * np.outer(mean, mean)


def assert_wishart(draws, df, scale):
    for a in np.array([[1.0, 0], [0, 1], [1, 1], [1, -2]]):
        assert_follows(draws @ a @ a / (a @ scale @ a), stats.chi2(df).cdf)
        ratio = a @ np.linalg.inv(scale) @ a / (np.linalg.inv(draws) @ a @ a)
        assert_follows(ratio, stats.chi2(df - FACTORS + 1).cdf)


def test_components_are_normal_inverse_wishart(case):
    drawn = repeat(lambda noise, _: mixture.draw_components(noise, evidence_of(case), BASE))
    for h in range(COMPS):
        count, mean, scatter = textbook_posterior(case, h)
        precision = drawn.precision[:, h]
        assert_wishart(precision, BASE.df + count, np.linalg.inv(BASE.scale + scatter))
        assert_normal(drawn.mean[:, h], mean, np.linalg.inv(precision) / (BASE.kappa + count))


def test_the_base_is_wishart_and_gamma_given_the_occupied_components(case):
    components, used = case[0].components, np.array([True, False, True])
    drawn = repeat(lambda noise, _: mixture.draw_base(noise, used, components, BASE))
    precision, mean = components.precision[used], components.mean[used]
    prior_precision = (FACTORS + 2) / (0.3 * BASE.df) * np.eye(FACTORS)
    scale = np.linalg.inv(prior_precision + precision.sum(0))
    assert_wishart(drawn.scale, FACTORS + 2 + 2 * BASE.df, scale)
    rate = 1 + np.einsum("ha,hab,hb", mean, precision, mean) / 2
    assert_follows(drawn.kappa, stats.gamma(1 + FACTORS, scale=1 / rate).cdf)


def test_the_degrees_of_freedom_reach_their_marginal_posterior(case):
    evidence = evidence_of(case)
    drawn = repeat(lambda noise, base: mixture.draw_df(noise, evidence, base), BASE, 900, 400)
    grid = np.linspace(-7, 9, 800)
    df, log_density = FACTORS + 1 + np.exp(grid), stats.norm(np.log(FACTORS), 1.5).logpdf(grid)
    scale = df[:, None, None] * BASE.scale / BASE.df
    for count, _, scatter in (textbook_posterior(case, h) for h in range(COMPS)):
        for sign, nu, matrix in [(1, df + count, scale + scatter), (-1, df, scale)]:
            log_det = np.linalg.slogdet(matrix)[1]
            log_density += sign * (special.multigammaln(nu / 2, FACTORS) - nu * log_det / 2)
    mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    assert_follows(drawn.df, lambda x: np.interp(x, df, mass / mass[-1]))
    assert np.allclose(drawn.scale / drawn.df[:, None, None], BASE.scale / BASE.df, rtol=1e-3)


@pytest.mark.parametrize("alpha", [0.01, 1.3])
def test_sticks_are_beta_and_alpha_is_gamma(alpha):
    count = np.float32([5, 0, 3, 0])
    drawn = repeat(lambda noise, _: mixture.draw_sticks(noise, count, np.float32(alpha), PRIOR))
    log_rest = np.logaddexp.accumulate(drawn.log_weight[:, ::-1], axis=1)[:, ::-1]
    assert np.allclose(log_rest[:, 0], 0, atol=1e-5)
    for h, log_left in enumerate(np.diff(log_rest).T):
        left = stats.beta(alpha + count[h + 1 :].sum(), 1 + count[h])
        assert_follows(log_left, lambda x, left=left: left.cdf(np.exp(x)))
    rate = PRIOR.b_alpha - drawn.log_weight[:, -1]
    assert_follows(drawn.alpha * rate, stats.gamma(PRIOR.a_alpha + 3).cdf)


def test_the_order_of_components_reaches_its_posterior():
    count, alpha = np.float32([0, 1, 3, 2]), np.float32(2.5)
    drawn = repeat(lambda noise, now: now[mixture.draw_order(noise, now, alpha)], count, 40)
    orders = np.array([(*first, 2) for first in itertools.permutations(count[:3])])
    later = orders[:, :0:-1].cumsum(1)[:, ::-1]
    exact = special.beta(1 + orders[:, :3], alpha + later).prod(1)
    assert_shares((drawn[:, None] == orders).all(2).nonzero()[1], exact)


def test_loadings_are_normal_and_the_noise_is_inverse_gamma(case):
    parameters, rows, present = case
    old, shrinkage = parameters.regression, parameters.shrinkage
    sums = loadings.sum_regression(rows, present, old)
    drawn = repeat(lambda noise, _: loadings.draw_regression(noise, sums, old, shrinkage, PRIOR))
    x, z = np.vstack([rows.eta, np.ones(13)])[:, present], rows.z[:, present]
    for j in range(LATENT):
        prior_precision = np.diag([*shrinkage.local[j] * shrinkage.decay.cumprod(), 1])
        covariance = np.linalg.inv(prior_precision + x @ x.T / old.noise_var[j])
        terms = np.column_stack([drawn.loading[:, j], drawn.intercept[:, j]])
        assert_normal(terms, covariance @ x @ z[j] / old.noise_var[j], covariance)
        rate = PRIOR.b_sigma + ((z[j] - terms @ x) ** 2).sum(1) / 2
        assert_follows(rate / drawn.noise_var[:, j], stats.gamma(PRIOR.a_sigma + 6).cdf)


def test_shrinkage_is_gamma_one_factor_at_a_time():
    loading, decay = (
        np.random.default_rng(0).normal(size=(5, 3)).astype("f4"),
        np.float32([2, 1, 3]),
    )
    drawn = repeat(lambda noise, _: loadings.draw_shrinkage(noise, loading, decay, PRIOR))
    rate = (PRIOR.nu + loading**2 * decay.cumprod()) / 2
    assert_follows(drawn.local * rate, stats.gamma((PRIOR.nu + 1) / 2).cdf)
    sizes = (drawn.local * loading**2).sum(1)
    for h, shape in enumerate([PRIOR.a1, PRIOR.a2, PRIOR.a2]):
        others = np.where(np.arange(3) < h, drawn.decay, decay)
        others[:, h] = 1
        rate = 1 + (others.cumprod(1) * sizes)[:, h:].sum(1) / 2
        assert_follows(drawn.decay[:, h] * rate, stats.gamma(shape + 5 * (3 - h) / 2).cdf)


def test_warps_reach_the_posterior_that_importance_sampling_gives():
    rng, sd = np.random.default_rng(0), np.linspace(0.5, 1, 10, dtype="f4")
    scores = np.float32([-3.0, -1.5, -0.7, -0.1, 0.2, 0.4, 1.1, 2.0, 2.7, 0.0])
    mean, seen = 1.4 * scores + np.float32(0.5), np.arange(10) < 9

    def step(noise, knots):
        sums = warps.sum_ramps(warps.rewarp(scores, warps.GRID, knots), mean, sd, seen, knots)
        return warps.draw_knots(noise.normal(warps.KNOTS), noise.log_uniform(), sums, knots)

    drawn = repeat(step, warps.GRID, 120, 800)
    slopes = rng.gamma(4, 1 / 4, (400_000, 8))
    knots = np.pad(0.6 * slopes, ((0, 0), (1, 0))).cumsum(1)
    knots += rng.normal(size=(len(knots), 1)) - knots[:, 4:5]
    z = model.follow(np.tile(scores[seen], (len(knots), 1)), model.GRID, knots)
    jacobian = slopes[:, np.searchsorted(model.GRID[1:-1], scores[seen])].prod(1)
    weight = jacobian * stats.norm(mean[seen], sd[seen]).pdf(z).prod(1)
    assert weight.sum() ** 2 / (weight**2).sum() > 5 * len(drawn)
    for mine, exact in zip(drawn.T, knots.T, strict=True):
        order = exact.argsort()
        cdf = exact[order], weight[order].cumsum() / weight.sum()
        assert_follows(mine, lambda x, cdf=cdf: np.interp(x, *cdf))
