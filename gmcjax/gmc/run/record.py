"""What is kept of a chain's states: parameters, cluster sizes, fills and their summaries."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int

from gmcjax.errors import GmcjaxError
from gmcjax.gmc.model.encoding import Encoding
from gmcjax.gmc.model.latent_mixture import LatentMixture
from gmcjax.gmc.model.state import Parameters, State
from gmcjax.gmc.run.layout import Layout
from gmcjax.gmc.run.relations import Relations

MOST_SUMMARISED = 5000  # Of a column's fills, so that most draws cost the same on any table.


def summarised(cells: np.ndarray) -> np.ndarray:
    return cells[..., :: -(-cells.shape[-1] // MOST_SUMMARISED)]


class Record(NamedTuple):
    """The draws of a stage. Dicts are keyed by column."""

    parameters: Parameters  # Each array gains the axes (chain, draw).
    occupancy: Int[np.ndarray, "chain draw comp"]
    labels: Int[np.ndarray, "chain draw row"]  # With no rows unless they were asked for.
    summaries: dict[int, Float[np.ndarray, "chain draw summary"]]  # See `Encoding.summarise`.
    relations: dict[int, Float[np.ndarray, "chain draw own partner"]]
    fills: dict[int, Float[np.ndarray, "chain kept cell"]]

    def followed_by(self, later: "Record", draws: int) -> "Record":
        """Return the last `draws` of both records, and the same share of their fills."""
        share = draws / (self.occupancy.shape[1] + later.occupancy.shape[1])

        def last(*pair: np.ndarray) -> np.ndarray:
            both = np.concatenate(pair, 1)
            return both[:, -max(1, round(share * both.shape[1])) :].copy()

        return jax.tree.map(last, self, later)


class Snapshot(NamedTuple):
    """What one state of a team of chains shows of this process's rows."""

    labels: Int[np.ndarray, "chain row"]
    u: Float[np.ndarray, "chain item"]  # With the terms, in the order of `Places`.
    group: Int[np.ndarray, "chain grouping cell"]


Occupancy = Int[np.ndarray, "chain comp"]
Taken = tuple[Parameters, Occupancy, Snapshot]


class Places(NamedTuple):
    """Where cells lie, column after column, so that one gather fetches them all."""

    cells: Int[np.ndarray, "2 cell"]  # The block, and the place in it.
    items: Int[np.ndarray, "3 item"]  # The block, entry and place: a cell can have several entries.
    shapes: list[tuple[int, int]]  # Each column's numbers of entries and of cells.


@dataclass(frozen=True)
class Recorder:
    encoding: Encoding
    layout: Layout
    wanted: dict[int, Int[np.ndarray, " cell"]]  # The rows to fill, by column.
    relations: dict[int, Relations]  # In the rows that are `summarised`.
    keep_labels: bool

    @property
    def is_brief(self) -> bool:
        """Whether summaries take all the fills."""
        return all(len(rows) <= MOST_SUMMARISED for rows in self.wanted.values())

    def snapshot(self, state: State, occupancy: Occupancy, whole: bool) -> Taken:
        """Bring to the host the cells to fill, or only those that are summarised."""
        rows, fetch = state.rows, self.layout.fetch
        parameters = jax.tree.map(np.array, state.parameters)
        groupings, places = np.arange(rows.group.shape[2]), self._places[whole]
        block, place = places.cells
        seen = Snapshot(
            fetch(rows.label, *self._labelled),
            np.sum([fetch(x, *places.items) for x in (rows.u, rows.offset) if x is not None], 0),
            fetch(rows.group, block, groupings[:, None], place),
        )
        return parameters, occupancy, seen

    def record(self, snapshots: Sequence[Taken], keep: np.ndarray) -> Record:
        """Decode snapshots that are all whole, or of which none is to be kept."""
        parameters, occupancy, parts = jax.tree.map(lambda *x: np.stack(x, 1), *snapshots)
        total = np.array([x.sum(dtype=float) for x in jax.tree.leaves(parameters)], np.float32)
        if not np.isfinite(total).all():
            raise GmcjaxError(
                "The sampler left the range of its arithmetic. If you set hyperparameters, "
                "move them towards the defaults; otherwise please report this table as a bug."
            )
        totals, parts = self.layout.everyones((total, parts))
        if (totals != total).any():
            raise GmcjaxError(
                "The processes' copies of the parameters have drifted apart. Run them on machines "
                "with the same hardware and the same versions of JAX and NumPy."
            )
        seen = jax.tree.map(lambda x: x.sum(0, x.dtype), parts)
        shape, summaries, relations, fills = occupancy.shape[:2], {}, {}, {}
        law = LatentMixture.of(jax.tree.map(np.concatenate, parameters))
        sizes = np.array(self._places[any(keep)].shapes, int).reshape(-1, 2)
        entries = np.split(np.concatenate(seen.u), sizes.prod(1).cumsum(), -1)
        groups = np.split(np.concatenate(seen.group), sizes[:, 1].cumsum(), -1)
        for i, (j, rows) in enumerate(self.wanted.items()):
            own = entries[i].reshape(len(groups[i]), *sizes[i])
            numbers = self.encoding.decode(j, own, groups[i], law)
            some = summarised(numbers) if numbers.shape[1] == len(rows) else numbers
            summaries[j] = self.encoding.summarise(j, some).reshape(*shape, -1)
            if j in self.relations:
                found = self.relations[j].correlations(some)
                relations[j] = found.reshape(*shape, *found.shape[1:])
            kept: np.ndarray = numbers.reshape(*shape, -1)[:, keep].astype(
                self.encoding.fill_type(j), copy=False
            )
            fills[j] = kept.reshape(*kept.shape[:2], len(rows))
        labels = seen.labels.astype(np.uint8)
        return Record(parameters, occupancy, labels, summaries, relations, fills)

    @cached_property
    def _places(self) -> dict[bool, Places]:
        """Those of all the cells to fill (True), and of those that are summarised."""
        every = self._locate(True)
        return {True: every, False: every if self.is_brief else self._locate(False)}

    def _locate(self, whole: bool) -> Places:
        cells, items, shapes = [np.zeros((2, 0), np.int32)], [np.zeros((3, 0), np.int32)], []
        for j, rows in self.wanted.items():
            block, place = self.layout.locate(rows if whole else summarised(rows))
            own = np.flatnonzero(self.encoding.owner == j).astype(np.int32)
            cells.append(np.stack([block, place]))
            items.append(np.reshape(np.broadcast_arrays(block, own[:, None], place), (3, -1)))
            shapes.append((len(own), len(block)))
        return Places(np.hstack(cells), np.hstack(items), shapes)

    @cached_property
    def _labelled(self) -> tuple[np.ndarray, np.ndarray]:
        """Where the rows lie whose labels are kept: all, or none."""
        return self.layout.locate(np.arange(len(self.layout.order) * self.keep_labels))
