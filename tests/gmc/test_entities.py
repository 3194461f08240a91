"""Which columns name entities, by the table's structure alone."""

import numpy as np
import pandas as pd
import pytest

from gmcjax.gmc.model.encoding import Encoding
from gmcjax.gmc.posterior.sharing import EntityStructure
from gmcjax.gmc.run.preparing import scale_of
from gmcjax.tables.infer.schema import infer_schema
from tests.gmc.panels import patients, with_numeric_key


def found(table, stated=None):
    """Return the keys, with a star for those that are mere labels."""
    schema = infer_schema(table)
    low, high, _ = schema.encode(table)
    encoding = Encoding.learn(low, high, [scale_of(column) for column in schema.modelled])
    entities = EntityStructure.of_table(schema, encoding, table, stated).entities
    return ["+".join(table.columns[list(own.key)]) + "*" * own.labelled for own in entities]


@pytest.mark.filterwarnings("ignore:Gaps stay unfilled", "ignore:Nothing is observed")
@pytest.mark.parametrize(("people", "visits"), [(6, 40), (12, 30), (120, 8), (450, 2), (900, 3)])
@pytest.mark.parametrize("seed", range(2))
def test_a_panel_is_found_under_any_key_or_none(seed, people, visits):
    table = patients(seed, people, visits)
    gappy = table.mask(np.random.default_rng(seed).random(table.shape) < 0.1)
    assert found(table) == found(gappy) == ["chart*"]
    assert found(table.rename(columns={"chart": "patient_id"})) == ["patient_id*"]
    assert found(with_numeric_key(table)) == ["chart*"]
    assert found(table.drop(columns="chart")) in (["born"], ["height"])


@pytest.mark.parametrize("sign", ["sex", "born", "visit"])
def test_one_fixed_column_or_an_index_is_enough(sign):
    assert found(patients(0, 40, 15)[["chart", sign, "weight"]]) == ["chart*"]


def test_groups_too_small_for_a_category_are_entities():
    assert found(patients(0, 100, 4)[["chart", "weight"]]) == ["chart*"]


def test_measurements_that_are_taken_again_mark_a_panel():
    rng, table = np.random.default_rng(0), patients(0, 100, 12)
    age = (table.born.dt.year - 1930 + 2 * rng.random(len(table))).round()
    again = table[["chart", "weight"]].assign(age=age, height=table.height + rng.normal(size=1200))
    assert found(again) == ["chart*"]


def test_an_index_marks_a_small_trial_and_may_be_text():
    small, table = (patients(0, n, 10)[["chart", "visit", "weight"]] for n in (12, 60))
    assert (
        found(small) == found(table.assign(visit="week " + table.visit.astype(str))) == ["chart*"]
    )
    assert found(patients(1, 4, 40)) == ["chart*"]


def test_large_categories_may_have_coarse_classes():
    table, job = workers(0, 3000)
    assert found(table.assign(manual=job % 2 == 0, skill=1 + job % 4)) == []


def test_a_few_typos_hide_no_panel():
    table = patients(0, 60, 12)[["chart", "height", "weight"]]
    table.loc[::50, "height"] += 10
    assert found(table) == ["chart*"]


def test_two_coarse_columns_can_be_a_key_together():
    table = patients(0, 120, 8).drop(columns="chart")
    assert found(table.assign(born=table.born.dt.year, height=table.height.round())) == [
        "born+height"
    ]


def workers(seed, rows=900):
    rng = np.random.default_rng(seed)
    job, age = rng.integers(30, size=rows), rng.integers(18, 66, rows)
    pay = rng.normal(0, 3, 30)[job] + age / 20 + rng.normal(0, 0.5, rows)
    return pd.DataFrame({"job": [f"j{k}" for k in job], "age": age, "pay": pay}), job


@pytest.mark.parametrize("seed", range(3))
def test_categories_and_functions_of_numbers_are_no_entities(seed):
    table, job = workers(seed)
    assert found(table) == found(table.assign(job=job)) == found(table.sort_values("job")) == []
    assert found(table.assign(sector=[f"s{k % 5}" for k in job])) == []
    assert found(table.assign(code=job + 1, is_j3=job == 3, is_j7=job == 7)) == []
    assert found(table.assign(band=table.age // 10, square=table.age**2)) == []


def test_the_arms_of_a_design_are_no_entities():
    design = pd.MultiIndex.from_product([[*"abcdef"], range(20)], names=["arm", "day"])
    table = design.to_frame(index=False).assign(y=np.random.default_rng(0).normal(size=120))
    assert found(table) == []


def test_the_user_has_the_last_word():
    assert found(patients(0, 40, 15), []) == [] and found(workers(0)[0], ["job"]) == ["job*"]
