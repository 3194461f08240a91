import jax
import jax.numpy as jnp
import numpy as np

from gmcjax.inference import laplace, nuts


def potential(counts, log_rate):
    return jnp.sum(jnp.exp(log_rate) - counts * log_rate)


def test_many_coordinates_get_their_mode_and_curvature_from_few_hessians(monkeypatch):
    counts, calls, evaluate = np.geomspace(2, 500, 150), [], nuts.Posterior.evaluate
    monkeypatch.setattr(nuts.Posterior, "evaluate", lambda *a: calls.append(1) or evaluate(*a))
    posterior = nuts.Posterior(potential, lambda target, position: {})
    with jax.enable_x64(True):
        found = laplace.approximate(posterior, counts, len(counts), refusal="")
    np.testing.assert_allclose(found.mode, np.log(counts), atol=1e-3)
    np.testing.assert_allclose(found.precision, np.diag(counts), rtol=0.05, atol=1e-6)
    assert len(calls) < 3 * len(counts)
