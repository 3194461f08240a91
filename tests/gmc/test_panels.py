"""Panels in long form: a patient's other visits inform a gap, and nobody is given away."""

import pickle

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from gmcjax.gmc.model.encoding import Encoding
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.run.preparing import prepare
from gmcjax.tables.infer.schema import infer_schema

PEOPLE, VISITS = 120, 6
NOISE, BETWEEN = 0.6, 2.0  # The sd of a score about its patient's line, and of those lines' levels.


@pytest.fixture(scope="module")
def whole():
    """Shuffled rows, with a sixth of the visits left out."""
    rng = np.random.default_rng(0)
    level, slope, smoker = *rng.normal(size=(2, PEOPLE)), rng.random(PEOPLE) < 0.4
    who, visit = np.divmod(rng.permutation(PEOPLE * VISITS)[:600], VISITS)
    line = BETWEEN * level[who] + 0.5 * slope[who] * (visit - 2.5) + smoker[who]
    return pd.DataFrame(
        {
            "patient_id": [f"PX{70_001 + 13 * k}" for k in who],
            "visit": visit,
            "smoker": np.where(smoker[who], "yes", "no"),
            "score": line + rng.normal(0, NOISE, 600),
        }
    )


@pytest.fixture(scope="module")
def holes(whole):
    table = whole.mask(np.random.default_rng(1).random(whole.shape) < [0, 0, 0.2, 0.2])
    unasked = table.patient_id.isin(table.patient_id.unique()[:10])
    return table.assign(smoker=table.smoker.mask(unasked))


@pytest.fixture(scope="module")
def fit(holes):
    return gx.fit_gmc(holes, seed=0, sweeps=300, chains=2, draws=10, components=2)


def error(tables, whole, rows):
    mean = np.mean([table.score for table in tables], 0)
    return np.sqrt(((mean - whole.score)[rows] ** 2).mean())


def test_the_identifier_is_a_grouping_with_a_random_slope_on_time(fit):
    assert fit.groupings == fit.entities == ["patient_id"]
    slopes = fit.terms[fit.terms.kind == "random slope"]
    assert slopes[["column", "term"]].to_numpy().tolist() == [["score", "visit | patient_id"]]


@pytest.mark.parametrize("m", [10, 21])  # The chains keep 20 draws.
def test_fills_follow_their_patient_and_a_fixed_column_has_one_value(fit, holes, whole, m):
    tables = fit.impute(m=m)
    # The true model's error is near 0.8. Without slopes it is 1.2, and without patients 2.3.
    assert error(tables, whole, holes.score.isna()) < 1
    for table in tables:
        assert_frame_equal(table.mask(holes.isna()), holes)
        assert table.notna().all(axis=None)
        assert (table.groupby("patient_id").smoker.nunique() == 1).all()
    unasked = holes.groupby("patient_id").smoker.transform("count") == 0
    assert 0.15 < np.mean([table.smoker[unasked] == "yes" for table in tables]) < 0.65


def test_new_rows_of_known_patients_use_what_the_fit_knows_of_them(fit, holes, whole):
    rows = holes.score.isna()
    tables = fit.impute(holes[rows].assign(smoker=np.nan), m=10)
    assert error(tables, whole[rows], rows[rows]) < 1


def test_new_patients_are_in_doubt_and_have_one_value_of_a_fixed_column(fit, whole):
    new = whole.head(128).assign(patient_id=lambda t: "N" + t.patient_id, score=np.nan)
    tables = fit.impute(new.assign(smoker=np.nan), m=10)
    spread = np.var([table.score for table in tables], 0, ddof=1).mean()
    assert spread == pytest.approx(whole.score.var(), rel=0.3)
    assert all((table.groupby("patient_id").smoker.nunique() == 1).all() for table in tables)


def test_a_shareable_fit_gives_one_value_by_the_rows_own_keys(fit, holes, tmp_path):
    fit.save(tmp_path / "fit.nc")
    filled = gx.load(tmp_path / "fit.nc").impute(holes.iloc[:, ::-1], m=1)[0]
    assert (filled.groupby("patient_id").smoker.nunique() == 1).all()


def test_a_fit_with_two_groupings_and_slopes_is_saved_whole(holes, tmp_path):
    site = pd.factorize(holes.patient_id)[0] % 15
    table = holes.assign(site=[f"s{k}" for k in site])
    fit = gx.fit_gmc(table, seed=0, sweeps=4, chains=1, components=2)
    fit.save(tmp_path / "fit.nc", rows=True)
    assert len(fit.groupings) == 2 and "random slope" in fit.terms.kind.tolist()
    assert gx.load(tmp_path / "fit.nc").simulate(50, seed=0).equals(fit.simulate(50, seed=0))


def test_a_cell_without_a_value_gives_none_to_its_group():
    encoding, nan = Encoding((), (), fixed={0: [1]}), np.nan
    known = np.array([[0, nan], [0, nan], [0, nan], [1, nan], [1, 7]])
    drawn = np.array([[nan, nan], [nan, 3], [nan, 4], [nan, 5], [nan, nan]])
    assert encoding.shared(known, drawn)[:, 1].tolist() == [3, 3, 3, 7, 7]


def test_synthetic_people_are_new_and_have_each_visit_once(fit, whole):
    fake = fit.simulate(3000, seed=0)
    assert list(fake) == list(whole) and not fake.patient_id.isin(whole.patient_id).any()
    assert not fake.duplicated(["patient_id", "visit"]).any()
    assert set(fake.visit) == set(range(VISITS))
    assert (fake.groupby("patient_id").smoker.nunique() == 1).all()
    within = [t.groupby("patient_id").score.var().mean() / t.score.var() for t in (fake, whole)]
    assert within[0] == pytest.approx(within[1], abs=0.08)
    assert fake.score.std() == pytest.approx(whole.score.std(), rel=0.12)


def test_a_shared_fit_holds_no_patient(fit, whole, tmp_path):
    fit.save(tmp_path / "fit.nc")
    loaded = gx.load(tmp_path / "fit.nc")
    shared = (tmp_path / "fit.nc").read_bytes() + pickle.dumps(loaded)
    shared += f"{fit!r} {fit.terms} {fit.diagnose().table.to_csv()}".encode()
    assert not [label for label in whole.patient_id.unique() if label.encode() in shared]
    assert loaded.groupings == [] and not loaded._posterior.parameters.groupings
    assert_frame_equal(loaded.simulate(99, seed=1), fit.simulate(99, seed=1))


def test_a_fit_saved_with_its_rows_keeps_its_patients_and_slopes(fit, holes, tmp_path):
    fit.save(tmp_path / "fit.nc", rows=True)
    loaded = gx.load(tmp_path / "fit.nc")
    assert_frame_equal(loaded.terms, fit.terms)
    assert_frame_equal(loaded.impute(holes[:64], m=2).long(), fit.impute(holes[:64], m=2).long())
    assert_frame_equal(loaded.extend(20).impute(m=2).long(), fit.extend(20).impute(m=2).long())


def ready(table, **options):
    return prepare(infer_schema(table), table, Options.parse(options), seed=0)


@pytest.mark.parametrize(
    "options",
    [{"groups": ["patient_id"]}, {"time": "visit"}, {"groups": "patient_id", "time": "visit"}],
)
def test_stating_the_groups_or_the_time_gives_the_model_that_is_found(holes, options):
    stated, found = ready(holes, **options), ready(holes)
    assert stated.encoding.fixed == found.encoding.fixed != {}
    np.testing.assert_equal(stated.cells, found.cells)
    np.testing.assert_equal(stated.layer, found.layer)


@pytest.mark.parametrize("options", [{"groups": []}, {"prior": "published"}])
def test_the_identifier_can_be_left_out(holes, options):
    assert not ready(holes, **options).encoding.groupings


def test_a_stated_time_gets_a_slope_at_uneven_times_under_any_name(holes):
    jitter = np.random.default_rng(0).random(len(holes))
    table = holes.assign(
        visit=holes.visit + jitter, score=holes.score.sample(frac=1, random_state=0).to_numpy()
    )
    layer = ready(table.rename(columns={"visit": "q"}), time="q").layer
    assert layer.varying == 1 and layer.terms.parent[layer.terms.factor[0, 0]] == 0


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"time": "vist"}, "time names 'vist'.*visit"),
        ({"time": "patient_id"}, "time names 'patient_id'"),
        ({"time": "town"}, "time names 'town'"),
        ({"time": ["visit", "score"]}, "time"),
        ({"groups": ["patient"]}, "groups names 'patient'.*patient_id"),
        ({"groups": ["site"]}, "groups names 'site'"),
    ],
)
def test_a_bad_time_or_grouping_is_refused_by_name(holes, options, message):
    table = holes.assign(site="A", town=np.resize([*"abc"], len(holes)))
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.fit_gmc(table, **options)
