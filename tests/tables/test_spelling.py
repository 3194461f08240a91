"""Numbers in text."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from gmcjax.tables.spelling import NumberStyle, number_style


@pytest.mark.parametrize(
    ("text", "number"),
    [("(35.50)", -35.5), ("($1,200.00)", -1200), ("$ (35.50)", -35.5), (" $   (35.50) ", -35.5)],
)
def test_brackets_make_a_number_negative(text, number):
    assert number_style([text]).read(text) == (number, number)


@pytest.mark.parametrize("text", ["(35.50", "35.50)", "($(35.50))", "($(35.50)", "(35.50))"])
def test_stray_brackets_make_no_number(text):
    assert number_style([text]) is None


@settings(max_examples=100, derandomize=True, deadline=None, database=None)
@given(
    st.integers(-(10**9), 10**9),
    st.sampled_from([(".", ","), (",", "."), (".", ""), (",", " ")]),
    st.sampled_from([("", ""), ("$", ""), ("£ ", ""), ("", " €"), ("", "%")]),
    st.sampled_from(["-$0%", "($0%)", "$(0)%", "($0)%"]),
)
def test_a_style_is_found_again_in_what_it_writes(cents, marks, unit, negative):
    style = NumberStyle(*marks, *unit, negative)
    text = style.write(cents / 100, 2)
    found = number_style([text, style.write(-1234.5, 2)])
    assert found.read(text) == (cents / 100, cents / 100)
    assert found.write(cents / 100, 2) == text
