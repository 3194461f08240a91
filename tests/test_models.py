"""The example specs in models/."""

import numpy as np
import pytest

import gmcjax as gx
from tests.frugal.specs import MODELS, shipped

STATED = [path for path in sorted(MODELS.glob("*")) if "dist" in path.read_text()]


@pytest.mark.parametrize("path", STATED, ids=lambda path: path.name)
def test_each_draws_rows_that_its_likelihood_allows(path):
    model = gx.CopulaModel.from_file(path)
    table = model.simulate(200, seed=0)
    assert len(table) == 200 and (table.std() > 0).all()
    assert np.isfinite(model.log_prob(table)).all()


def test_the_effect_that_mixed_margins_states():
    arms = {"treated": 1}, {"treated": 0}
    effect = shipped("mixed_margins").average_effect("visits", *arms, n=8000, seed=0)
    assert abs(effect.estimate - (np.exp(0.6) - np.e)) < 4.5 * effect.se
