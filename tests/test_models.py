"""The example specs in models/."""

import numpy as np
import pytest

import gmcjax as gx
from gmcjax.spec.files import read_spec
from tests.frugal.specs import MODELS, shipped

STATED = [path for path in sorted(MODELS.glob("*")) if "dist" in path.read_text()]


@pytest.mark.parametrize("path", STATED, ids=lambda path: path.name)
def test_each_draws_its_variables(path):
    table = gx.CopulaModel.from_file(path).simulate(1000, seed=0)
    assert [*table, "copula"] == list(read_spec(path))
    assert np.isfinite(table).all(axis=None) and (table.std() > 0).all()


def test_the_effect_that_mixed_margins_states():
    arms = {"treated": 1}, {"treated": 0}
    effect = shipped("mixed_margins").average_effect("visits", *arms, n=1000, seed=0)
    assert abs(effect.estimate - (np.exp(0.6) - np.e)) < 4.5 * effect.se
