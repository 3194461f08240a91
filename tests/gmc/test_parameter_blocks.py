"""Each block of the parameters against its conditional, worked out in SciPy from the rows."""

import itertools

import jax
import numpy as np
import pytest
from scipy import special, stats
from scipy.integrate import cumulative_trapezoid

from gmcjax.gmc.gibbs import warps
from gmcjax.gmc.gibbs.components import (
    draw_mean_moves,
    draw_published_whitens,
    draw_whitens,
    sum_members,
)
from gmcjax.gmc.gibbs.covariance_prior import draw_scale_df
from gmcjax.gmc.gibbs.factors import draw_regression, draw_shrinkage, sum_regression
from gmcjax.gmc.gibbs.sticks import draw_order, draw_sticks
from gmcjax.gmc.model.state import Spread
from gmcjax.gmc.model.warp import GRID, KNOTS, rewarp
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.numerics.noise import with_noise
from tests.gmc import model
from tests.gmc.model import COMPS, FACTORS, LATENT, PRIOR
from tests.oracles import assert_follows, assert_normal, assert_shares

DRAWS = 4000
BASE = model.single(model.PUBLISHED)
SIZE = np.float32([0.5, 1, 2])


def repeat(block, start=None, steps=1, draws=DRAWS):
    """Run `block(noise, value)` `steps` times from `start`, in independent replicates."""

    def one(key):
        def step(value, key):
            # With few numbers the loop is tiny, and JAX 0.10 cannot compile a barrier in it.
            return with_noise(key, lambda noise: (block(noise, value), noise.uniform(200)))[0], None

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


def members_of(case):
    parameters, rows, present = case
    return sum_members(rows.eta, np.where(present, rows.label, -1), parameters.components.mean)


def deviations(case, h):
    parameters, rows, present = case
    own = rows.eta[:, present & (rows.label == h)]
    return np.float64(own - parameters.components.mean[h, :, None])


def assert_wishart(draws, df, scale):
    for a in np.array([[1.0, 0], [0, 1], [1, 1], [1, -2]]):
        assert_follows(draws @ a @ a / (a @ scale @ a), stats.chi2(df).cdf)
        ratio = a @ np.linalg.inv(scale) @ a / (np.linalg.inv(draws) @ a @ a)
        assert_follows(ratio, stats.chi2(df - FACTORS + 1).cdf)


@pytest.mark.parametrize("k", [2, 5, 9])
def test_sums_over_members_follow_a_move_of_the_means(k):
    rng = np.random.default_rng(0)
    eta, mean, move = (rng.normal(size=shape).astype("f4") for shape in [(k, 9), (3, k), (3, k)])
    label = np.arange(9) % 4 - 1
    with jax.default_matmul_precision("highest"):  # As in a sweep.
        scatter = sum_members(eta, label, mean).scatter_after(move)
    for h, own in enumerate(scatter):
        e = eta.T[label == h] - mean[h] - move[h]
        assert np.allclose(own, e.T @ e, atol=1e-4)


def test_means_are_normal_and_covariances_inverse_wishart(case):
    (mean, _, _), precision = case[0].components, case[0].components.precision
    members, prior = members_of(case), model.single(Spread(np.array([1.0, -2]), BASE.scale))

    def both(noise, _):
        move = draw_mean_moves(noise, members, mean, precision, prior)
        return move, draw_published_whitens(noise, members.rows, members.second, BASE)

    move, whiten = repeat(both)
    for h in range(COMPS):
        e = deviations(case, h)
        scale = np.linalg.inv(BASE.scale + e @ e.T)
        assert_wishart(whiten[:, h].mT @ whiten[:, h], BASE.df[0] + e.shape[1], scale)
        covariance = np.linalg.inv(prior.precision + e.shape[1] * precision[h])
        pull = precision[h] @ e.sum(1) + prior.precision @ (prior.centre - mean[h])
        assert_normal(move[:, h], covariance @ pull, covariance)


def assert_has_log_density(draws, values, grid, log_density):
    mass = cumulative_trapezoid(np.exp(log_density - log_density.max()), grid, initial=0)
    assert_follows(draws, lambda x: np.interp(x, values, mass / mass[-1]))


def test_each_entrys_df_and_regressions_are_those_of_a_bayesian_linear_model(case):
    count, _, scatter = members_of(case)
    whiten, base = repeat(lambda noise, _: draw_whitens(noise, count, scatter, SIZE, BASE))
    (a, b), (_, c) = np.float64(BASE.scale)
    log_evidence = np.zeros(len(model.DFS))
    for h, (i, df) in itertools.product(range(2), enumerate(model.DFS)):
        x, y = deviations(case, h)
        shape = (c - b * b / a) * (SIZE[h] * np.eye(len(x)) + np.outer(x, x) / (df * a))
        log_evidence[i] += stats.multivariate_t(x * b / a, shape, df).logpdf(y)

        weight, cross = df * SIZE[h] * a + x @ x, df * SIZE[h] * b + x @ y
        minus_slope, root = whiten[base.df[:, 1] == df, h, 1].T
        if len(root) > 50:
            squares = df * SIZE[h] * c + y @ y - cross**2 / weight
            assert_follows(root**2 * squares, stats.chi2(df + len(x)).cdf)
            assert_follows((minus_slope + root * cross / weight) * weight**0.5, stats.norm.cdf)
    assert_shares(np.searchsorted(model.DFS, base.df[:, 1]), special.softmax(log_evidence))


@pytest.mark.parametrize("most", [4.0, 30.0])
def test_the_scales_degrees_of_freedom_reach_their_marginal_posterior(most):
    start = BASE._replace(scale_df=np.float32(6))
    drawn = repeat(lambda noise, now: draw_scale_df(noise, now, most), start, 300, 1000)
    grid, shape = np.linspace(-6, np.log(most), 200), np.float64(BASE.scale)
    df, log_density = FACTORS + 1 + np.exp(grid), stats.norm(np.log(most / 3), 1.5).logpdf(grid)
    tightness = np.exp(np.linspace(-4, 4, 2000))
    for i, own in enumerate(df):
        # The Wishart density is a product over the diagonal of its mean, which is integrated out.
        terms = own / 2 * (np.log(tightness) - (tightness - 1) * shape.diagonal()[:, None])
        terms += stats.gamma(3).logpdf(tightness) + np.log(tightness)
        at_one = stats.wishart(own, np.eye(FACTORS) / own).logpdf(shape)
        log_density[i] += at_one + special.logsumexp(terms, 1).sum()
    assert_has_log_density(drawn.scale_df, df, grid, log_density)


@pytest.mark.parametrize("alpha", [0.01, 1.3])
def test_sticks_are_beta_and_alpha_is_gamma(alpha):
    count = np.float32([5, 0, 3, 0])
    drawn = repeat(lambda noise, _: draw_sticks(noise, count, np.float32(alpha), PRIOR))
    log_rest = np.logaddexp.accumulate(drawn.log_weight[:, ::-1], axis=1)[:, ::-1]
    assert np.allclose(log_rest[:, 0], 0, atol=1e-5)
    for h, log_left in enumerate(np.diff(log_rest).T):
        left = stats.beta(alpha + count[h + 1 :].sum(), 1 + count[h])
        assert_follows(log_left, lambda x, left=left: left.cdf(np.exp(x)))
    rate = PRIOR.b_alpha - drawn.log_weight[:, -1]
    assert_follows(drawn.alpha * rate, stats.gamma(PRIOR.a_alpha + 3).cdf)


def test_the_order_of_components_reaches_its_posterior():
    count, alpha = np.float32([0, 1, 3, 2]), np.float32(2.5)
    drawn = repeat(lambda noise, now: now[draw_order(noise, now, alpha)], count, 40)
    orders = np.array([(*first, 2) for first in itertools.permutations(count[:3])])
    later = orders[:, :0:-1].cumsum(1)[:, ::-1]
    exact = special.beta(1 + orders[:, :3], alpha + later).prod(1)
    assert_shares((drawn[:, None] == orders).all(2).nonzero()[1], exact)


def test_loadings_are_normal_and_the_noise_is_inverse_gamma(case):
    parameters, rows, present = case
    old, shrinkage = parameters.factors
    sums = sum_regression(rows, present, old)
    drawn = repeat(lambda noise, _: draw_regression(noise, sums, old, shrinkage, PRIOR))
    x, z = np.vstack([rows.eta, np.ones(13)])[:, present], rows.u[:, present]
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
    drawn = repeat(lambda noise, _: draw_shrinkage(noise, loading, decay, PRIOR))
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
        sums = warps.sum_ramps(rewarp(scores, GRID, knots), mean, sd, seen, knots)
        return warps.draw_knots(noise.normal(KNOTS), noise.log_uniform(), sums, knots)

    drawn = repeat(step, GRID, 120, 800)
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
