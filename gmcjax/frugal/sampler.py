"""NUTS on a posterior that has first been centred on its mode and whitened by its curvature.

Data, priors and the whitening are arguments, so fits of one shape share their compiled code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import ParamInfo

from gmcjax.errors import GmcjaxError
from gmcjax.frugal import exact, law
from gmcjax.frugal.priors import Matrix, Plan, Prior, Vector, coefficients
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import Crew

STEPS_AT_ONCE = 50


class Target(NamedTuple):
    """The posterior, over positions that hold whitened coefficients and then any latent scores."""

    prior: Prior
    values: dict[str, np.ndarray]
    counts: Float[np.ndarray, " row"]  # How often each row occurs.
    origin: Vector
    spread: Matrix


@jax.tree_util.register_static
@dataclass(frozen=True)
class Tuning:
    warmup: int
    accept: float


class Chain(NamedTuple):
    coefs: dict[str, Float[np.ndarray, "draw term"]]
    stats: dict[str, Float[np.ndarray, " draw"]]


def _unpack(plan: Plan, target: Target, position: Array) -> tuple[dict[str, Array], Array]:
    u = target.origin + target.spread @ position[: len(plan.unknowns)]
    return coefficients(plan, target.prior, u)


def _potential(plan: Plan, target: Target, position: Array) -> Array:
    coefs, log_prior = _unpack(plan, target, position)
    # Latent scores place each discrete member in its interval, so that no quadrature is needed.
    latent = position[len(plan.unknowns) :]
    nodes = (latent.reshape(-1, 1, len(target.counts)), jnp.zeros((1, 1))) if latent.size else None
    rows = law.log_likelihood(plan.design, coefs, target.values, nodes)
    total = log_prior + jnp.sum(jnp.where(target.counts > 0, target.counts * rows, 0.0))
    return jnp.where(jnp.isnan(total), jnp.inf, latent @ latent / 2 - total)


_with_gradient = quick_jit(jax.value_and_grad(_potential, argnums=2))


def _kernel(
    plan: Plan, tuning: Tuning, target: Target, start: ParamInfo, key: Array
) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
    initialise, step = hmc(partial(_potential, plan, target), algo="NUTS")
    state = initialise(
        start, tuning.warmup, step_size=0.5, target_accept_prob=tuning.accept, rng_key=key
    )
    return state, step


@quick_jit
def _advance(plan: Plan, tuning: Tuning, target: Target, state: HMCState) -> tuple[HMCState, Chain]:
    start = ParamInfo(state.z, state.potential_energy, state.z_grad)
    step = _kernel(plan, tuning, target, start, state.rng_key)[1]

    def draw(state: HMCState, _: None) -> tuple[HMCState, Any]:
        state = step(state)
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": -state.potential_energy,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return state, (_unpack(plan, target, state.z)[0], stats)

    state, draws = lax.scan(draw, state, length=STEPS_AT_ONCE)
    return state, Chain(*draws)


@quick_jit
def _begin(plan: Plan, tuning: Tuning, target: Target, start: ParamInfo, key: Array) -> HMCState:
    return _kernel(plan, tuning, target, start, key)[0]


def _evaluate(plan: Plan, target: Target, position: np.ndarray) -> tuple[float, np.ndarray]:
    """Return the potential and its gradient; infinity wherever either is not finite."""
    value, gradient = jax.device_get(_with_gradient(plan, target, position))
    return float(value) if np.isfinite(value) and np.isfinite(gradient).all() else np.inf, gradient


def whiten(plan: Plan, target: Target, latents: int) -> Target:
    """Move the origin to the mode by damped Newton steps, rescaling by the curvature at each."""
    size = len(plan.unknowns)

    def at(step: np.ndarray) -> tuple[float, np.ndarray]:
        value, gradient = _evaluate(plan, target, np.pad(step, (0, latents)))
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
    plan: Plan,
    target: Target,
    latents: int,
    *,
    warmup: int,
    draws: int,
    chains: int,
    accept: float,
    seed: int,
    progress: bool | None,
) -> Chain:
    """Return the draws of all chains, stacked on a first axis."""
    tuning, rounds = Tuning(warmup, accept), -(-(warmup + draws) // STEPS_AT_ONCE)

    def begin(chain: int) -> HMCState:
        # Twice the posterior's spread, so that R-hat can tell whether the chains have met.
        position = exact.stream(seed, chain).standard_normal(len(plan.unknowns) + latents)
        position[: len(plan.unknowns)] *= 2
        while (found := _evaluate(plan, target, position))[0] == np.inf and position.any():
            position = np.where(np.abs(position) > 1e-6, position / 2, 0.0)
        start = ParamInfo(position, np.float64(found[0]), found[1])
        state = _begin(plan, tuning, target, start, new_key(seed, chain))
        return jax.tree.map(_strongly_typed, state)

    def run(state: HMCState) -> Chain:
        parts = []
        for _ in range(rounds):
            state, part = _advance(plan, tuning, target, state)
            parts.append(jax.device_get(part))
            crew.tick(STEPS_AT_ONCE)
        return jax.tree.map(lambda *x: np.concatenate(x)[warmup : warmup + draws], *parts)

    with jax.enable_x64(True), Crew("Fitting", "steps", progress) as crew:
        target = whiten(plan, jax.device_put(target), latents)
        states = [begin(chain) for chain in range(chains)]
        target = jax.device_put(target)
        crew.plan(chains * rounds * STEPS_AT_ONCE)
        return jax.tree.map(lambda *x: np.stack(x), *crew.map(run, states))


def _strongly_typed(leaf: Array) -> Any:
    return np.asarray(leaf) if getattr(leaf, "weak_type", False) else leaf
