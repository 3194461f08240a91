"""A study's measures against the sampling theory of a normal mean and of a confounded contrast."""

import random
import threading
from pathlib import Path

import jax
import numpy as np
import numpyro
import pandas as pd
import pytest
import statsmodels.api as sm
from scipy import integrate, special, stats

import gmcjax as gx
from gmcjax import parallel

MODEL = gx.CopulaModel.from_file(Path(__file__).parents[2] / "models" / "confounded.toml")


def normals(n, seed, mu=0.3):
    return pd.DataFrame(np.random.default_rng(seed).normal(mu, 1, (n, 2)), columns=["Y", "Z"])


def mean(table):
    y = table["Y"].dropna().to_numpy()
    return y.mean(), y.var(ddof=1) / len(y)


def assert_near(row, **exact):
    for name, value in exact.items():
        assert abs(row[name] - value) < 4 * row[f"{name}_mcse"], name


def test_every_measure_and_its_error_for_a_normal_mean():
    n, count, z = 10, 2000, special.ndtri(0.95)
    estimators = {"mean": mean, "bare": lambda t: mean(t)[0] + 0.2}
    result = gx.study(normals, estimators, truth=0.3, n=n, replicates=count, seed=0, prob=0.9)
    se, shifted = n**-0.5, stats.nct(n - 1, 0.3 * n**0.5)
    coverage, power = 2 * stats.t.cdf(z, n - 1) - 1, shifted.sf(z) + shifted.cdf(-z)
    spread = stats.chi(n - 1, scale=se / (n - 1) ** 0.5)
    row = result.loc["mean"]
    assert_near(row, bias=0, empirical_se=se, model_se=se, rmse=se, coverage=coverage, power=power)
    assert_near(row, width=2 * z * spread.mean())
    errors = {
        "bias": se,
        "empirical_se": se / 2**0.5,
        "model_se": se / (2 * n - 2) ** 0.5,
        "rmse": se / 2**0.5,
        "coverage": (coverage * (1 - coverage)) ** 0.5,
        "power": (power * (1 - power)) ** 0.5,
        "width": 2 * z * spread.std(),
    }
    for name, error in errors.items():
        assert row[f"{name}_mcse"] == pytest.approx(error / count**0.5, rel=0.12)
    assert_near(result.loc["bare"], bias=0.2, rmse=np.hypot(0.2, se))
    assert result.loc["bare", ["coverage", "power", "model_se"]].isna().all()


def test_a_thousand_replicates_over_two_settings_are_traced_once():
    def naive(table):
        x, y = table["X"].to_numpy(), table["Y"].to_numpy()
        return y[x == 1].mean() - y[x == 0].mean(), 4 / len(y)

    def note(event, seconds, **details):
        events.extend([event.rpartition("/")[2]] * ("draw_values" in details["fun_name"]))

    def spec(effect):  # No other test has this design, so it must be traced.
        outcome = {"formula": {"loc": "Y ~ X"}, "coeffs": {"loc": [7, effect]}, "scale": 1}
        coin = {"dist": "Bernoulli", "probs": 0.5}
        return {"studied": coin, "X": coin, "Y": {"dist": "Normal", **outcome}}

    events, options = [], {"grid": {"effect": [0.2, 0.5]}, "replicates": 500, "seed": 0}
    jax.monitoring.register_event_duration_secs_listener(note)
    try:
        result = gx.study(spec, {"naive": naive}, truth=lambda effect: effect, n=300, **options)
    finally:
        jax.monitoring.unregister_event_duration_listener(note)
    assert events == ["jaxpr_trace_duration"]
    assert list(result.index) == [(0.2, "naive"), (0.5, "naive")]
    assert_near(result.loc[0.5, "naive"], bias=0, coverage=0.95)
    one = result.estimates.iloc[-1]
    assert naive(gx.CopulaModel(spec(0.5)).simulate(300, one["seed"]))[0] == one["estimate"]


def test_fitted_models_pooled_tables_and_own_intervals():
    def ols(table, *terms):
        return sm.OLS(table["Y"], sm.add_constant(table[list(terms)])).fit()

    estimators = {
        "naive": lambda t: ols(t, "X"),
        "adjusted": lambda t: ols(t, "X", "Z"),
        "pooled": lambda t: gx.pooling.pool([({"X": 0.4}, {"X": 0.01}), ({"X": 0.6}, {"X": 0.01})]),
        "own": lambda t: {"estimate": 1, "se": 0.1, "low": 0.4, "high": 1.1},
    }
    result = gx.study(MODEL, estimators, truth={"X": 0.5}, n=200, replicates=30, seed=1)
    assert_near(result.loc["naive", "X"], bias=0.49589)
    assert_near(result.loc["adjusted", "X"], bias=0)
    first = result.estimates.groupby("estimator").first()
    exact = ols(MODEL.simulate(200, first.loc["naive", "seed"]), "X").conf_int().loc["X"]
    np.testing.assert_allclose(first.loc["naive", ["low", "high"]].to_list(), exact)
    assert first.loc["pooled", "high"] == pytest.approx(estimators["pooled"](None)["high"].item())
    assert result.loc[("own", "X"), ["coverage", "width"]].to_list() == pytest.approx([1, 0.7])


def test_failures_are_counted_and_tables_stay_apart():
    def spoiling(table):
        first, table["Y"] = table["Y"][0], np.nan
        if first > 1:
            raise ZeroDivisionError("too large")
        return first, -1.0 if first < 0 else 1.0

    estimators = {"some": spoiling, "first": lambda t: t["Y"][0], "all": lambda t: t["nothing"]}
    with pytest.warns(gx.GmcjaxWarning, match="failed") as caught:
        result = gx.study(normals, estimators, truth=0.3, n=3, replicates=100, seed=0)
    assert "100 of 100" in str(caught[1].message) and caught[1].filename == __file__
    first = result.estimates.query("estimator == 'first'")["estimate"]
    assert result["failures"].to_list() == [(~first.between(0, 1)).sum(), 0, 100]
    assert result.loc["some", "bias"] == pytest.approx(first[first.between(0, 1)].mean() - 0.3)
    assert (result.estimates["failure"] == "ZeroDivisionError: too large").sum() == (
        first > 1
    ).sum()
    assert result.loc["all", "bias":"width_mcse"].isna().all()


def test_the_result_does_not_depend_on_the_cores(monkeypatch):
    def traced(table, seed):
        with numpyro.handlers.trace() as sites:
            for index in range(3):
                numpyro.deterministic(f"{seed}, {index}", 0.0)
                threading.Event().wait(0.001)
        return len(sites)

    estimators = {
        "bootstrap": lambda t: t["Y"].sample(frac=1, replace=True).mean() + random.random(),
        "seeded": lambda t, seed: np.random.default_rng(seed).normal(0.3) - t["Y"][0],
        "traced": traced,
    }
    results, before = [], random.getstate()
    for cores in (1, 5):
        monkeypatch.setattr(parallel, "core_count", lambda cores=cores: cores)
        options = {"truth": 0, "n": 20, "replicates": 40, "seed": 3, "gaps": {"Z": 0.5}}
        results.append(gx.study(normals, estimators, **options).estimates)
    pd.testing.assert_frame_equal(*results)
    assert results[0].query("estimator == 'seeded'")["estimate"].std() > 0.5
    assert random.getstate() == before


def test_a_range_of_seeds_and_settings_that_reach_an_estimator():
    estimators = {"f": lambda t, k=0, n=7: 100 * t.attrs["seed"] + 10 * k + n}
    result = gx.study(normals, estimators, truth=0, n=2, replicates=range(3, 5), grid={"k": [1, 2]})
    assert result.estimates["estimate"].to_list() == [317, 417, 327, 427]


def test_replicates_run_side_by_side(monkeypatch):
    monkeypatch.setattr(parallel, "core_count", lambda: 3)
    meeting, main = threading.Barrier(3, timeout=60), threading.current_thread()
    estimators = {"meet": lambda t: 0 if threading.current_thread() is main else meeting.wait()}
    result = gx.study(normals, estimators, truth=0, n=2, replicates=4)
    assert sorted(result.estimates["estimate"]) == [0, 0, 1, 2]


def test_gaps_follow_their_mechanism():
    estimators = {
        "Y": lambda t: t["Y"].isna().mean(),
        "Z": lambda t: t["Z"].isna().mean(),
        "cases": lambda t, complete: complete["Z"][t["Y"].notna()].sum() / len(t),
    }
    gaps = {"Z": lambda t: t["Y"] > 1, "Y": "sigmoid(slope * Z)"}
    grid = {"slope": [0, 2], "mu": [0]}
    result = gx.study(
        normals, estimators, truth=0, n=200, replicates=60, seed=0, gaps=gaps, grid=grid
    )
    for slope in grid["slope"]:
        kept = integrate.quad(
            lambda z, b: z * stats.norm.pdf(z) * special.expit(-b * z), -9, 9, (slope,)
        )
        for name, exact in {"Y": 0.5, "Z": stats.norm.sf(1), "cases": kept[0]}.items():
            assert_near(result.loc[slope, 0, name], bias=exact)


def test_the_plot_shows_each_measure_with_its_interval():
    result = gx.study(
        normals, {"$a$": mean, "b": mean}, truth=0.3, n=[5, 20], replicates=20, seed=0
    )
    for ax, name in zip(
        gx.plots.study(result, ["bias", "power"]).axes, ["bias", "power"], strict=True
    ):
        lines, points = ax.collections
        np.testing.assert_allclose(points.get_offsets()[:, 0], result[name])
        lengths = [end[0] - start[0] for start, end in lines.get_segments()]
        np.testing.assert_allclose(lengths, 2 * 1.96 * result[f"{name}_mcse"])
    assert ax.figure.axes[0].get_yticklabels()[0].get_text() == r"n = 5, \$a\$"
    with pytest.raises(gx.GmcjaxError, match="Did you mean 'bias'"):
        gx.plots.study(result, "bais")


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"estimators": mean}, "dict of functions"),
        ({"estimators": {"f": lambda t: "0.5"}}, "'f' returns a str"),
        ({"estimators": {"f": lambda t: stats.ttest_1samp(t["Y"], 0)}}, "returns a TtestResult"),
        ({"estimators": {"f": lambda t: (t.mean(), t.var())}}, "Name its term"),
        ({"estimators": {"f": lambda t, k: 0}}, "takes 'k'"),
        ({"truth": {"a": 0, "b": 1}}, "one unnamed estimate"),
        ({"truth": np.nan}, "finite number"),
        ({"model": normals(5, 0)}, "not DataFrame"),
        ({"grid": {"rho": [0, 1]}}, "Nothing uses the setting 'rho'"),
        ({"grid": {"mu": 1}}, "give a list"),
        ({"grid": {"n": [5]}}, "twice"),
        ({"gaps": {"y": 0.2}}, "Did you mean 'Y'"),
        ({"gaps": {"Y": 30}}, "at most 1"),
        ({"gaps": {"Y": "Z - 9"}}, "inside sigmoid"),
        ({"gaps": {"Y": "sigmoid(W)"}}, "no column or setting"),
        ({"replicate": 5}, "Did you mean 'replicates'"),
    ],
)
def test_bad_arguments_are_refused(change, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.study(**{"model": normals, "estimators": {"f": mean}, "truth": 0, "n": 5} | change)
