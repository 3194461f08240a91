"""The shared driver, on a law that is known."""

import jax
import numpy as np
from scipy import stats

from gmcjax.inference import nuts
from gmcjax.parallel import WorkerPool
from tests.oracles import assert_follows


def test_an_excess_turns_a_rough_potential_into_the_exact_law():
    posterior = nuts.Posterior(
        lambda _, x: x @ x / 2,
        lambda _, x: {"x": x[0]},
        lambda mean, x: (x @ x - ((x[0] - mean) / 0.6) ** 2) / 2,
    )
    with jax.enable_x64(True):
        found, _ = nuts.sample(
            posterior, 0.5, np.zeros((1, 1)), nuts.Tuning(100, 0.8), 20_000, 0, WorkerPool()
        )
    assert_follows(found["x"][0, ::20], stats.norm(0.5, 0.6).cdf)
