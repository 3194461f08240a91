import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_series_equal

from gmcjax.tables.io.formulas import escape, unescape

FORMULAS = ["=1+1", "+A1", "-A1", "@SUM(A1)", "-2+3", "-5%+A1", "\t=1", " =1", "=a\nb", "\uff1d1"]
FORMULAS += ["'=1+1", "''-A1", '=""']
NUMBERS = ["-5", "+5", "-1.5e3", "-.5", "-$5", "-5%", "-1,234.5", "-1.234,5 €", "-1'234", "-inf"]
WORDS = ["-", "--", "++", "+/-", "=", "a=b", "a@b.org", "'tis", "'", "'-5", "<=5", "(3.50)", ""]


@pytest.mark.parametrize("dtype", [object, "string[python]", "string[pyarrow]", "category"])
def test_only_formulas_are_escaped(dtype):
    escaped = escape(pd.Series([*FORMULAS, *NUMBERS, *WORDS, None], dtype=dtype))
    assert escaped.dropna().tolist() == [f"'{text}" for text in FORMULAS] + NUMBERS + WORDS
    assert escaped.isna().sum() == 1


def test_cells_that_are_not_text_are_left_alone():
    cells = [-1, -2.5, True, pd.Timedelta(-1, "h"), ["=1"]]
    assert escape(pd.Series([*cells, "=1"])).tolist() == [*cells, "'=1"]


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(
    st.lists(st.none() | st.text("'''=+-@ \t\r\n15.,e$%A", max_size=6) | st.text(max_size=4)),
    st.sampled_from([object, "string"]),
)
def test_every_text_comes_back(texts, dtype):
    cells = pd.Series(texts, [7] * len(texts), dtype, "x")
    assert_series_equal(unescape(escape(cells)), cells)
    assert not any(text.startswith("=") and text[1:].strip() for text in escape(cells).dropna())
