import numpy as np
import pandas as pd
import pytest
from scipy import stats

import gmcjax as gx
from gmcjax.errors import GmcjaxError, TableError
from gmcjax.gmc import holdout
from gmcjax.gmc.checks.scores import HiddenCells, ratio_of_sums
from gmcjax.gmc.fit import GMCFit
from gmcjax.gmc.holdout import check_fills, hide, score_fills, units_of
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.infer.schema import infer_schema
from tests.gmc.panels import patients

RHO = 0.8
SD = np.sqrt(1 - RHO**2)  # A normal's expected CRPS is proportional to its sd.


def frame(checks):
    return pd.DataFrame(checks.values(), list(checks))


def hidden_in(table, spec=None, share=0.2, seed=0):
    schema = infer_schema(table, parse_learned(spec))
    units = dict.fromkeys(schema.positions, np.arange(len(table)))
    return hide(schema, table, units, share, np.random.default_rng(seed)), units


def bivariate(rng, n):
    x = rng.normal(size=n)
    return pd.DataFrame({"x": x, "y": RHO * x + SD * rng.normal(size=n)})


def exact_fills(rng, whole, holes, m=10):
    means = RHO * whole[["y", "x"]].set_axis(["x", "y"], axis=1)
    return [holes.fillna(means + SD * rng.normal(size=means.shape)) for _ in range(m)]


def assert_near(checks, skill):
    assert (abs(checks.skill - skill) < 4 * checks.skill_se).all(), checks
    assert (abs(checks.coverage - 0.8) < 4 * checks.coverage_se).all(), checks


@pytest.fixture(scope="module")
def normal_fit():
    table = bivariate(np.random.default_rng(0), 3000)
    return gx.fit_gmc(table, seed=0, components=1, sweeps=200)


def test_a_bivariate_normal_has_its_closed_form(normal_fit):
    before = normal_fit.table
    checks = normal_fit.check(0.3)
    assert_near(checks, 1 - SD)
    assert (checks.skill_se < 0.03).all()
    assert (abs(checks.hidden - 900) < 4 * np.sqrt(900 * 0.7)).all()
    assert checks.equals(normal_fit.check(0.3))
    assert normal_fit.table.equals(before)


def test_hidden_values_do_not_reach_the_fills(normal_fit):
    seen = []

    def impute(refit, **options):
        seen.append((refit.table, tables := refit.impute(**options)))
        return tables

    first = frame(check_fills(normal_fit, impute, share=0.3))
    table = normal_fit.table
    changed = table.mask(seen[0][0].isna(), -table)
    second = frame(
        check_fills(gx.fit_gmc(changed, seed=0, components=1, sweeps=200), impute, share=0.3)
    )
    assert all(a.equals(b) for a, b in zip(seen[0][1], seen[1][1], strict=True))
    assert (second.skill < 0).all()
    assert (second.coverage < first.coverage - 0.2).all()


def test_bad_calls_are_refused_before_fitting(normal_fit, monkeypatch):
    monkeypatch.delattr(holdout, "prepare")
    for name, value in [("share", 0), ("share", 10), ("m", 1), ("seed", -1)]:
        with pytest.raises(GmcjaxError, match=f"{name} must be"):
            check_fills(normal_fit, GMCFit.impute, **{name: value})
    with pytest.raises(GmcjaxError, match="saved without its rows"):
        check_fills(normal_fit.shareable(), GMCFit.impute)
    with pytest.raises(TableError, match="larger share"):
        check_fills(normal_fit, GMCFit.impute, share=1e-5)


def test_standard_errors_match_the_spread_over_tables():
    rng, runs = np.random.default_rng(0), []
    for seed in range(60):
        held, units = hidden_in(whole := bivariate(rng, 600), seed=seed)
        runs.append(frame(score_fills(held, units, exact_fills(rng, whole, held.table, m=4))))
    runs = pd.concat(runs)
    for figure, expected in {"skill": 1 - SD, "coverage": 0.8}.items():
        assert abs(runs[figure].mean() - expected) < 4 * runs[figure].sem()
        ratio = runs[figure].std() / runs[f"{figure}_se"].mean()
        assert abs(ratio - 1) < 4 / np.sqrt(2 * len(runs))


def test_copies_of_a_cell_add_no_precision():
    top, bottom = np.random.default_rng(0).random((2, 30))
    unit = 7 * np.arange(30)
    copied = ratio_of_sums(top.repeat(4), bottom.repeat(4), unit.repeat(4))
    assert copied == pytest.approx(ratio_of_sums(top, bottom, unit))


@pytest.mark.parametrize("m", [2, 10])
def test_levels_have_the_brier_skill_and_cover_only_if_calibrated(m):
    rng, n = np.random.default_rng(0), 20_000
    chances, unit = rng.dirichlet(np.ones(3), n), np.arange(n)
    truth, *draws = 1.0 * (rng.random((m + 1, n, 1)) > chances.cumsum(1)).sum(2)
    cells = HiddenCells(np.arange(3.0), truth, np.array(draws), ordered=False)
    loss, error = ratio_of_sums(cells.score(), cells.deck_score(), unit)
    # Two draws differ with probability 1/2 under flat Dirichlet chances, and 2/3 in the deck.
    assert abs(loss - 3 / 4) < 4 * error
    assert abs(cells.covered().mean() - 0.8) < 4 * stats.sem(cells.covered())
    likeliest = np.tile(1.0 * chances.argmax(1), (m, 1))
    assert HiddenCells(np.arange(3.0), truth, likeliest, ordered=False).covered().mean() < 0.7


def test_rows_lose_cells_evenly():
    held, _ = hidden_in(pd.DataFrame(np.random.default_rng(0).normal(size=(2000, 7))))
    gaps = held.table.isna()
    assert set(gaps.sum(axis=1)) == {1, 2}
    assert (abs(gaps.mean() - 0.2) < 4 * np.sqrt(0.2 * 0.8 / 2000)).all()


def test_censored_cells_are_hidden_too_and_scored_at_their_limits():
    rng = np.random.default_rng(0)
    whole = bivariate(rng, 8000)
    spec = {"y": {"censored": {"below": 0, "above": 1.5}}}
    held, units = hidden_in(whole.assign(y=whole.y.clip(0, 1.5)), spec, share=0.5)
    checks = frame(score_fills(held, units, exact_fills(rng, whole, held.table)))
    # The CRPS between two limits is the integral of F (1 - F) over that stretch.
    grid, x = np.linspace(0, 1.5, 200), stats.norm.ppf(np.linspace(0, 1, 2001)[1::2])[:, None]
    given, alone = stats.norm.cdf(grid, RHO * x, SD), stats.norm.cdf(grid)
    skill = 1 - np.mean(given * (1 - given)) / np.mean(alone * (1 - alone))
    assert_near(checks.loc[["y"]], skill)
    assert checks.hidden.sum() == 8000


def test_columns_that_cannot_be_judged_get_no_figures():
    rng = np.random.default_rng(0)
    whole = bivariate(rng, 200)
    whole = whole.assign(few=whole.x.where(whole.index < 4), rare=np.where(whole.index, "a", "b"))
    outcomes = set()
    for seed in range(12):
        held, units = hidden_in(whole, {"few": {"kind": "continuous"}}, 0.5, seed)
        checks = frame(score_fills(held, units, [whole, whole]))
        assert checks.skill.fillna(-1).tolist() == [1, 1, -1, -1]
        assert (checks.hidden["few"], held.table.rare.nunique()) == (0, 2)
        outcomes.add(checks.hidden["rare"] > 0)
    assert outcomes == {False, True}


def test_nothing_gives_a_hidden_cell_away_in_a_panel_with_a_skip_pattern():
    rng, table = np.random.default_rng(1), patients(0, people=80, visits=4)
    smokes, n = (rng.random(80) < 0.6).repeat(4), len(table)
    table = table.assign(
        smoker=pd.Series(np.where(smokes, "yes", "no")).mask(rng.random(n) < 0.1),
        packs=pd.Series(rng.gamma(4, size=n)).where(smokes),
        fasting=np.where(rng.random(n) < 0.5, "Yes", None),
        lead=[f"{x:.2f}" if x > 0.5 else "<0.5" for x in rng.lognormal(size=n)],
        pulse=rng.integers(50, 100, n),
    )
    spec = {
        "packs": {"applies": {"smoker": ["yes"]}},
        "fasting": {"blank": "No"},
        "pulse": {"fill": False},
    }
    fit, seen = gx.fit_gmc(table, spec, seed=0, components=1, groups=["chart"], sweeps=200), []

    def impute(refit, **options):
        seen.append(refit.table)
        return refit.impute(**options)

    checks = frame(check_fills(fit, impute, share=0.3))
    gaps = seen[0].isna()
    assert checks.index.tolist() == [column.label for column in fit.schema.modelled]
    assert not gaps[["chart", "pulse"]].any(axis=None)
    assert set(gaps.height.groupby(table.chart).sum()) == {0, 4}
    assert gaps.packs[gaps.smoker & table.smoker.notna()].all()
    assert checks.hidden["packs"] == (gaps.packs & ~gaps.smoker & table.packs.notna()).sum()
    assert checks.hidden["fasting"] == gaps.fasting.sum()
    assert set(seen[0].fasting.dropna()) == {"Yes", "No"}
    assert checks.hidden["pulse"] == 0
    assert set(units_of(fit, table)[table.columns.get_loc("born")]) == set(range(0, n, 4))
    # These are noise, so any skill would be a leak.
    noise = checks.loc[["born", "smoker", "packs", "fasting", "lead"]]
    assert (noise.skill < 3 * noise.skill_se).all(), noise


@pytest.mark.parametrize("seed", range(3))
def test_hiding_leaves_other_cells_of_any_dtype_as_they_read(seed):
    rng, n = np.random.default_rng(seed), 200
    codes = rng.integers(3, size=n)
    table = pd.DataFrame(
        {
            "flag": codes > 0,
            "dose": 10 * codes,
            "visits": pd.array(rng.poisson(20, n), "Int16"),
            "narrow": rng.normal(size=n).round(2).astype(np.float32),
            "grade": pd.Categorical.from_codes(codes, ["low", "mid", "high"], ordered=True),
            "day": pd.Timestamp("2020", tz="UTC") + pd.to_timedelta(rng.integers(90, size=n), "D"),
            "price": [f"{x:.2f}".replace(".", ",") for x in rng.gamma(9, size=n)],
            "income": np.where(codes, rng.gamma(9, size=n), -99),
        }
    ).set_axis(codes)
    held, _ = hidden_in(table, {"income": {"missing": [-99]}}, seed=seed)
    emptied = np.column_stack(list(held.emptied.values()))
    assert emptied.any(0).all()
    expected = np.where(emptied, np.nan, held.schema.numbers(table))
    np.testing.assert_array_equal(held.schema.numbers(held.table), expected)
