"""The compiled loop over sweeps."""

from collections.abc import Callable
from functools import cache

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.sharding import Mesh
from jaxtyping import Int, UInt32

from gmcjax.gmc.gibbs.blocks import Blocks
from gmcjax.gmc.gibbs.sweep import sweep
from gmcjax.gmc.model.state import Cells, Prior, Schedule, State
from gmcjax.gmc.run.layout import AXIS
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import GENERATOR
from gmcjax.numerics.programs import Program

Advanced = tuple[State, Int[Array, "*chain comp"]]  # With the number of rows in each component.


@cache
def advancer(mesh: Mesh | None) -> Callable[..., Advanced]:
    """Return the compiled loop for a team of chains, on one device or over a mesh.

    On one device it uses up the states, so that a long table's rows are not held twice.
    """

    def advance(
        words: UInt32[Array, "chain 2"],
        states: State,
        cells: Cells,
        prior: Prior,
        schedule: Schedule,
        span: Int[Array, " 2"],
    ) -> Advanced:
        """Run the sweeps from the first number in `span` up to the second.

        How a run is cut up changes nothing.
        """
        blocks = Blocks(cells, AXIS if mesh else None)
        comps = np.arange(states.parameters.sticks.log_weight.shape[1])[:, None]

        def count(cells: Cells, label: Int[Array, " row"]) -> Int[Array, " comp"]:
            return jnp.sum((label == comps) & cells.present, 1)

        def chain(words: UInt32[Array, " 2"], state: State) -> Advanced:
            # JAX 0.10 cannot compile Philox for a mesh.
            key = jax.random.wrap_key_data(words, impl="threefry2x32" if mesh else GENERATOR)

            def step(turn: Array, now: State) -> State:
                return sweep(key, turn, now, blocks, prior, schedule)

            last = lax.fori_loop(span[0], span[1], step, state)
            return last, blocks.sum(count, last.rows.label)

        if len(words) > 1:
            return jax.vmap(chain)(words, states)
        only = chain(*jax.tree.map(lambda x: x[0], (words, states)))
        return jax.tree.map(lambda x: x[None], only)

    if mesh is None:
        program = Program(lambda *arguments: jax.tree.leaves(advance(*arguments)), spent=[1])
        return lambda *given: jax.tree.unflatten(jax.tree.structure((given[1], 0)), program(*given))
    shared = jax.P()
    state = State(shared, jax.P(None, AXIS))  # type: ignore[arg-type]
    specs = shared, state, jax.P(AXIS), *[shared] * 3
    each = jax.shard_map(
        advance, mesh=mesh, in_specs=specs, out_specs=(state, shared), check_vma=False
    )
    return quick_jit(each, brief=True)
