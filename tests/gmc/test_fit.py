"""The public interface, on one table, so that all these tests share their compiled code."""

import copy
import re
import signal
import subprocess
import sys
import threading
from dataclasses import replace
from pathlib import Path

import arviz as az
import jax
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy import stats

import gmcjax as gx
from gmcjax.gmc.checks import verdict
from gmcjax.gmc.posterior.thinning import spread
from gmcjax.parallel import WorkerPool

QUICK = {"chains": 2, "sweeps": 20}
FIXTURE = Path(__file__).with_name("format_1.nc")


def test_kinds_are_inferred_and_shown(fit):
    kinds = [*["continuous"] * 4, "count", "ordinal", "binary", "nominal"]
    assert fit.kinds["kind"].tolist() == kinds and fit.kinds["inferred"].all()
    assert "nominal" in repr(fit) and "800 sweeps" in repr(fit)


@pytest.mark.parametrize("m", [1, 10])
def test_only_the_gaps_change(fit, gappy, m):
    tables = fit.impute(m=m)
    assert len(tables) == m and tables.fit is fit
    for table in tables:
        assert table.notna().all(axis=None) and (table.visits % 1 == 0).all()
        assert_frame_equal(table.mask(gappy.isna()), gappy)
    assert tables.long()["imputation"].value_counts().to_dict() == dict.fromkeys(
        range(1, m + 1), 500
    )


def test_a_change_to_a_table_lasts_and_streaming_keeps_nothing(fit):
    tables = fit.impute(m=3)
    assert_frame_equal(pd.concat(tables.stream()), tables.long().drop(columns="imputation"))
    assert not tables._taken
    for table in tables:
        table["y"] += 100
    assert tables.pool(lambda t: (t.y.mean(), t.y.sem() ** 2))["estimate"].item() > 100
    assert tables[-1] is tables[1:][1]


def test_tables_are_joined_copied_and_indexed_like_a_list(fit):
    tables = fit.impute(m=2)
    tables[0]["y"] = 0.0
    shallow, deep = copy.copy(tables), copy.deepcopy(tables)
    shallow[1], deep[0].loc[0, "y"] = None, 1.0
    assert shallow[0] is tables[0] and deep[0].y.sum() == 1 and tables[0].y.sum() == 0
    assert len(pd.concat(tables + tables)) == 2000 and np.array(tables).shape == (2, 500, 8)
    with pytest.raises(IndexError, match="There are 2 tables"):
        tables[2]
    with pytest.raises(TypeError, match="position"):
        tables[:1] = deep[:1]


def test_chunks_of_any_size_make_up_the_same_rows(fit, monkeypatch):
    monkeypatch.setattr("gmcjax.gmc.posterior.draws.SPAN_CELLS", 0)
    whole = fit.simulate(40_000, seed=0, draws=2)
    assert whole.x.nunique() > 39_800 and whole.index.equals(pd.RangeIndex(40_000))
    for rows in (7_000, 35_000):
        chunks = list(fit.simulate_chunks(40_000, seed=0, draws=2, rows=rows))
        assert {len(chunk) for chunk in chunks[:-1]} == {rows}
        assert_frame_equal(pd.concat(chunks), whole, check_exact=True)


def test_a_table_of_a_slightly_different_length_compiles_nothing(gappy, caplog):
    gx.impute(gappy, m=2, **QUICK).long()
    caplog.clear()
    with jax.log_compiles():
        gx.impute(gappy.head(480), m=2, **QUICK).long()
    assert not caplog.records


def test_summaries_of_a_long_table_take_some_fills_and_its_tables_all(gappy, monkeypatch):
    full = gx.impute(gappy, seed=0, m=2, **QUICK).fit._training.chains.record
    for name, value in [("record.MOST_SUMMARISED", 50), ("chains.KEPT_CELLS", (0, 2**25))]:
        monkeypatch.setattr(f"gmcjax.gmc.run.{name}", value)
    monkeypatch.setattr("gmcjax.gmc.run.chains.KEPT_TABLES", 4)
    brief = gx.impute(gappy, seed=0, m=2, **QUICK).fit._training.chains.record
    assert np.array_equal(brief.fills[1], full.fills[1][:, 4::5])
    assert np.allclose(brief.summaries[1][..., 0], full.fills[1][..., ::2].mean(2))


def test_pooling_and_the_margin_undo_the_bias_of_the_gaps(fit, gappy):
    pooled = fit.impute(m=20).pool(lambda t: (t.visits.mean(), t.visits.sem() ** 2), prob=0.999)
    assert gappy.visits.mean() < pooled["low"].item() < 8 * np.exp(0.18) < pooled["high"].item()
    margin = fit.margin("visits", [8])
    truth = stats.norm.expect(lambda a: stats.poisson.cdf(8, 8 * np.exp(0.6 * a)), lb=-8, ub=8)
    low, _, high = margin.band(0.99).iloc[0]
    assert low < truth < high < margin.observed[0]
    assert margin.observed[0] == pytest.approx((gappy.visits.dropna() <= 8).mean())


def test_margins_are_in_the_columns_own_terms(fit):
    band = fit.margin("grade").band()
    assert band.index.tolist() == ["low", "mid", "high"] and np.allclose(band.loc["high"], 1)
    assert (np.diff(fit.margin("y").draws) >= 0).all()
    assert np.allclose(fit.margin("spend", [-1, 1e9]).draws, [0, 1], atol=1e-4)


def test_synthetic_rows_agree_with_the_fits_own_margins_and_correlations(fit):
    rows = fit.simulate(40_000, seed=0, draws=400)
    for name, values in {"spend": [0, 2], "visits": [3, 8, 20], "x": [-2, 0.3, 3.5]}.items():
        shares = (rows[name].to_numpy()[:, None] <= values).mean(0)
        assert np.allclose(shares, fit.margin(name, values).draws.mean(0), atol=4 * 0.5 / 200)
    names = ["x", "y", "a", "spend", "visits"]
    assert np.allclose(
        rows[names].corr("spearman"), fit.correlation().loc[names, names], atol=0.025
    )


def test_synthetic_values_interpolate_reach_further_and_keep_point_masses(fit, gappy):
    rows = fit.simulate(20_000, seed=0)
    assert not rows.x.isin(gappy.x).any() and rows.x.max() > gappy.x.max()
    assert rows.spend.min() == 0 and abs((rows.spend == 0).mean() - 0.5) < 0.08


def test_unadjusted_rows_keep_the_observed_margin(fit, gappy):
    rows = fit.simulate(20_000, seed=0, adjust=False)
    assert stats.ks_2samp(rows.visits, gappy.visits.dropna()).statistic < 0.025
    given = fit.simulate(given=rows[["visits"]].head(2000), seed=1, adjust=False)
    assert stats.ks_2samp(given.a, rows.a.tail(10_000)).pvalue > 1e-4


def test_rows_given_some_values_match_the_rows_that_happen_to_have_them(fit):
    given = fit.simulate(3200, seed=0, given={"town": "Lima", "grade": "low"})
    free = fit.simulate(60_000, seed=1).query("town == 'Lima' and grade == 'low'")
    assert set(given.town) == {"Lima"} and set(given.grade) == {"low"}
    for name in ("a", "spend", "y"):
        assert stats.ks_2samp(given[name], free[name]).pvalue > 1e-4
    x = pd.DataFrame({"x": np.linspace(-1.5, 1.5, 200)})
    curve = fit.simulate(given=x, seed=0)
    assert curve.x.equals(x.x) and (curve.y - curve.x**2).std() < 0.45


def test_the_quality_report_tells_good_rows_from_shuffled_and_copied_ones(fit, gappy):
    good, rng = fit.quality(), np.random.default_rng(0)
    shuffled = fit.simulate(seed=0).apply(lambda c: c.iloc[rng.permutation(500)].set_axis(c.index))
    bad = fit.quality(shuffled)
    assert good.classifier_auc < 0.6 < 0.75 < bad.classifier_auc
    assert good.association["a ~ visits"] < 0.1 < 0.6 < bad.association["a ~ visits"]
    assert good.margins.max() < 2 * np.sqrt(2 / 500) and good.copied == 0
    assert fit.quality(fit.impute(m=1)[0]).copied > 0.99 and "no guarantee" in str(good)


def test_new_rows_match_levels_by_value_and_may_lie_out_of_range(fit, whole):
    new = whole.head(4).assign(a=[-1, 1, 2, 4.5], visits=np.nan).iloc[:, ::-1]
    recoded = new.assign(grade=new.grade.cat.reorder_categories(["mid", "high", "low"]))
    visits = np.array([t.visits for t in fit.impute(new, m=40)])
    assert np.array_equal(visits, [t.visits for t in fit.impute(recoded, m=40)])
    assert (np.diff(np.median(visits, 0)) > 0).all()
    assert len(fit.impute(new.head(0), m=2)) == 2


def test_an_unseen_level_is_refused_unless_it_may_pass(fit, gappy):
    new = gappy.head(8).assign(town="Kyiv")
    with pytest.raises(gx.TableError, match=r"'town'.*'Kyiv'.*unseen='gap'"):
        fit.impute(new)
    table = fit.impute(new, m=1, unseen="gap")[0]
    assert set(table.town) == {"Kyiv"} and table.notna().all(axis=None)


def test_more_tables_than_kept_draws(gappy):
    tables = gx.impute(gappy, m=7, seed=0, draws=2, **QUICK)
    assert len({table.y.sum() for table in tables}) == 7


@pytest.mark.filterwarnings("ignore::matplotlib.MatplotlibDeprecationWarning")  # In ArviZ 0.23.
def test_arviz_reads_the_trace(fit):
    summary = az.summary(fit.trace)
    assert {f"imputed_mean[{name}]" for name in ("y", "visits", "owner")} <= set(summary.index)
    assert len(summary) == 40 and summary["r_hat"].notna().all()
    assert summary["r_hat"].max() == pytest.approx(fit.diagnose().table["r_hat"].max(), abs=0.006)
    az.plot_trace(fit.trace)
    plt.close("all")
    assert fit.trace["parameters"]["mu"].sel(factor="visits").shape == (10, 40, 16)
    labels = fit.trace["clustering"]["label"].to_numpy()
    assert sorted(np.bincount(labels[2, 5], minlength=16)) == sorted(fit.occupancy()[2, 5])


def test_a_seed_repeats_a_run_and_nothing_of_the_callers_changes(gappy):
    spec = {"grade": {"kind": "ordinal"}, "copula": {"class": gx.copulas.GaussianMixture, **QUICK}}
    before = copy.deepcopy(spec), gappy.copy(), dict(jax.config.values)
    first = gx.impute(gappy, spec, m=3)
    with jax.enable_x64(True):
        second = gx.CopulaModel(spec).fit(gappy, seed=first.fit.seed).impute(m=3)
    assert_frame_equal(first.long(), second.long(), check_exact=True)
    assert not first.long().equals(gx.impute(gappy, spec, m=3).long())
    assert spec == before[0] and gappy.equals(before[1]) and jax.config.values == before[2]


def test_a_continued_run_is_the_longer_run(gappy):
    short, long = (gx.fit_gmc(gappy, seed=0, chains=2, sweeps=n, draws=220) for n in (400, 440))
    for continued in (short.extend(40), short.extend(6).extend(34)):
        assert_frame_equal(continued.impute().long(), long.impute().long())
    assert short.sweeps == 400 and gx.fit_gmc(gappy, **QUICK).extend().sweeps == 40


def test_the_warm_up_empties_the_clusters_that_a_table_does_not_need():
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 1000)).cumsum(0)
    hidden = np.where(x > np.quantile(x, 0.8), np.nan, y)
    plain = gx.fit_gmc(pd.DataFrame({"x": x, "y": hidden}), seed=0, sweeps=400)
    assert plain.occupancy()[..., 0].mean() > 900
    apart = pd.DataFrame({"x": x, "y": np.where(np.arange(1000) < 50, -x, x) + (y - x) / 10})
    rows = gx.fit_gmc(apart, seed=0, sweeps=400).simulate(20_000, seed=0)
    astray = [((t.x - t.y).abs() > 1).mean() for t in (rows, apart)]
    assert abs(astray[0] - astray[1]) < 2 * np.sqrt(astray[1] / 1000)


def test_a_long_table_that_warms_up_on_a_sample_keeps_a_small_cluster_at_its_end(monkeypatch):
    monkeypatch.setattr("gmcjax.gmc.run.costs.SAMPLE_ROWS", 2000)
    rng, n, sd = np.random.default_rng(0), 12_000, 0.2
    kind = np.arange(n) >= n - 400
    x = rng.normal(size=n)
    mean, hidden = np.where(kind, -x, x), rng.random(n) < 0.25
    y = np.where(hidden, np.nan, rng.normal(mean, sd))
    table = pd.DataFrame({"x": x, "y": y, "z": rng.normal(5 * kind)})
    fit = gx.fit_gmc(table, seed=0, chains=2, sweeps=200, components=4, terms=False)
    assert fit._training.chains.costs.schedule().sample < 0.2
    assert (fit.occupancy().sum(2) == n).all()
    for rows in hidden & kind, hidden & ~kind:
        errors = np.array([one.y - mean for one in fit.impute(m=2)])[:, rows] / sd
        # The few rows whose cluster is in doubt do not move a median.
        middle, count = stats.norm.ppf(0.75), rows.sum()
        assert abs(np.median(np.abs(errors)) - middle) < 4 / (
            4 * stats.norm.pdf(middle) * count**0.5
        )


def test_a_wide_table_leaves_its_first_clusters_for_those_that_it_has():
    rng, n, d = np.random.default_rng(0), 700, 36
    kind, loadings = np.arange(n) < 250, rng.normal(0, 0.6, (2, d, 2))
    shared = np.einsum("ndk,nk->nd", loadings[1 * kind], rng.normal(size=(n, 2)))
    table = pd.DataFrame(shared + rng.normal(0, 0.6, (n, d)) + kind[:, None]).add_prefix("x")
    fit = gx.fit_gmc(table, seed=0, chains=2, sweeps=200, components=6, terms=False, rules=False)
    # The kinds all but never overlap, so their sizes are known to within a few rows.
    assert np.abs(fit.occupancy()[:, -1, :2] - [450, 250]).max() < 15


def test_only_a_warm_up_favours_large_clusters(gappy, monkeypatch):
    def tables():
        fits = (gx.fit_gmc(gappy, seed=0, warmup=warmup, **QUICK) for warmup in (0, 10))
        return [fit.extend().impute().long() for fit in fits]

    before = tables()
    monkeypatch.setattr("gmcjax.gmc.run.costs.MOST_FAVOUR", 0)
    assert [a.equals(b) for a, b in zip(before, tables(), strict=True)] == [True, False]


def test_a_run_grows_until_its_budget_ends_and_then_names_a_column(gappy, monkeypatch):
    monkeypatch.setattr("gmcjax.gmc.checks.stopping.FIRST_SWEEPS", 20)
    with pytest.warns(gx.ConvergenceWarning, match=r"(?s)budget.*gaps in \w+.*extend") as caught:
        first = gx.fit_gmc(gappy, seed=0, budget=0.4, terms=False)
        budget = int(re.search(r"budget=(\d+)", str(caught[0].message))[1])
        second = gx.fit_gmc(gappy, seed=0, budget=budget, terms=False)
    assert first.sweeps > 20 and not first.diagnose().ok and second.sweeps >= 2 * first.sweeps


def test_a_default_run_goes_on_until_it_has_converged(gappy, monkeypatch):
    monkeypatch.setattr("gmcjax.gmc.checks.stopping.FIRST_SWEEPS", 40)
    fitted = gx.fit_gmc(gappy, seed=0, terms=False)
    assert fitted.sweeps > 100 and "ready to use" in str(fitted.diagnose())
    assert list(fitted.diagnose().table) == ["r_hat", "ess", "drift"]


def test_each_imputation_comes_from_a_chain_of_its_own(gappy):
    tables = gx.impute(gappy, m=12, seed=0, sweeps=20, terms=False)
    kept = tables.fit._training.chains.record.fills[1]
    sums = [table.y[gappy.y.isna()].sum() for table in tables]
    chains = [np.abs(kept.sum(2) - own).min(1).argmin() for own in sums]
    assert sorted(chains) == list(range(12))
    assert gx.impute(gappy, {"copula": QUICK}, m=12, terms=False).fit.options.chains == 2


def test_another_seed_picks_other_draws(fit):
    first, second = ({*spread(100, fit._posterior.shape, seed)} for seed in (1, 2))
    assert len(first) == 100 and len(first & second) < 70


def test_a_band_says_when_it_rests_on_few_draws(fit):
    rough = replace(fit.margin("visits"), ess=12.0)
    assert "about 12 independent" in repr(rough) and "independent" not in repr(fit.margin("a"))
    with pytest.warns(gx.ConvergenceWarning, match="visits.*extend"):
        rough.band()


def test_ctrl_c_stops_the_chains(fit, gappy, monkeypatch, request):
    # A suite that is started in the background inherits an ignored SIGINT.
    inherited = signal.signal(signal.SIGINT, signal.default_int_handler)
    request.addfinalizer(lambda: signal.signal(signal.SIGINT, inherited))
    ticks, tick = [], WorkerPool.tick

    def interrupt_once(self, steps):
        if not ticks:
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)
        ticks.append(steps)
        tick(self, steps)

    monkeypatch.setattr(WorkerPool, "tick", interrupt_once)
    with pytest.raises(KeyboardInterrupt):
        gx.fit_gmc(gappy, sweeps=100_000)
    assert len(ticks) < 20


def test_one_bar_shows_the_time_left(gappy, capsys):
    gx.fit_gmc(gappy, progress=True, chains=2, sweeps=200)
    shown = capsys.readouterr().err
    assert "400/400" in shown and "<00:00" in shown and shown.count("\n") == 1


def test_cells_that_stick_are_reported_though_their_columns_summaries_agree(fit):
    chains, columns = fit._training.chains, fit.schema.modelled
    assert not list(verdict.stuck_cells(chains, columns))
    rng, fills = np.random.default_rng(0), {j: x[:4] for j, x in chains.record.fills.items()}
    for j in (1, 7):
        fills[j] = np.stack([rng.permutation(own, axis=1) for own in fills[j]])
    stuck = replace(chains, record=chains.record._replace(fills=fills))
    [problem] = verdict.stuck_cells(stuck, columns)
    assert " y " in problem and "town" in problem and "visits" not in problem


def test_the_verdict_notes_extrapolation_and_columns_never_seen_together(whole):
    twin = whole.a + np.random.default_rng(2).normal(0, 0.2, len(whole))
    table = whole.assign(a=whole.a.mask(twin > 0.8), y=whole.y.mask(twin <= 0.8), twin=twin)
    notes = " ".join(gx.fit_gmc(table, seed=0, chains=2, sweeps=100).diagnose().notes)
    assert "outside the observed range: a " in notes and "same row: y ~ a." in notes


def test_a_loaded_fit_draws_the_same_and_holds_no_rows(fit, gappy, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded, new = gx.load(tmp_path / "fit.nc"), gappy.head(20)
    assert_frame_equal(loaded.simulate(99, seed=1), fit.simulate(99, seed=1), check_exact=True)
    assert_frame_equal(loaded.impute(new).long(), fit.impute(new).long(), check_exact=True)
    assert repr(loaded) == repr(fit) and loaded.summary().equals(fit.summary())
    assert loaded.terms.empty
    assert loaded.table is None and [p.name for p in tmp_path.iterdir()] == ["fit.nc"]
    with pytest.raises(gx.GmcjaxError, match="rows=True"):
        loaded.impute()


def test_a_fit_saved_with_its_rows_goes_on_where_it_stopped(fit, gappy, tmp_path):
    fit.save(tmp_path / "fit.nc", rows=True)
    loaded = gx.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.table, gappy)
    for ours, theirs in [(fit, loaded), (fit.extend(8), loaded.extend(8))]:
        assert_frame_equal(ours.impute(m=40).long(), theirs.impute(m=40).long(), check_exact=True)


def test_a_file_of_format_1_opens_whole():
    loaded = gx.load(FIXTURE)
    assert loaded.kinds["kind"].tolist() == ["count", "continuous", "binary", "nominal"]
    assert loaded.table.shape == (64, 4) and loaded.sweeps == 40
    assert loaded.trace["parameters"]["mu"].shape == (2, 4, 3, 2) and loaded.groupings == ["town"]
    for table in (loaded.impute(m=1)[0], loaded.simulate(500, seed=0)):
        assert table.notna().all(axis=None) and table.age.corr(table.income, "spearman") > 0.6


def test_imputing_and_simulating_load_no_plotting_or_netcdf_library():
    program = (
        "import sys, gmcjax as gx; t = gx.datasets.penguins()[['sex']];"
        "gx.impute(t, sweeps=2, components=1).fit.simulate(5);"
        "print([m for m in ('arviz', 'matplotlib', 'sklearn', 'xarray') if m in sys.modules])"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout == "[]\n", done.stderr


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: fit.impute(10), r"impute\(m=10\)"),
        (lambda fit: fit.impute(m=0), "m must be"),
        (lambda fit: fit.simulate(10**13), "GB of memory"),
        (lambda fit: fit.simulate(5, given={"twon": "Oslo"}), "Did you mean 'town'"),
        (lambda fit: fit.simulate(5, given={"x": [1, 2]}), "2 values of 'x' for n=5"),
        (lambda fit: fit.margin("town"), "no ordered column 'town'"),
        (lambda fit: fit.margin("x").band(95), "between 0 and 1"),
    ],
)
def test_mistakes_are_named(fit, call, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        call(fit)
