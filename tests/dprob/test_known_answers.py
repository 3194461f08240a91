"""Li and Dunson's ozone figures (arXiv:1611.01241), and data whose truth is known."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import gmcjax as gx
from gmcjax import plots

WEATHER = ["vh", "wind", "humidity", "temp", "ibh", "dpg", "ibt", "vis"]


@pytest.fixture(scope="module")
def ozone():
    return gx.dprob.compare(gx.datasets.ozone(), response="O3", predictors=WEATHER, center=False)


def test_ozone_gives_the_published_probabilities_and_models(ozone):
    largest = np.exp(ozone.table[["log_absolute1", "log_absolute2"]].max())
    assert_allclose(largest, [5.608e-27, 1.653e-22], rtol=0.005)
    assert ozone.reference.objective <= 1308.5828
    assert set(ozone.table["predictors"].iloc[0]) == set(WEATHER) - {"wind", "dpg"}
    assert ozone.best(1, kind=2)["predictors"].item() == tuple(WEATHER)
    assert "No model fits" in str(ozone.verdict())


def test_ozone_gives_the_published_holdout_errors(ozone):
    errors = ozone.holdout(gx.datasets.ozone_training_rows())["rmse_preselected"]
    assert_allclose(errors[["best1", "best2", "reference"]], [4.3849, 4.3912, 3.911], atol=5e-5)


def simulate(seed, curve):
    rng = np.random.default_rng(seed)
    t = pd.DataFrame(rng.normal(size=(200, 5)), columns=list("abcde"))
    return t.assign(y=1 + 2 * t.a - t.c + curve * t.a**2 + rng.normal(size=200))


def test_a_sparse_linear_model_is_favoured():
    results = [gx.dprob.compare(simulate(seed, 0), "y") for seed in range(20)]
    assert all((result.inclusion().loc[["a", "c"]] > 0.999).all(axis=None) for result in results)
    assert all(result.verdict().grade != "poor" for result in results)
    # As under AIC, an idle predictor sometimes gets in, so the truth leads on average.
    weights = pd.concat(result.table for result in results).groupby("predictors")["conditional1"]
    assert weights.mean().idxmax() == ("a", "c")
    # It must also come first, and be graded good, in most single tables.
    assert sum(result.best(1)["predictors"].item() == ("a", "c") for result in results) > 10
    assert sum(result.verdict().ok for result in results) > 10


@pytest.mark.parametrize("seed", range(3))
def test_a_curve_sinks_all_linear_models(seed):
    curve = gx.dprob.compare(simulate(seed, 1), "y")
    # The missed curve triples the noise variance, which costs about 100 log(3) = 110.
    assert curve.table[["log_absolute1", "log_absolute2"]].max(axis=None) < -70
    assert curve.verdict().grade == "poor"


def test_the_right_formula_restores_the_fit():
    formulas = ["y ~ a + c", "y ~ a + c + I(a^2)", "y ~ a*c"]
    result = gx.dprob.compare(simulate(0, 1), "y", formulas=formulas)
    assert result.table.loc[1, "conditional1"] > 0.999
    assert result.verdict().ok
    labels = [label.get_text() for label in plots.models(result).axes[0].get_xticklabels()]
    assert labels == ["a", "c", "I(a ** 2)", "a:c"]


def test_a_formula_that_beats_the_reference_is_not_called_poor():
    rng = np.random.default_rng(0)
    logs = 3 * rng.normal(size=200)
    table = pd.DataFrame({"x": np.exp(logs), "log_x": logs, "y": logs + rng.normal(size=200) / 2})
    with pytest.warns(gx.GmcjaxWarning, match=r"'y ~ log\(x\)' fits better than the reference"):
        result = gx.dprob.compare(table, "y", formulas=["y ~ x", "y ~ log(x)"])
    assert result.verdict().grade == "unclear"
    assert "cannot be trusted" in str(result)
    remedied = gx.dprob.compare(table, "y", formulas=["y ~ x", "y ~ log_x"])
    assert remedied.table.loc[1, "conditional1"] > 0.999
    assert remedied.verdict().ok


def test_the_plot_shows_the_table(ozone, tmp_path):
    figure, best = plots.models(ozone, n=6, kind=2), ozone.best(6, kind=2)
    figure.savefig(tmp_path / "models.png")
    grid, weights, fit = figure.axes
    names = np.array([label.get_text().split()[0] for label in grid.get_xticklabels()])
    shown = [set(names[row > 0]) for row in np.asarray(grid.collections[0].get_array())]
    assert shown == list(map(set, best["predictors"]))
    assert_allclose([bar.get_width() for bar in weights.patches], best["conditional2"])
    assert_allclose(fit.lines[0].get_xdata(), best["log_absolute2"])
