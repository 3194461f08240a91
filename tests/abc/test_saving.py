"""A saved result comes back whole."""

import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from gmcjax.cli import program
from tests.abc.normal import PRIOR, YBAR, simulate_mean


@pytest.mark.parametrize("sampler", ["rejection", "mcmc", "smc"])
def test_a_result_is_saved_and_loaded(sampler, tmp_path, capsys):
    result = getattr(gx.abc, sampler)(PRIOR, simulate_mean, YBAR, epsilon=0.5, seed=0)
    result.save(path := tmp_path / "abc.nc")
    loaded = gx.load(path)
    assert (repr(loaded), str(loaded.diagnose())) == (repr(result), str(result.diagnose()))
    for name in ("samples", "distances", "scales", "epsilon", "seed", "chain_acceptance_rates"):
        np.testing.assert_equal(getattr(loaded, name), getattr(result, name))
    if sampler == "smc":
        assert_frame_equal(loaded.generations, result.generations)
        assert program.run(["report", str(path), "-o", str(tmp_path / "abc.html")]) == 0
        assert "theta" in (tmp_path / "abc.html").read_text(encoding="utf-8")
    assert program.run(["synthesize", str(path), "-n", "5"]) == 1
    assert "holds no model of a table" in capsys.readouterr().err
