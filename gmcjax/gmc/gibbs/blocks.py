"""Work over the blocks of rows. This is the only place where devices exchange anything."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Int, PyTree

from gmcjax.gmc.model.state import Cells


class Blocks(NamedTuple):
    """The blocks on this device, and the mesh axis along which other devices hold the rest."""

    cells: Cells
    axis: str | None = None

    def map(self, step: Callable[..., Any], *blocked: PyTree) -> PyTree:
        """Return `step(cells, *arrays)` of every block."""
        return lax.map(lambda block: step(*block), (self.cells, *blocked))

    def sum(self, step: Callable[..., Any], *blocked: PyTree) -> PyTree:
        """Return the sum of `step(cells, *arrays)` over the whole table."""
        every, step = (self.cells, *blocked), jax.jit(step)  # So that it is traced only once.
        shapes = step.eval_shape(*jax.tree.map(lambda x: x[0], every))

        def add(sums: PyTree, block: PyTree) -> tuple[PyTree, None]:
            return jax.tree.map(jnp.add, sums, step(*block)), None

        sums = lax.scan(add, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes), every)[0]
        return sums if self.axis is None else lax.psum(sums, self.axis)

    @property
    def numbers(self) -> Int[Array, " block"]:
        """Each block's place in the whole table, which picks its random numbers."""
        count = len(self.cells.present)
        return jnp.arange(count) + (0 if self.axis is None else count * lax.axis_index(self.axis))
