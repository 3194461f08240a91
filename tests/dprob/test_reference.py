"""The Gaussian process against dense algebra, SciPy's densities and another optimiser."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import gmcjax as gx
from gmcjax.dprob import process
from tests.dprob.definition import ROWS, Definition, random_table


@pytest.mark.parametrize("rows", [ROWS, 515])  # The larger is inverted by halves, twice.
def test_the_objective_and_its_gradient(rows):
    table, logs = random_table(0, rows=rows), np.array([1.0, -1.0, 0.5, -2.0])
    x = table.drop(columns="y")
    problem = process.Problem(
        (x / (x.max() - x.min())).to_numpy(), table["y"].to_numpy(), rows / 2 + 2, 3.0, 0.1
    )

    def exact(h):
        return Definition(table, np.exp(h[0]), np.exp(h[1:]), False, 2, 3, 0.1).objective

    value, gradient = process.objective(logs, problem)
    assert_allclose(value, exact(logs), rtol=1e-12)
    slopes = [(exact(logs + step) - exact(logs - step)) / 2e-4 for step in 1e-4 * np.eye(4)]
    assert_allclose(gradient, slopes, atol=1e-6)
    assert not jax.config.jax_enable_x64


@pytest.mark.parametrize("isotropic", [False, True])
def test_no_nearby_hyperparameters_are_better(isotropic):
    table = random_table(1)
    fit = gx.dprob.fit_reference(table, "y", isotropic=isotropic, a=2, b=3)
    logs = np.log([fit.tau2, *fit.lambda2])[: 2 if isotropic else 4]

    def exact(h):
        return Definition(table, np.exp(h[0]), np.exp(h[1:]), a=2, b=3).objective

    assert_allclose(fit.objective, exact(logs), rtol=1e-10)
    other = optimize.minimize(exact, logs, method="Nelder-Mead", options={"maxfev": 100})
    assert other.fun > fit.objective - 1e-6
    again = gx.dprob.fit_reference(table, "y", a=2, b=3, **fit.hyperparameters)
    assert_allclose(again.predict(table), fit.predict(table))


def test_predictions_are_the_conditionals_of_the_joint_student_t(monkeypatch):
    monkeypatch.setattr(process, "ROWS_AT_ONCE", 2)
    table = random_table(2)
    new = (1.2 * table.head(4)).set_axis(list("abcd"))
    options = {"tau2": 4.0, "lambda2": [0.3, 2.0, 0.1], "a": 2, "b": 3, "jitter": 0.2}
    exact, fit = Definition(table, **options), gx.dprob.fit_reference(table, "y", **options)
    answer = fit.predict(new, prob=0.9)
    assert_allclose(answer["sd"] ** 2 - answer["se"] ** 2, 1.2 * exact.beta / (exact.alpha - 1))
    for label, row in answer.iterrows():
        both = pd.concat([table, new.loc[[label]]])
        joint = stats.multivariate_t(
            shape=1.5 * (exact.kernel(both, both) + 1.2 * np.eye(ROWS + 1)), df=4
        )
        grid = row["mean"] + row["sd"] * np.linspace(-12, 12, 2400)
        mass = joint.pdf(np.column_stack([np.tile(exact.y, (2400, 1)), grid - exact.origin]))
        mass /= mass.sum()
        assert_allclose(mass @ grid, row["mean"], atol=1e-8)
        assert_allclose(mass @ (grid - row["mean"]) ** 2, row["sd"] ** 2)
        levels = np.interp(row[["low", "high"]], grid, mass.cumsum() - mass / 2)
        assert_allclose(levels, [0.05, 0.95], atol=1e-5)
    assert fit.predict(new.head(0)).empty


def test_several_starts_find_a_ripple_and_say_that_they_disagree():
    rng = np.random.default_rng(0)
    x = rng.uniform(size=200)
    table = pd.DataFrame({"x": x, "y": 5 * x + np.sin(50 * x) + 0.3 * rng.normal(size=200)})
    result = gx.dprob.compare(table, "y")
    assert abs(result.reference.sigma2 / 0.09 - 1) < 4 * np.sqrt(2 / 170)
    assert "starts disagree" in str(result)
    assert result.verdict().grade == "poor"


@pytest.mark.parametrize("seed", range(1, 5))
def test_noise_is_not_taken_for_a_curve_through_every_row(seed):
    table = pd.DataFrame(np.random.default_rng(seed).normal(size=(ROWS, 6)))
    result = gx.dprob.compare(table, 5)
    assert "passed over" in result.notes[0]
    assert result.reference.effective_df < ROWS / 2
    assert result.verdict().grade != "poor"


def test_a_response_without_noise_is_doubted():
    table = random_table(0).assign(y=lambda t: t["x0"] ** 2)
    with pytest.warns(gx.GmcjaxWarning, match="almost no noise"):
        assert gx.dprob.compare(table, "y").verdict().grade == "unclear"


def test_copied_rows_are_doubted_and_chance_ties_are_not():
    table = random_table(0, 1, rows=ROWS // 2)
    with pytest.warns(gx.GmcjaxWarning) as caught:
        assert gx.dprob.compare(pd.concat([table, table]), "y").verdict().grade == "unclear"
    assert "30 of 60 rows repeat another" in str(caught[0].message)
    rng = np.random.default_rng(0)
    dose = rng.integers(4, size=ROWS)
    scores = pd.DataFrame({"dose": dose, "y": (dose + rng.normal(size=ROWS)).round()})
    assert not gx.dprob.fit_reference(scores, "y").doubts
