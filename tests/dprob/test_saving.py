"""A saved comparison ranks as before, and holds the table's rows only when asked."""

import pytest
from pandas.testing import assert_frame_equal, assert_series_equal

import gmcjax as gx
from gmcjax.dprob import reference
from gmcjax.inference.storage import read_fit
from tests.dprob.definition import random_table

TABLE = random_table(0).rename(index="r{}".format)
OPTIONS = [{}, {"formulas": ["y ~ x0", "y ~ x0 + sin(x2)"], "g": 50}, {"tau2": 1, "lambda2": 2}]


@pytest.mark.parametrize("options", OPTIONS, ids=["subsets", "formulas", "given"])
def test_a_comparison_is_saved_and_loaded(options, tmp_path, monkeypatch):
    result = gx.dprob.compare(TABLE, "y", **options)
    result.save(tmp_path / "bare.nc")
    result.save(tmp_path / "full.nc", rows=True)
    with monkeypatch.context() as patch:
        patch.delattr(reference, "search")
        bare, full = gx.load(tmp_path / "bare.nc"), gx.load(tmp_path / "full.nc")
    for loaded in (bare, full):
        assert (repr(loaded), loaded.notes) == (repr(result), result.notes)
        assert_frame_equal(loaded.table, result.table)
        assert_frame_equal(loaded.inclusion(), result.inclusion())
    assert_series_equal(full.predict(TABLE), result.predict(TABLE))
    assert_frame_equal(full.holdout(TABLE.index[:30]), result.holdout(TABLE.index[:30]))
    assert list(read_fit(tmp_path / "bare.nc").groups) == ["divergences"]
    with pytest.raises(gx.GmcjaxError, match=r"cannot predict.*rows=True"):
        bare.predict(TABLE)
