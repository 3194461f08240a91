"""Where a table's rows lie: in blocks that fit the cache, dealt out to one device or several."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding
from jaxtyping import Int, PyTree, Shaped

from gmcjax.gmc.model.state import FAR, Cells, Rows, State
from gmcjax.gmc.run.costs import is_sampled

AXIS = "rows"
LONGEST = 1024  # Rows in a block on a CPU.
BLOCK_CELLS = 2**19  # Its rows, times its work per row, which should fit the cache.
ON_GPU = 64  # Times as long.


def to_blocks(
    array: Shaped[np.ndarray, "*axes row"], shape: tuple[int, int], padding: float = 0
) -> Shaped[np.ndarray, "block *axes row"]:
    *axes, rows = array.shape
    padded = np.full((*axes, shape[0] * shape[1]), padding, array.dtype)
    padded[..., :rows] = array
    return np.moveaxis(padded.reshape(*axes, *shape), -2, 0)


def from_blocks(
    array: Shaped[np.ndarray, "block *axes row"], rows: int
) -> Shaped[np.ndarray, "*axes row"]:
    count, *axes, length = array.shape
    return np.moveaxis(array, 0, -2).reshape(*axes, count * length)[..., :rows]


def cells_in_blocks(
    cells: Cells, shape: tuple[int, int], order: np.ndarray | slice = slice(None)
) -> Cells:
    def blocked(array: np.ndarray, padding: float = 0) -> np.ndarray:
        return to_blocks(array[..., order], shape, padding)

    return Cells(
        blocked(cells.low, -FAR),
        blocked(cells.high, FAR),
        blocked(cells.outcome),
        blocked(cells.group, -1),
        np.broadcast_to(cells.owns, (shape[0], *cells.owns.shape)),
        blocked(cells.present),
    )


@dataclass(frozen=True)
class Layout:
    order: Int[np.ndarray, " row"]  # The table's rows, as they lie in the blocks.
    shape: tuple[int, int]  # The count and length of the blocks.
    devices: tuple[Any, ...]

    @classmethod
    def of(cls, cells: Cells, components: int, devices: Sequence[Any]) -> "Layout":
        """Tables of nearby lengths get the same shape, and so share compiled code."""
        d, rows = cells.low.shape
        longest = min(LONGEST, max(BLOCK_CELLS // (components * d), 64))
        longest *= 1 if devices[0].platform == "cpu" else ON_GPU
        grain = max(128, 1 << max(rows.bit_length() - 4, 0))
        padded = -(-rows // grain) * grain
        count = -(-padded // (longest * len(devices))) * len(devices)
        order = np.random.default_rng(0).permutation(rows) if is_sampled(rows) else np.arange(rows)
        # On each device the costliest unknown groups come first, so later blocks skip their steps.
        order = order[np.argsort((cells.group.max(1) @ (cells.group >= 0))[order], kind="stable")]
        order = np.concatenate([order[p :: len(devices)] for p in range(len(devices))])
        return cls(order, (count, -(-padded // (16 * count)) * 16), tuple(devices))

    def __reduce__(self) -> tuple[Any, ...]:
        """scikit-learn copies fits between processes, and devices cannot travel."""
        return _on_first_device, (self.order, self.shape)

    @cached_property
    def mesh(self) -> Mesh | None:
        return Mesh(np.array(self.devices), (AXIS,)) if len(self.devices) > 1 else None

    @property
    def local_device(self) -> Any:  # noqa: ANN401
        return next((x for x in self.devices if x.process_index == jax.process_index()), None)

    @property
    def on_cpu(self) -> bool:
        return self.devices[0].platform == "cpu"

    @property
    def spans_processes(self) -> bool:
        return len({device.process_index for device in self.devices}) > 1

    def locate(self, rows: Int[np.ndarray, " cell"]) -> tuple[np.ndarray, np.ndarray]:
        """Return the block of each of the table's `rows`, and its place there."""
        return np.divmod(self._position[rows], self.shape[1])

    def blocked(self, rows: Rows) -> Rows:
        return jax.tree.map(lambda array: to_blocks(array[..., self.order], self.shape), rows)

    def unblocked(self, array: Shaped[np.ndarray, "block *axes row"]) -> np.ndarray:
        return from_blocks(array, len(self.order))[..., self._position]

    def place_cells(self, cells: Cells) -> Cells:
        return self.place(cells_in_blocks(cells, self.shape, self.order), jax.P(AXIS))

    def place_states(self, states: Sequence[State]) -> State:
        """Return one state, with an axis of chains, from states that are not in blocks."""

        def stacked(*each: np.ndarray) -> np.ndarray:
            whole = np.zeros(
                (len(each), self.shape[0], *each[0].shape[:-1], self.shape[1]), each[0].dtype
            )
            for own, array in zip(whole, each, strict=True):
                for entry in np.ndindex(array.shape[:-1]):  # So that no long array is copied whole.
                    if array[entry].any():
                        own[:, *entry] = to_blocks(array[entry][self.order], self.shape)
            return whole

        parameters = jax.tree.map(lambda *each: np.stack(each), *(x.parameters for x in states))
        rows = jax.tree.map(stacked, *(x.rows for x in states))
        if self.mesh is None:
            return self.set_aside(State(parameters, rows))
        return State(self.place(parameters, jax.P()), self.place(rows, jax.P(None, AXIS)))

    def set_aside(self, state: State) -> State:
        """Return a state to keep between runs. Without a mesh it lies on the host.

        There its offset is a dict by entry, without those that are 0 in every row, as most are.
        """
        if self.mesh is not None:
            return state
        parameters, rows = jax.tree.map(np.asarray, state)
        if rows.offset is not None:
            entries = enumerate(np.moveaxis(rows.offset, 2, 0))
            rows = rows._replace(offset={j: x.copy() for j, x in entries if x.any()})
        return State(parameters, rows)

    def resumed(self, state: State) -> State:
        """Return a kept state as the sampler takes it. XLA never overwrites a host array."""
        if self.mesh is not None:
            return state
        # The copy of a fit that ran on a mesh still holds JAX's arrays, which would be used up.
        parameters, rows = jax.tree.map(np.asarray, state)
        return self.place(State(parameters, _whole(rows)), jax.P())

    def place(self, tree: PyTree, spec: jax.P) -> PyTree:
        """Put arrays on the devices. Each of this process's devices gets only its own part."""
        if self.mesh is None:
            return jax.device_put(tree, self.devices[0])
        sharding = NamedSharding(self.mesh, spec)
        return jax.tree.map(
            lambda x: jax.make_array_from_callback(x.shape, sharding, np.asarray(x).__getitem__),
            tree,
        )

    def fetch(self, array: jax.Array, block: np.ndarray, *inside: np.ndarray | slice) -> np.ndarray:
        """Return `array[:, block, *inside]`, with 0 for the blocks of other processes."""

        def cells(data: jax.Array | np.ndarray, block: np.ndarray) -> np.ndarray:
            # A CPU's memory is the host's. Elsewhere only the chosen cells should travel.
            data = np.asarray(data) if self.on_cpu else data
            return np.asarray(data[:, block, *inside])

        if self.mesh is None:
            return cells(array, block)
        parts = []
        for shard in array.addressable_shards:
            start, stop, _ = shard.index[1].indices(self.shape[0])
            own = (start <= block) & (block < stop)
            parts.append(np.where(own, cells(shard.data, np.where(own, block - start, 0)), 0))
        return np.sum(parts, 0, parts[0].dtype)

    def everyones(self, tree: PyTree) -> PyTree:
        """Return each process's arrays, along a new first axis."""
        if not self.spans_processes:
            return jax.tree.map(lambda x: np.asarray(x)[None], tree)
        from jax.experimental.multihost_utils import process_allgather

        return process_allgather(tree)

    def fetch_rows(self, rows: Rows) -> Rows:
        """Return the whole of a placed state's rows, with an axis of chains and not in blocks."""
        if self.mesh is None:
            rows = _whole(rows)
        elif self.spans_processes:
            from jax.experimental.multihost_utils import process_allgather

            rows = process_allgather(rows, tiled=True)
        return jax.tree.map(lambda x: self.unblocked(np.asarray(x).swapaxes(0, 1)), rows)

    @cached_property
    def _position(self) -> Int[np.ndarray, " row"]:
        return np.argsort(self.order).astype(np.int32)


def _whole(rows: Rows) -> Rows:
    if not isinstance(rows.offset, dict):
        return rows
    offset = np.zeros(rows.u.shape, rows.u.dtype)
    for j, entry in rows.offset.items():
        offset[:, :, j] = entry
    return rows._replace(offset=offset)


def _on_first_device(order: Int[np.ndarray, " row"], shape: tuple[int, int]) -> Layout:
    return Layout(order, shape, (jax.local_devices()[0],))
