"""Bad input is refused by name, before the reference is touched."""

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from gmcjax.dprob import process
from tests.dprob.definition import ROWS, random_table

TABLE = random_table(0)
CASES = [
    (TABLE.assign(x1=TABLE.x1.mask(TABLE.x0 > 0)), {}, "'x1' has gaps.*gx.impute"),
    (TABLE.assign(y=pd.array([None, *range(1, ROWS)], "Int64")), {}, "'y' has gaps"),
    (TABLE.assign(z=np.inf), {}, "'z' has infinite"),
    (TABLE.assign(z=[0.3, 0.1 + 0.2] * (ROWS // 2)), {}, "'z' is constant"),
    (TABLE.assign(y=0), {}, "'y' is constant"),
    (TABLE.assign(z=TABLE.x0 - 3 * TABLE.x2 + 1), {}, ": 'x0', 'x2', 'z' are collinear"),
    (TABLE.assign(z=2 * TABLE.y), {}, "'y' is collinear with 'z',"),
    (TABLE.assign(z="a"), {}, "'z' is constant"),
    (TABLE.assign(z=pd.date_range("2020", periods=ROWS)), {}, "'z' is not numeric"),
    (TABLE.set_axis(["a", "a", "b", "y"], axis=1), {}, "several columns named 'a'"),
    (TABLE.to_numpy(), {}, "must be a pandas DataFrame"),
    (TABLE.head(5), {}, "at least 6 rows"),
    (TABLE[["y"]], {}, "1 to 200 predictors"),
    (random_table(0, 23), {}, r"limit is 2\^22"),
    (TABLE, {"predictors": ["x0", "X1"]}, "Did you mean 'x1'"),
    (TABLE, {"predictors": ["x0", "y"]}, "'y' is the response"),
    (TABLE, {"predictors": ["x0", "x0"]}, "'x0' is named twice"),
    (TABLE, {"formulas": ["log(y) ~ x0"]}, "left side must be the response"),
    (TABLE, {"formulas": ["y ~ x0 + y:x1"]}, "on its right"),
    (TABLE, {"formulas": ["y ~ log(x0)"]}, r"'log\(x0\)' is not finite"),
    (TABLE, {"formulas": ["y ~ x0 + I(2*x0)"]}, "are collinear"),
    (TABLE, {"formulas": ["y ~ x0 + x1", "y ~ x1 + x0"]}, "are one model"),
    (TABLE, {"formulas": ["y ~ 0 + x0"]}, "center=False"),
    (TABLE, {"formulas": ["y ~ x1"], "predictors": ["x0"]}, "'x1', which is not in predictors"),
    (TABLE, {"formulas": ["y ~ print(x0)"]}, "not an allowed function"),
    (TABLE, {"formulas": ["y ~ x0 * C(x1)"]}, "write its name alone"),
    (TABLE, {"formulas": []}, "1 to 10,000 formulas"),
    (TABLE, {"g": 0}, "g must be"),
    (TABLE, {"rank": 0}, "rank must be"),
    (TABLE, {"jitter": np.nan}, "jitter must be"),
    (TABLE, {"center": "no"}, "True or False"),
    (TABLE, {"tau2": 1}, "both tau2 and lambda2"),
    (TABLE, {"tau2": 1, "lambda2": [1, 2]}, "one for each predictor"),
    (TABLE, {"tau2": 1, "lambda2": [1, 2, 3], "isotropic": True}, "shares one"),
    (TABLE, {"start": 3}, "Did you mean 'starts'"),
]


@pytest.mark.parametrize(("table", "options", "message"), CASES, ids=[case[2] for case in CASES])
def test_bad_input(table, options, message, monkeypatch):
    monkeypatch.delattr(process, "_factor")
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.dprob.compare(table, "y", **options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda r: r.predict(TABLE.drop(columns="x1")), "no column 'x1'"),
        (lambda r: r.predict(TABLE, "mean"), "names no single candidate"),
        (lambda r: r.predict(TABLE, ["x0", "z"]), "'z' is no predictor"),
        (lambda r: r.predict(TABLE, 8), "from 0 to 7"),
        (lambda r: r.best(kind=3), "kind must be"),
        (lambda r: r.reference.predict(TABLE, prob=95), "prob must be"),
        (lambda r: r.holdout(30), "share of the rows"),
        (lambda r: r.holdout([0, 1, 2, 3, 3]), "distinct positions"),
        (lambda r: r.holdout(range(1, ROWS + 1)), "distinct positions"),
        (lambda r: r.holdout(range(ROWS)), "leave some"),
        (lambda r: r.holdout(range(30)), "training rows: 'x2' is constant"),
    ],
)
def test_bad_questions(call, message):
    result = gx.dprob.compare(TABLE.assign(x2=TABLE.index > 40), "y", tau2=1, lambda2=1)
    with pytest.raises(gx.GmcjaxError, match=message):
        call(result)
