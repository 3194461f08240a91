import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal

from gmcjax.tables.codec.packing import pack, unpack

COLUMNS = [
    pd.Series([0.1, np.nan, -np.inf], dtype="float32"),
    pd.Series([True, False, True]),
    pd.Series([2**63 - 1, None, -5], dtype="Int64"),
    pd.Series([True, None, False], dtype="boolean"),
    pd.Series(["é", None, "NA"], dtype="string"),
    pd.Series(["a", "b", "c"]),
    pd.Series([1, "<5", Decimal("2.50")], dtype=object),
    pd.Series([datetime.date(2020, 2, 29), np.nan, (1, 2)], dtype=object),
    pd.Series(pd.Categorical(["b", None, "a"], ["c", "b", "a"], ordered=True)),
    pd.Series(pd.to_datetime(["2024-03-31 01:30:00.000000001", None, "2024-03-31 03:30:00.0"])),
    pd.Series(pd.date_range("2024-10-27", periods=3, freq="2h", tz="Europe/Oslo")),
    pd.Series(pd.period_range("2020-01", periods=3, freq="M")),
    pd.Series([1, None, 2**62 + 1], dtype="int64[pyarrow]"),
]


@pytest.mark.parametrize("seed", range(30))
def test_tables_round_trip(seed):
    rng = np.random.default_rng(seed)
    table = pd.concat([COLUMNS[i] for i in rng.integers(len(COLUMNS), size=4)], axis=1)
    table.columns = [["a", "a", 0, 1.5], pd.MultiIndex.from_product([[*"ab"], [1, 2]])][seed % 2]
    levels = [
        COLUMNS[i].rename(f"level {i}") for i in rng.choice([1, 2, 4, 8, 10], 2, replace=False)
    ]
    table = table.set_index(levels[: seed % 3]) if seed % 3 else table
    assert_frame_equal(unpack(pack(table)), table, check_exact=True)
