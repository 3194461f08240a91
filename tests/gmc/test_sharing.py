"""Synthetic rows, saved fits and reports give no real entity away."""

import pickle
from itertools import pairwise
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from gmcjax.gmc.model.latent_mixture import GroupLaw
from gmcjax.gmc.model.margins import Margin, Scale
from gmcjax.gmc.posterior.anonymous import Normals, _merged, _without_effects, smoothed
from gmcjax.report import write_report
from tests.gmc.panels import near, patients, with_numeric_key

QUICK = {"seed": 0, "sweeps": 200, "chains": 2, "draws": 20, "components": 8}
RELEASED = Path(__file__).with_name("format_1_panel.nc")  # Of patients(7, 24, 8), by 0.1.0.


@pytest.fixture(scope="module")
def real():
    """Each patient has one of 16 jobs, which sets how far a visit is travelled to."""
    table, rng = patients(0, 160, 6), np.random.default_rng(0)
    job = rng.permutation(np.arange(160) % 16).repeat(6)
    return table.assign(job=[f"j{k}" for k in job], miles=job + rng.normal(0, 1, len(job)))


@pytest.fixture(scope="module")
def fit(real):
    return gx.fit_gmc(real.mask(np.random.default_rng(1).random(real.shape) < 0.03), **QUICK)


@pytest.fixture(scope="module")
def fake(fit):
    return fit.simulate(12_000, seed=0)


def test_synthetic_people_are_new_and_whole(fit, fake, real):
    assert fit.entities == ["chart"] and "no real chart" in repr(fit)
    assert list(fake) == list(real) and not fake.chart.isin(real.chart).any()
    people = fake.groupby("chart")
    assert (people.size() == 6).all()
    assert (people[["born", "height", "sex", "job"]].nunique() == 1).all(axis=None)
    assert near(fake, real) < near(fake, patients(1, 160, 6)) + 0.02
    assert fake.born.isin(real.born).mean() < 0.03  # Chance gives 160 days of 15,000.


def test_they_keep_the_population_and_its_categories(fake, real):
    def summary(table):
        within = table.groupby("chart").weight.var().mean() / table.weight.var()
        return [table.height.corr(table.weight), (table.sex == "m").mean(), within]

    # The standard errors of 160 people are 0.02 to 0.04.
    assert np.allclose(summary(fake), summary(real), atol=0.08)
    for name in ("height", "weight"):
        assert fake[name].mean() == pytest.approx(real[name].mean(), abs=0.16 * real[name].std())
        assert fake[name].std() == pytest.approx(real[name].std(), rel=0.12)
    miles = [table.groupby("job").miles.mean() for table in (fake, real)]
    assert miles[0].index.equals(miles[1].index) and (miles[0] - miles[1]).abs().mean() < 0.5


def test_the_fitted_table_is_still_filled_from_its_own_people(fit, real):
    gaps, filled = fit.table.height.isna(), fit.impute(m=1)[0]
    assert (filled.height - real.height)[gaps].abs().median() < 0.5
    assert filled.chart.isin(real.chart).all()


def test_chunks_and_given_rows_have_new_labels_too(fit, fake, real):
    assert_frame_equal(pd.concat(fit.simulate_chunks(12_000, seed=0, rows=1001)), fake)
    men = fit.simulate(16, seed=0, given={"sex": "m"})
    assert list(men) == list(real) and men.chart.is_unique and not men.chart.isin(real.chart).any()
    with pytest.raises(gx.GmcjaxError, match=r"'chart'.*entities=\[\]"):
        fit.simulate(5, given={"chart": real.chart[0]})


def test_nothing_that_is_shared_holds_a_label_or_a_birthday(fit, fake, real, tmp_path):
    fit.save(tmp_path / "fit.nc")
    write_report(fit, tmp_path / "report.html")
    loaded = gx.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.simulate(12_000, seed=0), fake)
    assert loaded.entities == ["chart"] and loaded.groupings == ["job"]
    assert loaded.diagnose().ok == fit.diagnose().ok
    shared = b"".join(path.read_bytes() for path in tmp_path.iterdir()) + pickle.dumps(loaded)
    assert not [label for label in real.chart.unique() if label.encode() in shared]
    assert len(loaded.margin("born").values) == 160 // 5 - 1
    with pytest.warns(gx.GmcjaxWarning, match="unfilled in chart"):
        filled = loaded.impute(fit.table[fit.table.chart.isna()], m=1)[0]
    assert filled.drop(columns="chart").notna().all(axis=None)


def test_the_disclosure_measure_tells_new_people_from_real_ones(fit, real):
    good = fit.quality().disclosure
    again = real.assign(weight=real.weight + np.random.default_rng(0).normal(0, 5, len(real)))
    assert good.unseen == pytest.approx(0.1, abs=0.01) and good.synthetic < 0.2
    assert fit.quality(again).disclosure.synthetic > 0.8 and "Disclosure" in str(fit.quality())


@pytest.mark.parametrize(
    ("people", "visits", "change"), [(10, 96, lambda t: t), (120, 8, with_numeric_key)]
)
def test_few_people_or_a_numeric_key_give_nobody_away(people, visits, change):
    real, others = (change(patients(seed, people, visits)) for seed in range(2))
    fit = gx.fit_gmc(real, **QUICK)
    fake = fit.simulate(200 * visits, seed=0)
    assert near(fake, real) < near(fake, others) + 0.03 and not fake.chart.isin(real.chart).any()
    assert fake.height.nunique() > 100 and fake.chart.dtype.kind == real.chart.dtype.kind
    assert fit.shareable().kinds.levels[["chart", "height"]].eq("").all()


def test_the_empty_components_of_the_published_prior_widen_nothing():
    real = patients(0, 60, 8)
    fake = gx.fit_gmc(real, seed=0, sweeps=200, chains=2, prior="published").simulate(8000, seed=0)
    assert np.allclose(fake[["height", "weight"]].std(), real[["height", "weight"]].std(), 0.15)


def test_a_released_file_gives_nobody_away(tmp_path):
    real, loaded = patients(7, 24, 8), gx.load(RELEASED)
    assert loaded.groupings == loaded.entities == ["chart"]
    assert loaded.trace["parameters"]["effect_1"].shape[2] == 32
    fake = loaded.simulate(4000, seed=0)
    assert near(fake, real) < 0.02 and not fake.chart.isin(real.chart).any()
    loaded.save(tmp_path / "again.nc")
    label = real.chart[0].encode()
    assert label in RELEASED.read_bytes() and label not in (tmp_path / "again.nc").read_bytes()


def test_an_unknown_entity_is_refused_before_the_fit(real):
    with pytest.raises(gx.GmcjaxError, match=r"entities names 'chrat'.*chart"):
        gx.fit_gmc(real, entities=["chrat"])


def enumerated(normals, groupings):
    """Return each combination's chance, and its mean of z."""
    chance, mean = normals.weight, normals.mean
    for effect, step in groupings:
        chance, mean = chance[..., None] * step, mean[..., None, :] + effect
    return chance, mean


@pytest.mark.parametrize("private", [(1, 1, 1), (1, 0, 1), (0, 1, 1), (1, 1, 0)])
def test_integrating_effects_out_keeps_the_means_of_all_rows_and_of_each_category(private):
    rng, sizes = np.random.default_rng(0), [3, 4, 5, 6]
    normals = Normals(rng.dirichlet([2] * 3), rng.normal(size=(3, 2)), np.zeros((3, 2, 2)))
    groupings = [
        GroupLaw(rng.normal(size=(b, 2)), rng.dirichlet([1] * b, a)) for a, b in pairwise(sizes)
    ]
    chance, mean = enumerated(normals, groupings)
    new, public = _merged(*_without_effects(normals, groupings, private), np.ones(3, bool))
    new_chance, new_mean = enumerated(new, public)
    overall = np.tensordot(chance, mean, 4)
    assert np.allclose(np.tensordot(new_chance, new_mean, new_chance.ndim), overall)
    if not public:
        exact = np.cov(mean.reshape(-1, 2).T, aweights=chance.ravel(), bias=True)
        assert np.allclose(new.covariance, exact)
        return
    others = tuple(axis for axis in range(4) if axis != 1 + private.index(0))
    assert np.allclose(new_chance.sum(0), chance.sum(others))
    exact = (chance[..., None] * mean).sum(others)
    # Between the label and the category, a private grouping leaves a term of second order.
    slack = 0.02 if private[0] else 1e-9
    assert np.allclose((new_chance[..., None] * new_mean).sum(0), exact, atol=slack)


def test_a_smoothed_margin_keeps_the_mean_and_a_point_mass_but_no_single_value():
    values = np.r_[np.zeros(40), np.random.default_rng(0).lognormal(size=60)].repeat(5)
    smooth = smoothed(Margin.learn(values, values, Scale(0)), 100)
    assert (smooth.values == 0).mean() == 0.4 and not np.isin(smooth.values[8:], values).any()
    assert smooth.values.mean() == pytest.approx(values.mean(), rel=0.01)
