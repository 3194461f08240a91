import copy
import pickle

import numpy as np
import pandas as pd
from pandas.testing import assert_frame_equal
from sklearn.compose import make_column_transformer
from sklearn.impute import SimpleImputer
from sklearn.linear_model import LinearRegression
from sklearn.model_selection import cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils.estimator_checks import parametrize_with_checks

from gmcjax.sklearn import GMCImputer
from tests.tables.samples import survey


def imputer(spec=None, **options):
    settings = {"chains": 2, "sweeps": 40, "options": {"components": 3}, "random_state": 0}
    return GMCImputer(spec, **settings | options)


@parametrize_with_checks([imputer(draws=3)])
def test_estimator_checks(estimator, check, unoptimized):
    check(estimator)


def test_a_dataframe_keeps_its_index_dtypes_and_observed_cells():
    new = survey(20, seed=1).set_axis(["same"] * 20)
    new.iloc[0, -1] = "Bern"
    fitted = imputer().fit(survey())
    filled = fitted.transform(new)
    assert filled.notna().all().all()
    assert_frame_equal(filled.mask(new.isna().to_numpy()), new)
    assert_frame_equal(fitted.transform(new), filled)
    assert fitted.get_feature_names_out().tolist() == new.columns.tolist()


def test_a_gap_gets_the_median_or_the_commonest_of_its_draws():
    table = survey()
    fitted = imputer(draws=5).fit(table)
    new = table.iloc[:1].assign(income=np.nan, town=pd.array([None], table["town"].dtype))
    drawn = fitted.fit_.impute(new, m=5).long()
    filled = fitted.transform(new).iloc[0]
    assert filled["income"] == drawn["income"].median()
    assert filled["town"] in drawn["town"].mode().tolist()


def test_a_stored_transformer_holds_no_training_rows_and_fills_alike():
    table = survey().assign(email=lambda t: [f"p{i}@example.org" for i in range(len(t))])
    fitted = imputer(draws=5)
    filled, stored = fitted.fit_transform(table), pickle.dumps(fitted)
    assert fitted.fit_.table is None and b"example.org" not in stored
    first = table["income"].dropna().to_numpy(float)[:4]
    assert first.tobytes() not in stored  # In the table's order; the margin has them sorted.
    assert_frame_equal(copy.deepcopy(fitted).transform(table), filled)


def test_a_censored_cell_is_filled_past_its_limit():
    table = survey(gaps=0)
    table["income"] = table["income"].clip(upper=30)
    filled = imputer({"income": {"censored": {"above": 30}}}).fit_transform(table)
    assert (filled["income"][table["income"] == 30] > 30).all()


def test_under_cross_validation_it_predicts_better_than_filling_with_means():
    X, y = survey(90, gaps=0.25).drop(columns="id"), survey(90, gaps=0)["age"].astype(float)

    def score(first, second):
        age = make_column_transformer((second, ["age"]))
        return cross_val_score(make_pipeline(first, age, LinearRegression()), X, y, cv=3).mean()

    unexplained = 1 - score(imputer(sweeps=200), "passthrough")
    assert unexplained < (1 - score("passthrough", SimpleImputer())) / 2
