import copy

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gmcjax import SpecError
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.declared import ENTRY_KEYS, KINDS, Censored, Entry, LearnedSpec


class GaussianMixture:
    pass


def test_a_spec_is_read_without_being_changed():
    spec = {
        "a": {"kind": "Ordinal", "levels": [1, 2, 3]},
        "b": {"bounds": [0, float("inf")], "fill": False, "censored": {"above": 9}},
        "c": "ignore",
        "copula": {"class": GaussianMixture, "vars": ["a", "b"], "H": 5, "misc": {"k.star": 2}},
    }
    before = copy.deepcopy(spec)
    columns = {
        "a": Entry("ordinal", (1, 2, 3)),
        "b": Entry(bounds=(0, None), fill=False, censored=Censored(above=9)),
        "c": Entry("ignore"),
    }
    assert parse_learned(spec) == LearnedSpec(columns, {"H": 5, "k.star": 2}, ("a", "b"))
    assert spec == before
    assert parse_learned(None) == parse_learned({"copula": "gaussian_mixture"}) == LearnedSpec()


def test_a_column_may_be_called_copula():
    parsed = parse_learned({"copula": {"class": "GaussianMixture", "kind": "count", "H": 3}})
    assert parsed == LearnedSpec({"copula": Entry("count")}, {"H": 3})


@pytest.mark.parametrize(
    ("entry", "message"),
    [
        ("ordnal", "Did you mean 'ordinal'"),
        ({"level": [1]}, "Did you mean 'levels'"),
        ({"dist": "Normal"}, "learns its margins"),
        ({"levels": "abc"}, "must be a list"),
        ({"levels": {"a", "b"}}, "no order"),
        ({"levels": ["a", "a"]}, "twice"),
        ({"levels": ["a", None]}, "no value"),
        ({"kind": "binary", "levels": [1, 2, 3]}, "two levels"),
        ({"kind": "count", "levels": [1, 2]}, "'levels' does not go with 'count'"),
        ({"levels": [1, 2], "bounds": [0, 1]}, "'bounds' does not go with 'levels'"),
        ({"bounds": [2, 1]}, "Swap"),
        ({"bounds": 5}, r"\[low, high\]"),
        ({"fill": "no"}, "true or false"),
        ({"censored": {"under": 1}}, "unknown key 'under'"),
        ({"censored": {"marks": ["ND"]}}, "Give it as 'below'"),
        ({"applies": "smoker"}, "must name a column"),
        ({"missing": [9], "valid": [9]}, "under both"),
        ({"missing": 9, "levels": [1, 9]}, "under both"),
        ({"missing": [None]}, "no value"),
        ({"blank": ""}, "what an empty cell means"),
        ({"blank": "No", "applies": {"y": 1}}, "does not go with 'applies'"),
        ({"format": "dd/mm/yyyy"}, "a pattern such as"),
    ],
)
def test_a_bad_entry_is_refused_by_name(entry, message):
    with pytest.raises(SpecError, match=f"Column 'x'.*{message}"):
        parse_learned({"x": entry})


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ("kinds.json", "A spec is a dict"),
        ({"copula": {"class": "clayton"}}, "need the class 'gaussian_mixture'"),
        ({"copula": {"H": 1, "misc": {"H": 2}}}, "both flat and under"),
    ],
)
def test_a_bad_spec_is_refused(spec, message):
    with pytest.raises(SpecError, match=message):
        parse_learned(spec)


KEYS = st.sampled_from([*ENTRY_KEYS, *Censored._fields, "min", "class", "vars", "misc"])
DATA = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | st.sampled_from([*KINDS, "%d", ""]),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(KEYS, inner, max_size=3),
    max_leaves=6,
)


@settings(max_examples=300, derandomize=True, deadline=None, database=None)
@given(st.sampled_from(["x", "copula"]), st.dictionaries(KEYS, DATA, max_size=2))
def test_any_data_is_parsed_or_refused_by_name(name, entry):
    try:
        assert set(parse_learned({name: entry}).columns) <= {name}
    except SpecError as error:
        assert name in str(error)
