"""NUTS on a posterior that has first been centred on its mode and whitened by its curvature.

Data, priors and the whitening are arguments, so fits of one shape share their compiled code.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float

from gmcjax.errors import GmcjaxError
from gmcjax.frugal import exact, law
from gmcjax.frugal.priors import Matrix, Plan, Prior, Vector, coefficients
from gmcjax.inference import nuts
from gmcjax.parallel import WorkerPool


class Target(NamedTuple):
    """The posterior, over positions that hold whitened coefficients and then any latent scores."""

    plan: Plan
    prior: Prior
    values: dict[str, np.ndarray]
    counts: Float[np.ndarray, " row"]  # How often each row occurs.
    origin: Vector
    spread: Matrix


def _unpack(target: Target, position: Array) -> tuple[dict[str, Array], Array]:
    u = target.origin + target.spread @ position[: len(target.origin)]
    return coefficients(target.plan, target.prior, u)


def _potential(target: Target, position: Array) -> Array:
    coefs, log_prior = _unpack(target, position)
    # Latent scores place each discrete member in its interval, so that no quadrature is needed.
    latent = position[len(target.origin) :]
    nodes = (latent.reshape(-1, 1, len(target.counts)), jnp.zeros((1, 1))) if latent.size else None
    rows = law.log_likelihood(target.plan.design, coefs, target.values, nodes)
    total = log_prior + jnp.sum(jnp.where(target.counts > 0, target.counts * rows, 0.0))
    return jnp.where(jnp.isnan(total), jnp.inf, latent @ latent / 2 - total)


def _record(target: Target, position: Array) -> dict[str, Array]:
    return _unpack(target, position)[0]


_POSTERIOR = nuts.Posterior(_potential, _record)


def whiten(target: Target, latents: int) -> Target:
    """Move the origin to the mode by damped Newton steps, rescaling by the curvature at each."""
    size = len(target.origin)

    def at(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _POSTERIOR.evaluate(target, np.pad(step, (0, latents)))
        return value, gradient[:size]

    for _ in range(200):
        value, gradient = at(np.zeros(size))
        if value == np.inf:
            raise GmcjaxError(
                "The fit cannot start: with every parameter constant, some row is impossible or "
                "some parameter is out of bounds. Check the bounds and counts that the spec holds "
                "fixed, and use links such as 'exp' and 'tanh' that keep parameters valid."
            )
        curvature = np.stack([at(1e-5 * axis)[1] - gradient for axis in np.eye(size)]) / 1e-5
        if not np.isfinite(curvature).all():
            break
        bends, axes = np.linalg.eigh((curvature + curvature.T) / 2)
        rescale = axes / np.sqrt(np.maximum(np.abs(bends), 0.1))
        pull = rescale.T @ gradient
        steps = (-(0.5**halvings) * rescale @ pull for halvings in range(40))
        step = next((step for step in steps if at(step)[0] < value), np.zeros(size))
        origin = target.origin + target.spread @ step
        target = target._replace(origin=origin, spread=target.spread @ rescale)
        if not step.any() or (pull @ pull < 1e-3 and 0.5 < bends[0] <= bends[-1] < 2):
            break
    return target


def sample(
    target: Target,
    latents: int,
    tuning: nuts.Tuning,
    *,
    draws: int,
    chains: int,
    seed: int,
    progress: bool | None,
) -> tuple[nuts.Named, nuts.Named]:
    """Return the coefficients and the sampler's statistics, with axes (chain, draw, ...)."""
    size = len(target.origin)
    starts = np.array(
        [exact.stream(seed, c).standard_normal(size + latents) for c in range(chains)]
    )
    # Twice the posterior's spread, so that R-hat can tell whether the chains have met.
    starts[:, :size] *= 2
    with jax.enable_x64(True), WorkerPool("Fitting", "steps", progress) as workers:
        target = whiten(jax.device_put(target), latents)
        return nuts.sample(_POSTERIOR, target, starts, tuning, draws, seed, workers)
