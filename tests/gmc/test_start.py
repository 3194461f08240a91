"""A chain's start is near the truth where the sampler would be slow to get there."""

import numpy as np
import pandas as pd
from scipy.special import ndtr, ndtri

from gmcjax.gmc.model.options import Options
from gmcjax.gmc.model.warp import GRID
from gmcjax.gmc.run.preparing import prepare
from gmcjax.gmc.run.start import start_state
from gmcjax.tables.infer.schema import infer_schema


def start(table):
    chains = prepare(infer_schema(table), table, Options(), seed=0)
    rng = np.random.default_rng(0)
    return start_state(rng, chains.cells, chains.options, chains.layer).parameters


def test_the_warp_of_a_column_with_a_hidden_tail_makes_the_whole_column_normal():
    x, noise = np.random.default_rng(0).normal(size=(2, 3000))
    y, seen = 0.9 * x + 0.19**0.5 * noise, x < 0.84
    knots = start(pd.DataFrame({"x": x, "y": np.where(seen, y, np.nan)})).knots
    exact = ndtri((y[:, None] < np.quantile(y[seen], ndtr(GRID))).mean(0))
    assert np.allclose(knots[0], GRID, atol=0.01)
    assert np.abs(knots[1] - exact).max() < np.abs(GRID - exact).max() / 3


def test_random_slopes_start_from_each_persons_own():
    rng, (who, visit) = np.random.default_rng(0), np.divmod(np.arange(1000), 4)
    level, pace = rng.normal(size=(2, 250))
    y = level[who] + 0.7 * pace[who] * (visit - 1.5) + rng.normal(0, 0.6, 1000)
    table = pd.DataFrame({"patient_id": who + 100, "visit": visit, "y": y})
    [groups] = start(table.assign(y=table.y.mask(table.index == 3))).groupings
    # A person's least-squares slope has the correlation 0.93 with the true one.
    assert np.corrcoef(groups.slope[:250, 0], pace)[0, 1] > 0.85
