"""Which rules are found, and which tables have none."""

import numpy as np
import pandas as pd
import pytest

import gmcjax as gx
from benchmarks.rules import unruled
from gmcjax.rules.learning import describe_rules
from tests.rules import tables
from tests.rules.tables import KINDS, punched, schema_of


def found(table, **options):
    return describe_rules(schema_of(table, **options))


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("make", KINDS)
def test_each_kind_is_found_and_nothing_else(make, seed):
    rng = np.random.default_rng(seed)
    rules = found(punched(make(rng)[0], rng))
    assert rules.kind.tolist() == KINDS[make] and (rules.chance < 1e-3).all()


@pytest.mark.parametrize(
    ("make", "text"),
    [
        (tables.two_units, "fahrenheit == 32 + 1.8 * celsius"),
        (tables.band, "group is a band of age, cut at 30.0, 60.0"),
        (tables.forbidden, "trip and licence are never 'car' with 'no'"),
    ],
)
def test_rules_are_written_with_round_numbers_and_the_users_names(make, text):
    assert found(make(np.random.default_rng(0))[0]).rule.tolist() == [text]


@pytest.mark.filterwarnings("ignore::gmcjax.GmcjaxWarning")
def test_related_columns_have_no_rules():
    assert not any(len(found(unruled(np.random.default_rng(seed)))) for seed in range(5000, 5040))


def test_one_row_outside_the_searched_sample_is_enough_to_refute_a_rule(monkeypatch):
    monkeypatch.setattr("gmcjax.rules.learning.SEARCHED_ROWS", 100)
    for make, column in [(tables.difference, "net"), (tables.part_under_whole, "hits")]:
        table = make(np.random.default_rng(0))[0]
        assert len(found(table)) == 1
        table.loc[7, column] += 200
        assert found(table).empty


def test_a_total_that_a_row_with_a_gap_already_exceeds_is_no_rule():
    table = tables.sum_of_items(np.random.default_rng(0))[0].astype(float)
    table.loc[0] = [3, 3, 3, np.nan, 2]
    assert "identity" not in set(found(table).kind)


def test_the_rows_of_a_few_people_are_no_evidence_about_their_traits():
    rng, who = np.random.default_rng(0), np.arange(12).repeat(60)
    sex, blood = np.array([*"ffffffmmmmmm"])[who], np.array([*"AABBOOAAAOOO"])[who]
    table = pd.DataFrame({"patient_id": who + 101, "visit": np.tile(range(60), 12)})
    assert found(table.assign(sex=sex, blood=blood, y=rng.normal(size=720))).empty


def test_found_rules_can_be_dropped_one_by_one_or_all():
    table = tables.dates(np.random.default_rng(0))[0]
    assert "paid >= sent" not in set(found(table, drop_rules=["paid >= sent"]).rule)
    assert found(table, rules=False).empty
    assert found(table, rules=["closed >= sent"], drop_rules=True).stated.tolist() == [True]
    with pytest.raises(gx.SpecError, match=r"drop_rules names 'paid > sent'.*'paid >= sent'"):
        found(table, drop_rules=["paid > sent"])


def test_totals_are_found_with_twelve_parts_and_in_narrow_floats():
    whole = tables.many_parts(np.random.default_rng(0))[0]
    [rule] = found(whole).query("kind == 'identity'").rule
    assert rule.count("+") == 11
    narrow = pd.DataFrame(np.random.default_rng(0).gamma(3, 40, (300, 3)), dtype="float32")
    assert found(narrow.assign(total=narrow.sum(axis=1))).kind.tolist() == ["identity"]


def test_a_close_schedule_is_no_identity():
    rng = np.random.default_rng(0)
    start, visit = rng.integers(700, size=600), rng.integers(4, size=600)
    table = pd.DataFrame({"start": start, "visit": visit})
    table["day"] = start + 30 * visit + rng.integers(10, size=600)
    assert "identity" not in set(found(table).kind)


def test_a_stated_rule_hides_only_the_found_ones_that_it_implies():
    table = tables.part_under_whole(np.random.default_rng(0))[0]
    assert len(found(table, rules=["hits <= tries"])) == 1
    assert len(found(table, rules=["tries <= hits + 500"])) == 2
    assert found(table.rename(columns={"hits": ""})).empty


def test_no_rule_ties_two_time_zones():
    table = tables.dates(np.random.default_rng(0))[0][["sent", "paid"]]
    zones = {"sent": "Asia/Tokyo", "paid": "Europe/Paris"}
    table = table.assign(**{k: table[k].dt.tz_localize(zone) for k, zone in zones.items()})
    assert found(table).empty
    with pytest.raises(gx.SpecError, match="different time zones"):
        found(table, rules=["paid >= sent"])
