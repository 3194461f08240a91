"""Work over the blocks of rows. This is the only place where devices exchange anything."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int, PyTree

from gmcjax.gmc.model.latent_mixture import GOLDEN
from gmcjax.gmc.model.state import Cells, Rows, Scalar
from gmcjax.numerics.compiling import barrier


class Blocks(NamedTuple):
    """The blocks on this device, and the mesh axis along which other devices hold the rest."""

    cells: Cells
    axis: str | None = None
    share: Scalar | None = None  # Of the blocks that `sum` and `update` visit, if not all.

    def map(self, step: Callable[..., Any], *blocked: PyTree) -> PyTree:
        """Return `step(cells, *arrays)` of every block."""
        return lax.map(lambda block: step(*block), (self.cells, *blocked))

    def sum(self, step: Callable[..., Any], *blocked: PyTree) -> PyTree:
        """Return the sum of `step(cells, *arrays)` over the table."""
        every, step = (self.cells, *blocked), jax.jit(step)  # So that it is traced only once.
        shapes = step.eval_shape(*_block(every, 0))

        def add(b: Array, sums: PyTree) -> PyTree:
            return jax.tree.map(jnp.add, sums, step(*_block(every, b)))

        sums = self._visit(add, jax.tree.map(lambda x: jnp.zeros(x.shape, x.dtype), shapes))
        return sums if self.axis is None else lax.psum(sums, self.axis)

    def update(self, step: Callable[..., Rows], rows: Rows, *blocked: PyTree) -> Rows:
        """Replace each block of rows by `step(cells, rows, *arrays)`, in place."""

        def replace(b: Array, now: Rows) -> Rows:
            put = partial(
                lax.dynamic_update_index_in_dim, index=b, axis=0, allow_negative_indices=False
            )
            # If a write could come before a read, XLA would copy the whole table for each block.
            return jax.tree.map(put, now, barrier(step(*_block((self.cells, now, *blocked), b))))

        return self._visit(replace, rows)

    @property
    def numbers(self) -> Int[Array, " block"]:
        """Each block's place in the whole table, which picks its random numbers."""
        count = len(self.cells.present)
        return jnp.arange(count) + (0 if self.axis is None else count * lax.axis_index(self.axis))

    def _visit(self, step: Callable[[Array, PyTree], PyTree], start: PyTree) -> PyTree:
        """Any share of the blocks is spread evenly, since the first hold the unknown groups."""
        count = len(self.cells.present)
        if self.share is None:
            return lax.fori_loop(0, count, step, start)
        order = jnp.asarray(np.argsort(np.arange(count) * GOLDEN % 1), int)
        stop = jnp.ceil(self.share * count).astype(int).clip(max=count)
        return lax.fori_loop(0, stop, lambda place, now: step(order[place], now), start)


def _block(blocked: PyTree, b: Int[Array, ""] | int) -> PyTree:
    return jax.tree.map(
        lambda x: lax.dynamic_index_in_dim(x, b, 0, False, allow_negative_indices=False), blocked
    )
