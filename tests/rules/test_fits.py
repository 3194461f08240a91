"""Rules through everything that a fit does."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from benchmarks.rules import patients
from gmcjax.cli import main
from gmcjax.report import write_report
from gmcjax.rules.keeping import Rulebook
from gmcjax.sklearn import GMCImputer

RUN = {"chains": 2, "sweeps": 60, "components": 2, "terms": False}


def holds(t):
    kept = (t.left >= t.admitted) & (t.total == t.care + t.drugs) & t.covered.between(0, t.drugs)
    return kept.all()


@pytest.fixture(scope="module")
def gappy():
    whole = patients(rng := np.random.default_rng(0), 300)
    return whole.mask(rng.random(whole.shape) < 0.2)


@pytest.fixture(scope="module")
def fit(gappy):
    return gx.fit_gmc(gappy, seed=0, rules=["left >= admitted"], **RUN)


def test_rules_hold_in_fills_new_rows_synthetic_rows_and_loaded_fits(fit, gappy, tmp_path):
    assert fit.rules.stated.tolist() == [True, False, False] and "Rule: left >= ad" in repr(fit)
    fit.save(tmp_path / "fit.nc")
    fit.save(tmp_path / "whole.nc", rows=True)
    loaded, whole = gx.load(tmp_path / "fit.nc"), gx.load(tmp_path / "whole.nc")
    given = loaded.simulate(40, seed=0, given={"total": 500})
    made = [
        *fit.impute(m=2),
        loaded.impute(gappy[:60], m=1)[0],
        loaded.simulate(500, seed=0),
        given,
    ]
    assert all(holds(t) and list(t) == list(gappy) for t in made) and set(given.total) == {500}
    assert_frame_equal(made[0].where(gappy.notna()), gappy)
    assert_frame_equal(whole.impute(m=2).long(), fit.impute(m=2).long())
    assert_frame_equal(loaded.rules, fit.rules)
    assert holds(whole.extend(10).impute(m=1)[0])


def test_a_length_of_stay_keeps_its_law_though_the_dates_span_years(fit, gappy):
    real = (gappy.left - gappy.admitted).dt.days.dropna()
    made = fit.simulate(4000, seed=0)
    assert abs((made.left - made.admitted).dt.days.mean() - real.mean()) < 4 * real.sem()


def test_a_new_row_may_break_a_found_rule_but_not_a_stated_one(fit, gappy):
    row = gappy.dropna()[:1]
    odd = row.assign(total=1.0, age=np.nan)
    assert_frame_equal(fit.impute(odd, m=1)[0].drop(columns="age"), odd.drop(columns="age"))
    with pytest.raises(gx.TableError, match="breaks the rule 'left >= admitted'"):
        fit.impute(row.assign(left=row.admitted - pd.Timedelta(days=1)))


def test_slack_columns_stay_out_of_sight(fit, gappy, tmp_path):
    names = list(gappy)
    assert list(fit.kinds.index) == list(fit.correlation()) == list(fit.check().index) == names
    assert list(fit.quality().margins.index) == names
    assert np.isfinite(fit.log_prob(gappy[:5])).all()
    write_report(fit, tmp_path / "report.html")
    plt.close("all")
    assert "left &gt;= admitted" in (tmp_path / "report.html").read_text()


def test_the_transformer_and_the_command_line_keep_and_list_rules(gappy, tmp_path, capsys):
    options = {"components": 2, "terms": False}
    imputer = GMCImputer(draws=3, chains=2, sweeps=60, options=options, random_state=0)
    assert holds(imputer.fit(gappy).transform(gappy))
    gappy.to_csv(tmp_path / "t.csv", index=False)
    assert main(["describe", str(tmp_path / "t.csv")]) == 0
    assert "- total == care + drugs (a chance of" in capsys.readouterr().out


def test_a_panel_keeps_its_rules_and_one_value_for_each_person():
    rng, (who, visit) = np.random.default_rng(0), np.divmod(np.arange(480), 4)
    cm, kg = (
        rng.normal(170, 9, 120).round()[who],
        rng.normal(72, 10, 120)[who] + rng.normal(size=480),
    )
    whole = pd.DataFrame({"cm": cm, "kg": kg.round(1)})
    whole["bmi"] = (whole.kg / (cm / 100) ** 2).round(1)
    gappy = whole.mask(rng.random(whole.shape) < [0.6, 0.25, 0.25])
    tables = gx.impute(gappy.assign(patient_id=who + 500, visit=visit), m=2, seed=0, **RUN)
    for t in (*tables, tables.fit.simulate(400, seed=0)):
        assert t.groupby("patient_id").cm.nunique().max() == 1
        assert (t.bmi - t.kg / (t.cm / 100) ** 2).abs().max() < 0.0501


def test_a_stray_row_takes_other_fills_of_the_chains_and_needs_no_fresh_draw(monkeypatch):
    rng = np.random.default_rng(0)
    x, y = rng.normal(size=(2, 300)) + np.array([[0], [3]])
    table = pd.DataFrame({"x": x, "y": y})[x < y]
    table = table.assign(y=table.y.mask(rng.random(len(table)) < 0.4))
    table, keep, refused = table.assign(w=rng.normal(size=len(table))), Rulebook.keep, []

    def counted(*arguments):
        refused.append(keep(*arguments))
        return refused[-1]

    fit = gx.fit_gmc(table, seed=0, rules=["x + w / 100 < y"], **RUN)
    monkeypatch.setattr(Rulebook, "keep", counted)
    monkeypatch.delattr("gmcjax.gmc.posterior.draws.draw_given")
    for one in fit.impute(m=4):
        assert (one.x + one.w / 100 < one.y - 1e-6).all()
    assert any(rows.any() for rows in refused)
