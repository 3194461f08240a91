"""Chains of NUTS on a posterior that is close to a standard normal, each in its own thread.

A gradient is slow to compile, so one program serves the chains and the search for the mode. The
target is an argument of that program, so posteriors of one shape share it.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import lru_cache, partial
from typing import Any, Generic, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float
from numpyro.infer import hmc_util
from numpyro.infer.hmc_util import HMCAdaptState, IntegratorState, TreeInfo

from gmcjax.numerics.compiling import collector_paused, quick_jit
from gmcjax.numerics.draws import Key, new_key
from gmcjax.parallel import WorkerPool

STEPS_AT_ONCE, MOST_DOUBLINGS = 50, 10
Named = dict[str, np.ndarray]
Position = Float[np.ndarray, " dim"]
Record = dict[str, Any]
Step = tuple[Record, Record]  # With the sampler's statistics.
Target = TypeVar("Target")  # A pytree of data and priors.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Tuning:
    warmup: int = 500
    accept: float = 0.8
    adapt_mass: bool = True


class Chain(NamedTuple):
    taken: Array
    position: Array | Position
    excess: Array
    adaptation: HMCAdaptState
    key: Key


@jax.tree_util.register_static
@dataclass(frozen=True)
class Posterior(Generic[Target]):
    """Top-level functions of a target and a position: minus the log density, and what to keep.

    With no `record`, `potential` returns one too, which then costs no work of its own.

    If `potential` is only a cheap approximation, `excess` is the log density that it leaves out.
    NUTS is reversible for the potential, so Metropolis's test on the excess makes the chain exact.
    """

    potential: Callable[[Target, Array], Any]
    record: Callable[[Target, Array], Record] | None = None
    excess: Callable[[Target, Array], Array] | None = None
    tuning: Tuning = Tuning()

    def evaluate(self, target: Target, position: Position) -> tuple[float, Position]:
        """Return the potential and its gradient; infinity wherever either is not finite."""
        chain = _any_chain(self.tuning, len(position))._replace(position=position)
        with collector_paused():
            value, gradient = map(np.asarray, _advance(self, target, chain, 0)[2])
        sound = np.isfinite(value) and np.isfinite(gradient).all()
        return float(value) if sound else np.inf, gradient


def sample(
    posterior: Posterior[Target],
    target: Target,
    starts: Float[np.ndarray, "chain dim"],
    draws: int,
    seed: int,
    workers: WorkerPool,
) -> tuple[Record, Named]:
    """Return the records and the sampler's statistics, with axes (chain, draw, ...).

    A start with no density moves toward the origin until it has some.
    """
    warmup, target = posterior.tuning.warmup, jax.device_put(target)

    def begin(index: int, position: Position) -> Chain:
        while posterior.evaluate(target, position)[0] == np.inf and position.any():
            position = np.where(np.abs(position) > 1e-6, position / 2, 0.0)
        return _begin(posterior.tuning, position, new_key(seed, index))

    chains = [begin(index, position) for index, position in enumerate(starts)]
    like = _advance(posterior, target, chains[0], 0)[1]
    kept = jax.tree.map(lambda x: np.empty((len(chains), draws, *x.shape[1:]), x.dtype), like)

    def run(index: int) -> None:
        chain = chains[index]
        for done in (*range(-warmup, 0, STEPS_AT_ONCE), *range(0, draws, STEPS_AT_ONCE)):
            steps = min(STEPS_AT_ONCE, -done if done < 0 else draws - done)
            chain, found, _ = jax.block_until_ready(_advance(posterior, target, chain, steps))
            if done >= 0:
                for whole, part in zip(*map(jax.tree.leaves, (kept, found)), strict=True):
                    whole[index, done : done + steps] = np.asarray(part)[1 : steps + 1]
            workers.tick(steps)

    workers.plan(len(chains) * (warmup + draws))
    workers.map(run, range(len(chains)))
    return kept


def _adapter(tuning: Tuning) -> tuple[Callable[..., HMCAdaptState], ...]:
    return hmc_util.warmup_adapter(
        tuning.warmup, adapt_mass_matrix=tuning.adapt_mass, target_accept_prob=tuning.accept
    )


@quick_jit
def _begin(tuning: Tuning, position: Array, key: Key) -> Chain:
    adaptation = _adapter(tuning)[0]((position,), key, 0.5)._replace(rng_key=None)
    # A weakly typed leaf would make the second round compile again.
    state = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x)), (0, -np.inf, adaptation))
    taken, excess, adaptation = state  # With no excess yet, the first step passes its test.
    return Chain(taken, position, excess, adaptation, jax.random.split(key, 3)[0])


@lru_cache(1)
def _any_chain(tuning: Tuning, size: int) -> Chain:
    return _begin(tuning, np.zeros(size), new_key(0))


@quick_jit
def _advance(
    posterior: Posterior[Target], target: Target, chain: Chain, steps: Array
) -> tuple[Chain, Step, tuple[Array, Array]]:
    """Take up to `STEPS_AT_ONCE` steps, and return them with the last potential and gradient.

    An extra step comes first, and evaluates the start: one leapfrog of no length, which NUTS
    prefers to the infinite potential that stands in until then.
    """

    @jax.jit  # So that it is traced once.
    def force(position: Array) -> tuple[Array, tuple[Array, Record]]:
        by_product = posterior.record is None
        found, gradient = jax.value_and_grad(posterior.potential, 1, by_product)(target, position)
        value, record = found if by_product else (found, {})
        return value, (gradient, record)  # NumPyro's tree carries these along unopened.

    def draw(chain: Chain, point: IntegratorState, real: Array) -> tuple[Chain, Any, Step]:
        key, *keys = jax.random.split(chain.key, 3)
        tree = _trajectory(force, point, chain.adaptation, keys, real)
        rate = tree.sum_accept_probs / tree.num_proposals
        new = IntegratorState(tree.z_proposal, None, tree.z_proposal_pe, tree.z_proposal_grad)
        adapt = partial(_adapter(posterior.tuning)[1], chain.taken, rate, new)
        warming = real & (chain.taken < posterior.tuning.warmup)
        adaptation = lax.cond(warming, adapt, lambda same: same, chain.adaptation)
        excess, stats = chain.excess, {}
        if posterior.excess:
            key, own = jax.random.split(key)
            found = lax.cond(real, posterior.excess, lambda *_: excess, target, new.z)
            stats["passed"] = ~real | (excess - found <= jax.random.exponential(own))
            new, excess = lax.cond(stats["passed"], lambda: (new, found), lambda: (point, excess))
        stats |= {
            "diverging": tree.diverging,
            "energy": tree.z_proposal_energy,
            "lp": (excess if posterior.excess else 0) - new.potential_energy,
            "acceptance_rate": rate,
            "n_steps": tree.num_proposals,
            "step_size": adaptation.step_size,
        }
        record = posterior.record(target, new.z) if posterior.record else new.z_grad[1]
        after = Chain(
            chain.taken + real, new.z, excess, adaptation, lax.select(real, key, chain.key)
        )
        return after, new, (record, stats)

    def blank(like: Any, *leading: int) -> Any:  # noqa: ANN401 (a pytree)
        return jax.tree.map(lambda x: jnp.zeros((*leading, *x.shape), x.dtype), like)

    def keep(index: Array, so_far: tuple[Chain, Any, Step]) -> tuple[Chain, Any, Step]:
        chain, point, found = step(so_far[0], so_far[1], index > 0)
        put = partial(lax.dynamic_update_index_in_dim, index=index, axis=0)
        return chain, point, jax.tree.map(put, so_far[2], found)

    value, slope = blank(force.eval_shape(chain.position))
    point, step = IntegratorState(chain.position, None, value + np.inf, slope), jax.jit(draw)
    empty = blank(step.eval_shape(chain, point, steps > 0)[2], STEPS_AT_ONCE + 1)
    chain, point, kept = lax.fori_loop(0, steps + 1, keep, (chain, point, empty))
    return chain, kept, (point.potential_energy, point.z_grad[0])


def _trajectory(
    force: Callable[[Array], tuple[Array, tuple[Array, Record]]],
    point: IntegratorState,
    adaptation: HMCAdaptState,
    keys: list[Key],
    real: Array,
) -> TreeInfo:
    def leapfrog(size: Array, inverse_mass: Array, state: IntegratorState) -> IntegratorState:
        position, momentum, _, (gradient, _) = state
        momentum -= size / 2 * gradient
        position += size * (inverse_mass * momentum)
        value, slope = force(position)
        return IntegratorState(position, momentum - size / 2 * slope[0], value, slope)

    momentum = adaptation.mass_matrix_sqrt * jax.random.normal(keys[0], point.z.shape)
    return hmc_util.build_tree(
        leapfrog,
        hmc_util.euclidean_kinetic_energy,
        point._replace(r=momentum),
        adaptation.inverse_mass_matrix,
        jnp.where(real, adaptation.step_size, 0),
        keys[1],
        max_tree_depth=(jnp.where(real, MOST_DOUBLINGS, 1), MOST_DOUBLINGS),
    )
