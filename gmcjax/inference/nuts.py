"""Chains of NUTS on a posterior that is close to a standard normal, each in its own thread.

The target is an argument of the compiled code, so posteriors of one shape share that code.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Generic, TypeVar

import jax
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpyro.infer.hmc import HMCState, hmc
from numpyro.infer.util import ParamInfo

from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import WorkerPool

STEPS_AT_ONCE = 50
Named = dict[str, np.ndarray]
Position = Float[np.ndarray, " dim"]
Chain = tuple[HMCState, Array]  # With the excess at its position.
Step = tuple[dict[str, Array], dict[str, Array]]  # The record and the statistics.
Target = TypeVar("Target")  # A pytree of data and priors.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Posterior(Generic[Target]):
    """Top-level functions of a target and a position: minus the log density, and what to keep.

    If `potential` is only a cheap approximation, `excess` is the log density that it leaves out.
    NUTS is reversible for the potential, so Metropolis's test on the excess makes the chain exact.
    """

    potential: Callable[[Target, Array], Array]
    record: Callable[[Target, Array], dict[str, Array]]
    excess: Callable[[Target, Array], Array] | None = None

    def evaluate(self, target: Target, position: Position) -> tuple[float, Position]:
        """Return the potential and its gradient; infinity wherever either is not finite."""
        value, gradient = jax.device_get(_with_gradient(self, target, position))
        sound = np.isfinite(value) and np.isfinite(gradient).all()
        return float(value) if sound else np.inf, gradient


@jax.tree_util.register_static
@dataclass(frozen=True)
class Tuning:
    warmup: int
    accept: float
    adapt_mass: bool = True


def sample(
    posterior: Posterior[Target],
    target: Target,
    starts: Float[np.ndarray, "chain dim"],
    tuning: Tuning,
    draws: int,
    seed: int,
    workers: WorkerPool,
) -> tuple[Named, Named]:
    """Return the records and the sampler's statistics, with axes (chain, draw, ...).

    A start with no density moves toward the origin until it has some.
    """
    rounds, target = -(-(tuning.warmup + draws) // STEPS_AT_ONCE), jax.device_put(target)

    def begin(chain: int, position: Position) -> HMCState:
        while (found := posterior.evaluate(target, position))[0] == np.inf and position.any():
            position = np.where(np.abs(position) > 1e-6, position / 2, 0.0)
        start = ParamInfo(position, np.float64(found[0]), found[1])
        state = _begin(posterior, tuning, target, start, new_key(seed, chain))
        # A weakly typed leaf would make the second round compile again.
        return jax.tree.map(lambda x: np.asarray(x) if getattr(x, "weak_type", 0) else x, state)

    def run(state: HMCState) -> tuple[Named, Named]:
        parts, excess = [], np.float64(-np.inf)  # So the first step passes.
        for _ in range(rounds):
            (state, excess), part = _advance(posterior, tuning, target, state, excess)
            parts.append(jax.device_get(part))
            workers.tick(STEPS_AT_ONCE)
        return jax.tree.map(lambda *x: np.concatenate(x)[tuning.warmup :][:draws], *parts)

    states = [begin(chain, position) for chain, position in enumerate(starts)]
    workers.plan(len(states) * rounds * STEPS_AT_ONCE)
    return jax.tree.map(lambda *x: np.stack(x), *workers.map(run, states))


@quick_jit
def _with_gradient(
    posterior: Posterior[Target], target: Target, position: Array
) -> tuple[Array, Array]:
    return jax.value_and_grad(posterior.potential, argnums=1)(target, position)


def _kernel(
    posterior: Posterior[Target], tuning: Tuning, target: Target, start: ParamInfo, key: Array
) -> tuple[HMCState, Callable[[HMCState], HMCState]]:
    initialise, step = hmc(partial(posterior.potential, target), algo="NUTS")
    options = {"step_size": 0.5, "target_accept_prob": tuning.accept, "rng_key": key}
    return initialise(start, tuning.warmup, adapt_mass_matrix=tuning.adapt_mass, **options), step


@quick_jit
def _begin(
    posterior: Posterior[Target], tuning: Tuning, target: Target, start: ParamInfo, key: Array
) -> HMCState:
    return _kernel(posterior, tuning, target, start, key)[0]


@quick_jit
def _advance(
    posterior: Posterior[Target], tuning: Tuning, target: Target, state: HMCState, excess: Array
) -> tuple[Chain, Step]:
    start = ParamInfo(state.z, state.potential_energy, state.z_grad)
    step = _kernel(posterior, tuning, target, start, state.rng_key)[1]

    def draw(chain: Chain, _: None) -> tuple[Chain, Step]:
        old, excess = chain
        state, tested = step(old), {}
        if posterior.excess:
            key, own = jax.random.split(state.rng_key)
            state, found = state._replace(rng_key=key), posterior.excess(target, state.z)
            passed = tested["passed"] = excess - found <= jax.random.exponential(own)
            place = {name: getattr(old, name) for name in ("z", "z_grad", "potential_energy")}
            stayed = state._replace(**place), excess
            state, excess = lax.cond(passed, lambda: (state, found), lambda: stayed)
        stats = {
            "diverging": state.diverging,
            "energy": state.energy,
            "lp": (excess if tested else 0) - state.potential_energy,
            "acceptance_rate": state.accept_prob,
            "n_steps": state.num_steps,
            "step_size": state.adapt_state.step_size,
        }
        return (state, excess), (posterior.record(target, state.z), stats | tested)

    return lax.scan(draw, (state, excess), length=STEPS_AT_ONCE)
