import arviz as az
import numpy as np
import pytest
import xarray as xr
from scipy.signal import lfilter

from gmcjax.inference.diagnostics import judge


def chains(memory, draws=200, count=4):
    return lfilter([1], [1, -memory], np.random.default_rng(0).normal(size=(count, draws)))


CASES = {
    "independent": chains(0),
    "slow": chains(0.95),
    "antithetic": chains(-0.6),
    "odd length": chains(0.5, 101, 3),
    "apart": chains(0.3) + np.arange(4)[:, None],
    "unequal spreads": chains(0) * np.array([[1], [1], [1], [4]]),
    "ties": chains(0.7).round(),
}


@pytest.mark.parametrize("case", CASES)
def test_r_hat_and_ess_equal_those_of_arviz(case):
    data = xr.Dataset({"x": (("chain", "draw"), CASES[case])})
    r_hat, ess = judge({"x": CASES[case]}, "").table.loc["x"]
    assert r_hat == pytest.approx(float(az.rhat(data)["x"]), rel=1e-10)
    assert ess == pytest.approx(float(az.ess(data)["x"]), rel=1e-10)


@pytest.mark.parametrize(
    "draws",
    [
        CASES["apart"],
        CASES["slow"],
        np.ones((4, 200)),
        np.tile(np.arange(4.0)[:, None], 200),
        np.full((4, 200), np.nan),
        chains(0, 2000, 1),
    ],
)
def test_bad_chains_are_never_called_converged(draws):
    verdict = judge({"x": draws}, "Run on.")
    assert not verdict.ok and "Run on." in str(verdict)


def test_good_chains_are_called_converged():
    assert judge({"x": chains(0.2, 1000)}, "").ok


def test_chains_that_stand_still_apart_and_a_lone_quantity_read_well():
    apart = np.array([[0.1], [0.3], [0.3]]).repeat(50, 1)
    assert "share over 100" in str(judge({"share": apart}, ""))
    mixed = np.random.default_rng(0).normal(size=(4, 500))
    assert str(judge({"share": mixed}, "")).startswith("Converged: the R-hat of share is")
