"""The Gelman-Rubin factors against cases worked by hand and against SciPy."""

import numpy as np
import pytest
from scipy import linalg, stats

import gmcjax as gx
from gmcjax.diagnostics import gelman_rubin
from gmcjax.inference.results import Draws, Result

CHAINS = np.random.default_rng(0).normal(size=(4, 41, 2)) + np.arange(4)[:, None, None] / 3


def test_a_case_worked_by_hand():
    # W = 5/2, B = 6, V = 14/3, varW = 9/4, varB = 72, covWB = 0, varV = 19, d = 392/171.
    found = gelman_rubin({"a": [[0, 1, 2], [1, 3, 5]]}, 0.9, autoburnin=False)
    adjustment = (392 + 3 * 171) / (392 + 171)
    upper = adjustment * (2 / 3 + stats.f.ppf(0.95, 1, 50 / 9) * 6 / 5)
    np.testing.assert_allclose(found.table.loc["a"] ** 2, [adjustment * 28 / 15, upper], 1e-12)
    assert found.multivariate is None


def test_equal_variances_take_the_chi_square_limit():
    # W = 1, B = 6, V = 11/3, varV = 18, d = 121/81.
    found = gelman_rubin([[0, 1, 2], [2, 3, 4]], autoburnin=False).table
    upper = 364 / 202 * (2 / 3 + 3 * stats.chi2.ppf(0.975, 1))
    np.testing.assert_allclose(found.loc["x"] ** 2, [364 / 202 * 11 / 3, upper], 1e-12)


def test_the_multivariate_factor_in_both_forms():
    within = np.mean([np.cov(chain.T) for chain in CHAINS], axis=0)
    largest = linalg.eigvalsh(np.cov(CHAINS.mean(1).T), within)[-1]
    for paper, count in ((False, 2), (True, 4)):
        found = gelman_rubin(CHAINS * [1e-9, 1e9], autoburnin=False, brooks_gelman=paper)
        assert found.multivariate**2 == pytest.approx(40 / 41 + (1 + 1 / count) * largest, 1e-12)


def test_burn_in_keeps_the_shorter_half_and_transforms_undo_bounds():
    expected = gelman_rubin(CHAINS[:, 21:], autoburnin=False)
    bounded = {"p": 1 / (1 + np.exp(-CHAINS[..., 0])), "s": np.exp(CHAINS[..., 1])}
    found = gelman_rubin(bounded, transform=True)
    np.testing.assert_allclose(found.table, expected.table, 1e-12)
    assert found.multivariate == pytest.approx(expected.multivariate, 1e-12)


def test_results_traces_and_arrays_agree():
    result = Result({"posterior": Draws({"b": CHAINS}, {"b": ["term"]}, {"term": ["X", "Z"]})}, 0)
    posterior = result.trace.posterior
    for draws in (result, result.trace, posterior, posterior["b"].transpose()):
        table = gelman_rubin(draws).table
        assert list(table.index) == ["b[X]", "b[Z]"]
        np.testing.assert_allclose(table, gelman_rubin(CHAINS).table, 1e-12)


def test_stuck_chains_never_look_converged():
    apart = np.repeat([[0.1], [0.7]], 41, axis=1)
    found = gelman_rubin({"apart": apart, "same": 0 * apart + 0.1, "moving": CHAINS[:2, :, 0]})
    np.testing.assert_array_equal(found.table[:2], [[np.inf, np.nan], [np.nan, np.nan]])
    assert np.isnan(found.multivariate)
    assert "stuck" in repr(found)


@pytest.mark.parametrize(
    "draws", [{}, CHAINS[:1], CHAINS[0, :, 0], [[1, 2], [1]], {"a": CHAINS, "b": CHAINS[:2]}, "a"]
)
def test_what_is_no_set_of_chains_is_refused(draws):
    with pytest.raises(gx.GmcjaxError, match="draws"):
        gelman_rubin(draws)


@pytest.mark.parametrize("seed", range(8))
def test_rounding_does_not_make_identical_chains_look_converged(seed):
    x = np.random.default_rng(seed).normal(size=100)
    found = gelman_rubin({"copied": [x] * 3, "stuck": np.full((3, 100), x[0])})
    assert found.table.isna().all(axis=None)
