"""The shared driver, on a law that is known."""

import jax
import jax.numpy as jnp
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
        nuts.Tuning(100),
    )
    with jax.enable_x64(True):
        found, _ = nuts.sample(posterior, 0.5, np.zeros((1, 1)), 20_000, 0, WorkerPool())
    assert_follows(found["x"][0, ::20], stats.norm(0.5, 0.6).cdf)


def test_one_program_evaluates_and_samples_and_keeps_each_draws_own_by_product():
    traces = []

    def potential(shape, x):  # Of a gamma variable, so NaN below 0.
        traces.append(1)
        return x[0] - (shape - 1) * jnp.log(x[0]), {"x": x[0]}

    posterior, shape = nuts.Posterior(potential, tuning=nuts.Tuning(130)), np.float64(4)
    with jax.enable_x64(True):
        value, gradient = posterior.evaluate(shape, np.array([2.0]))
        assert posterior.evaluate(shape, np.array([-1.0]))[0] == np.inf
        found, info = nuts.sample(posterior, shape, np.ones((2, 1)), 5003, 0, WorkerPool())
    np.testing.assert_allclose([value, *gradient], [2 - 3 * np.log(2), -0.5])
    assert len(traces) == 1
    assert found["x"].shape == (2, 5003)
    np.testing.assert_allclose(info["lp"], 3 * np.log(found["x"]) - found["x"], atol=1e-12)
    assert_follows(found["x"][:, ::10].ravel(), stats.gamma(4).cdf)
