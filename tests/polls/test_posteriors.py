"""Posteriors against closed forms, and against importance sampling from the prior."""

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats
from scipy.special import softmax

import gmcjax as gx
from gmcjax.distributions import nearest_positive_definite, share_covariance
from gmcjax.inference.diagnostics import bulk_ess
from gmcjax.inference.nuts import Tuning
from gmcjax.polls import checks, frames, likelihoods, posterior
from gmcjax.polls.polls import complete_shares
from tests.oracles import assert_follows, assert_normal

COUNTS = np.array([[450, 350, 196, 4], [210, 190, 100, 0]])
SHARES = pd.DataFrame(COUNTS / COUNTS.sum(1, keepdims=True), columns=list("ABCD"))
GRID = np.arange(0.5, 4000) / 20_000


def with_row(*row):
    return pd.concat([SHARES, pd.DataFrame([row], columns=SHARES.columns)], ignore_index=True)


def assert_mean(draws, exact, error=0):
    """Draws are (chain, draw). `error` is the oracle's own standard error."""
    own = draws.std() / np.sqrt(min(bulk_ess(draws[None])[0], draws.size))
    assert abs(draws.mean() - exact) < 4.5 * np.hypot(own, error)


def test_complete_polls_give_a_dirichlet_law():
    fit = gx.polls.fit(SHARES, size=[1000, 500], seed=0)
    for party, a in zip("ABCD", [661, 541, 297, 5], strict=True):
        assert_follows(fit.support[party], stats.beta(a, 1504 - a).cdf)
    assert fit.exact and fit.diagnose().ok
    assert fit.log_evidence == pytest.approx(-28.46406994591416)


def test_merged_parties_give_a_tree_of_dirichlet_laws():
    fit = gx.polls.fit(with_row(0.45, 0.33, np.nan, np.nan), [1000, 500, 800], seed=0)
    a, _, c, d = fit.support.to_numpy().T
    assert_follows(a, stats.beta(1021, 805 + 478).cdf)
    assert_follows(c + d, stats.beta(478, 1021 + 805).cdf)
    assert_follows(c / (c + d), stats.beta(297, 5).cdf)


def test_a_rescaled_poll_informs_only_the_ratios_of_its_parties():
    table, kinds = with_row(0.48, 0.32, np.nan, np.nan), ["merged", "merged", "rescaled"]
    fit = gx.polls.fit(table, [1000, 500, 1000], 0, unreported=kinds)
    a, b, *_ = fit.support.to_numpy().T
    assert fit.exact
    assert_follows(a + b, stats.beta(661 + 541, 302).cdf)
    assert_follows(a / (a + b), stats.beta(661 + 480, 541 + 320).cdf)


def test_design_effects_the_prior_and_the_chance_of_leading():
    table = pd.DataFrame({"yes": [0.52], "no": [0.48]})
    fit = gx.polls.fit(table, 1000, 0, design_effect=2.5, prior={"no": 5}, shared_error=0)
    exact = stats.beta(209, 197)
    assert_follows(fit.support["yes"], exact.cdf)
    assert_mean((fit.support["yes"] > 0.5).to_numpy(float).reshape(4, -1), exact.sf(0.5))
    assert fit.leading()["yes"] == (fit.support["yes"] > 0.5).mean()


def test_shared_error_moves_the_chance_of_leading_and_not_the_support():
    table = pd.DataFrame({"yes": [0.52], "no": [0.48]})
    fit, certain = (
        gx.polls.fit(table, 1e6, 0, rounding=0, **given) for given in ({}, {"shared_error": 0})
    )
    exact = stats.norm.cdf(0.02 / 0.025)
    assert abs(fit.leading()["yes"] - exact) < 4 * np.sqrt(exact * (1 - exact) / 4000)
    assert certain.leading()["yes"] == 1 and fit.support.equals(certain.support)


def test_a_rounded_zero_is_a_small_share():
    fit = gx.polls.fit(pd.DataFrame([[55, 45, 0]]), 1000, seed=0, rounding=1, draws=2000)
    means = [0.5484244939599805, 0.4487235966519047, 0.002851909388114726]
    sds = [0.015919487050334226, 0.015910589644675413, 0.0021695183654638086]
    for draws, mean, sd in zip(fit.support.to_numpy().T.reshape(3, 4, -1), means, sds, strict=True):
        assert_mean(draws, mean)
        assert_mean((draws - mean) ** 2, sd**2)


def test_coarse_rounding_gives_the_exact_posterior_and_not_its_approximation():
    fit = gx.polls.fit(pd.DataFrame([[100, 0]] * 10), 15, seed=0, rounding=10)
    p = fit.support["1"].to_numpy().reshape(4, -1)
    assert_mean(p, stats.beta(1, 151).mean())  # Only a count of 0 rounds to 0%.
    lp = fit.groups["sample_stats"].values["lp"]
    assert np.ptp(lp - stats.beta.logpdf(p, 1, 151) - np.log(p * (1 - p))) < 1e-8


@pytest.mark.parametrize("share", [0, 2])
def test_very_large_polls_that_round_alike_leave_the_last_digit_open(share):
    table = pd.DataFrame([[100 - share, share]] * 10)
    fit = gx.polls.fit(table, 20_000, seed=0, rounding=1, draws=3000, target_accept=0.99)
    below, upto = (stats.binom.cdf(200 * share + edge, 20_000, GRID) for edge in (-101, 99))
    weights = (upto - below) ** 10 / ((upto - below) ** 10).sum()
    mean, draws = weights @ GRID, fit.support["1"].to_numpy().reshape(4, -1)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, weights @ (GRID - mean) ** 2)


def test_house_effects_and_extra_variation():
    counts = np.array([[90, 40, 20], [75, 50, 25], [60, 50, 40], [70, 35, 45], [55, 65, 30]])
    house, options = [0, 0, 1, 1, 2], {"house_scale": 0.3, "extra_variation": True}
    prior = np.array([24.0, 16, 10])
    fit = gx.polls.fit(pd.DataFrame(counts / 150), 150, 0, house=house, prior=prior, **options)

    rng, n = np.random.default_rng(0), 100_000
    support, (s, tau) = rng.dirichlet(prior, n), np.abs(rng.normal(0, [[0.3], [0.1]], (2, n)))
    effects = s[:, None, None] * rng.normal(size=(n, 3, 3))
    effects -= effects.mean(1, keepdims=True)
    effects -= effects.mean(2, keepdims=True)
    a = softmax(np.log(support)[:, None] + effects, -1)[:, house] / (tau**2 + 1e-9)[:, None, None]
    weights = softmax(stats.dirichlet_multinomial.logpmf(counts, a, 150).sum(1))
    found = fit.groups["posterior"].values
    for draws, values in [
        (found["support"][..., 0], support[:, 0]),
        ((found["support"][..., 0] - 0.46) ** 2, (support[:, 0] - 0.46) ** 2),
        (found["house_effect"][..., 0, 0], effects[:, 0, 0]),
        (found["house_sd"], s),
        (found["extra_sd"], tau),
    ]:
        exact = weights @ values
        assert_mean(draws, exact, np.linalg.norm(weights * (values - exact)))


def test_the_target_of_compositions_is_their_posterior_with_its_jacobian():
    rows = np.random.default_rng(0).dirichlet([0.1, 0.2, 0.7], 20)
    polls = frames.read(pd.DataFrame(rows), None, house=None).polls
    plan, terms = posterior.Plan(3, 1, "concentration"), likelihoods.build(polls, "dirichlet")
    with jax.enable_x64(True):
        model = posterior.Model(plan, terms, np.ones(3), 0.1, 1e9)
        target = posterior.whiten(model, rows.mean(0), Tuning(adapt_mass=False))
        record, potential, gaps = jax.jit(posterior.record), jax.jit(posterior.potential), []

        def named(position):
            values = jax.device_get(record(target, position))
            return np.append(values["support"][:2], np.log(values["concentration"]))

        for position in np.random.default_rng(1).normal(size=(4, 3)):
            a, b, log_kappa = named(position)
            slopes = [named(position + e) - named(position - e) for e in 1e-5 * np.eye(3)]
            exact = stats.dirichlet.logpdf(rows.T, np.exp(log_kappa) * np.array([a, b, 1 - a - b]))
            exact = exact.sum() + stats.norm.logpdf(log_kappa, 4, 4) + np.linalg.slogdet(slopes)[1]
            gaps.append(exact + float(potential(target, position)))
    assert np.ptp(gaps) < 1e-6


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_given_covariances_give_a_normal_law_on_the_simplex(dtype):
    rows = np.array([[50, 30, 20], [46, 33, 21], [48, 30, 22]])
    roots = np.random.default_rng(0).normal(0, 2, size=(3, 3, 3))
    roots[:2] -= roots[:2].mean(1, keepdims=True)
    covariances, along = roots @ roots.mT, np.array([[1, 0], [0, 1], [-1, -1]])
    fit = gx.polls.fit(pd.DataFrame(rows), seed=0, covariances=covariances.astype(dtype))
    precisions = along.T @ np.linalg.pinv(covariances, 1e-10) @ along
    covariance = np.linalg.inv(precisions.sum(0))
    mean = covariance @ np.einsum("pij,pj->i", precisions, rows[:, :2])
    assert_normal(100 * fit.support.to_numpy()[:, :2], mean, covariance)


def test_given_covariances_are_cut_off_at_the_edge_of_the_simplex():
    fit = gx.polls.fit(pd.DataFrame([[0.01, 0.99]]), seed=0, covariances=0.0008 * np.eye(2))
    assert_follows(fit.support["0"], stats.truncnorm(-0.5, np.inf, 0.01, 0.02).cdf)


def test_covariances_from_each_rows_own_shares_collapse_and_warn():
    rng = np.random.default_rng(3)
    rows = rng.dirichlet([0.09, 0.04, 0.2, 0.67], 30)
    rows = rows[rows[:, 3] > 0.01]
    singular = np.array([np.diag(y) - np.outer(y, y) for y in rows])
    for covariances in singular, nearest_positive_definite(singular, 2e-5):
        with pytest.warns(gx.GmcjaxWarning, match="biased.*multinomial.*dirichlet"):
            fit = gx.polls.fit(pd.DataFrame(rows), seed=0, covariances=covariances)
        assert fit.support["3"].mean() > 0.99
    sound = rng.multinomial(1000, [0.5, 0.3, 0.2], 10) / 1000
    assert not gx.polls.fit(pd.DataFrame(sound), covariances=share_covariance(sound, 1000)).notes


def test_polls_that_disagree_beyond_their_covariances_are_pointed_out():
    rows = np.random.default_rng(0).multinomial(1000, [0.5, 0.3, 0.2], 10) / 1000
    with pytest.warns(gx.GmcjaxWarning, match="as their covariances explain.*units"):
        gx.polls.fit(pd.DataFrame(100 * rows), seed=0, covariances=share_covariance(rows, 1000))


def test_polls_that_disagree_get_extra_variation_unless_it_is_refused():
    yes = np.array([501, 489, 533, 620])
    table = pd.DataFrame({"yes": yes, "no": 1000 - yes}) / 1000
    with pytest.warns(gx.GmcjaxWarning, match="row 3, so extra variation was estimated.*house="):
        fit = gx.polls.fit(table, 1000, seed=0)
    assert "extra variation was estimated" in gx.polls.fit(table, 1000, 0, house=[1] * 4).notes[0]
    mu, tau = np.linspace(0.3, 0.8, 200)[:, None], np.arange(0.5, 200) / 400
    logs = sum(stats.betabinom.logpmf(k, 1000, mu / tau**2, (1 - mu) / tau**2) for k in yes)
    weights = softmax(logs - (tau / 0.1) ** 2 / 2)
    mean, draws = (weights * mu).sum(), fit.support["yes"].to_numpy().reshape(4, -1)
    assert_mean(draws, mean)
    assert_mean((draws - mean) ** 2, (weights * (mu - mean) ** 2).sum())
    with pytest.warns(gx.GmcjaxWarning, match="most of all row 3.*too narrow"):
        assert gx.polls.fit(table, 1000, seed=0, extra_variation=False).exact


@pytest.mark.parametrize("houses", [1, 4])
def test_polls_that_agree_are_taken_to_disagree_at_the_nominal_rate(houses):
    rng, house, p_values = np.random.default_rng(0), np.arange(12) % houses, []
    kinds = ["merged", "rescaled", "merged"] * 4
    for _ in range(200):
        counts = rng.multinomial(997, rng.dirichlet([40, 30, 15, 10, 8], houses)[house])
        shares = counts / 997
        shares[::3, 3:] = shares[1::3, 0] = np.nan
        polls, _, steps, sizes = frames.read(
            pd.DataFrame(shares), None, size=997, house=house, unreported=kinds
        )
        polls = complete_shares(polls, steps, sizes, knows_rounding=False, knows_gaps=True)
        p_values.append(checks.pearson_test(polls, checks.fitted_shares(polls)).p_value)
    assert_follows(p_values, stats.uniform.cdf)
