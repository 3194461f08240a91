"""The driver: it owns the chains and their thinning."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import Array
from jaxtyping import Bool, Float, Int, UInt32

from gmcjax.gmc.model.encoding import Encoding
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.model.state import Cells, Prior, Schedule, State
from gmcjax.gmc.run.costs import Costs, early_sweeps
from gmcjax.gmc.run.layout import ON_GPU, Layout
from gmcjax.gmc.run.lookups import shifted_entries
from gmcjax.gmc.run.loop import advancer
from gmcjax.gmc.run.record import Record, Recorder, summarised
from gmcjax.gmc.run.relations import Relations, partners_of
from gmcjax.gmc.run.screening import Layer
from gmcjax.gmc.run.start import start_state
from gmcjax.numerics.draws import key_words
from gmcjax.parallel import WorkerPool

CALL_COST = 0.2  # Nominal seconds per compiled call: short calls serve the bar and Ctrl-C.
SHORTEST_CALL = 3  # Sweeps. Each call has to touch fresh memory for its work.
BATCH_CELLS = 2**20  # Filled cells that are decoded at once.
# A fit keeps KEPT_TABLES, or as many as hold from the least to the most of these filled cells.
KEPT_TABLES, KEPT_CELLS = 20, (2**23, 2**25)


class Stage(NamedTuple):
    """A stretch of every chain: sweeps that are discarded, then draws spread over more sweeps."""

    warmup: int
    sweeps: int
    draws: int


@dataclass(frozen=True)
class Chains:
    """Several chains on one table, which can always be run further."""

    encoding: Encoding
    cells: Cells
    wanted: dict[int, Int[np.ndarray, " cell"]]  # The rows to fill, by column.
    options: Options
    seed: int
    layout: Layout
    layer: Layer | None = None
    states: list[State] | None = None  # One for each team. See `Layout.set_aside`.
    record: Record | None = None
    done: int = 0
    frozen: bool = False  # Whether only the rows move.

    @cached_property
    def costs(self) -> Costs:
        return Costs.of(self.cells, self.options.components, self.options.factors)

    @property
    def prior(self) -> Prior:
        return self.options.hyperparameters(*self.cells.low.shape)

    @property
    def teams(self) -> list[list[int]]:
        """The chains that run in one call. A CPU is faster with a thread for each."""
        chains = list(range(self.options.chains))
        return [[c] for c in chains] if self.layout.on_cpu else [chains]

    @cached_property
    def partners(self) -> dict[int, Int[np.ndarray, "own partner"]]:
        """By column to fill: the entries against which its own entries' fills are traced."""
        if self.frozen or not self.wanted:
            return {}
        owner = self.encoding.owner
        every = partners_of(self.cells, owner)
        return {j: every[owner == j] for j in self.wanted if every[owner == j].size}

    def first_stage(self, sweeps: int) -> Stage:
        warmup = sweeps // 2 if self.options.warmup is None else self.options.warmup
        return Stage(warmup, sweeps - warmup, min(self.options.draws, sweeps - warmup))

    def next_stage(self, sweeps: int) -> Stage:
        """Plan more sweeps, so that the draws span about the second half of the longer run."""
        half = -(-(self.done + sweeps) // 2)
        kept = min(sweeps, half)
        return Stage(sweeps - kept, kept, -(-min(self.options.draws, half) * kept // half))

    def draws_after(self, stage: Stage) -> int:
        half = -(-(self.done + stage.warmup + stage.sweeps) // 2)
        return max(stage.draws, min(self.options.draws, half)) if self.done else stage.draws

    def run(self, stage: Stage, workers: WorkerPool, spend: bool = False) -> "Chains":
        """Return the chains after `stage`, with its draws added to their record.

        To `spend` these chains is to empty them of what is replaced, which spares a long table
        from holding its states and fills twice.
        """
        earlier = self.record if stage.draws < self.draws_after(stage) else None
        waiting = dict(enumerate(self.states or ()))
        if spend and self.states and self.record:
            self.states.clear()
            if earlier is None:
                self.record.fills.clear()
        layout, teams = self.layout, self.teams
        workers.plan(self.options.chains * (stage.warmup + stage.sweeps))
        relations = {
            j: Relations.of(self.encoding.columns[j], self.cells, own, summarised(self.wanted[j]))
            for j, own in self.partners.items()
        }
        recorder = Recorder(self.encoding, layout, self.wanted, relations, self.options.keep_labels)
        with jax.enable_x64(False), jax.default_device(layout.local_device):
            schedule = self.costs.schedule(early_sweeps(0 if self.done else stage.warmup))
            schedule = self.costs.frozen() if self.frozen else schedule
            if not layout.on_cpu:  # A GPU's blocks are too long for a few to be a fair sample.
                schedule = schedule._replace(sample=None)
            settings = layout.place((self.prior, schedule), jax.P())
            data = layout.place_cells(self.cells), *settings

            def begin(t: int) -> State:
                return layout.resumed(waiting.pop(t) if t in waiting else self._start(teams[t]))

            def run_team(t: int) -> tuple[State, Record]:
                return self._run_team(teams[t], begin(t), data, stage, recorder, workers)

            # Devices must all enter their exchanges in the same order.
            every = range(len(teams))
            runs = [run_team(t) for t in every] if layout.mesh else workers.map(run_team, every)
        states, record = [run[0] for run in runs], _join([run[1] for run in runs], 0)
        if earlier is not None:
            record = earlier.followed_by(record, self.draws_after(stage))
        done = self.done + stage.warmup + stage.sweeps
        return replace(self, states=states, record=record, done=done)

    def alone(self, chain: int, seed: int) -> "Chains":
        """Return one chain where it stands, to run on with other noise and to record no fills."""
        assert self.states is not None
        state = self.states[chain if self.layout.on_cpu else 0]
        if not self.layout.on_cpu:
            state = jax.tree.map(lambda x: x[chain : chain + 1], state)
        options = replace(self.options, chains=1, draws=1, keep_labels=False)
        return replace(self, wanted={}, options=options, seed=seed, states=[state], record=None)

    def fills_given(
        self, cells: Cells, wanted: dict[int, Int[np.ndarray, " cell"]], stage: Stage
    ) -> dict[int, Float[np.ndarray, "draw cell"]]:
        """Draw the `wanted` cells given other `cells`, under one chain's last parameters.

        It reuses the sampler's compiled loop. The seed differs from that of the chain's own sweeps.
        """
        still = replace(self, cells=cells, wanted=wanted, seed=self.seed + self.done, frozen=True)
        record = replace(still, record=None).run(stage, WorkerPool()).record
        assert record is not None
        return {j: fills[0] for j, fills in record.fills.items()}

    def start(self, seeds: list[int]) -> State:
        """Return one chain's first state, which is not yet in blocks."""
        rng = np.random.default_rng(seeds)
        return start_state(rng, self.cells, self.options, self.layer, self._shifted)

    @cached_property
    def _shifted(self) -> Bool[np.ndarray, "grouping latent"]:
        return shifted_entries(self.encoding, self.cells)

    def _start(self, team: list[int]) -> State:
        seeds = [[self.seed, chain] for chain in team]
        return self.layout.place_states(WorkerPool().map(self.start, seeds))

    def _words(self, team: list[int]) -> UInt32[Array, "chain 2"]:
        return self.layout.place(np.array([key_words(self.seed, chain) for chain in team]), jax.P())

    def _run_team(
        self,
        team: list[int],
        state: State,
        data: tuple[Cells | Prior | Schedule, ...],
        stage: Stage,
        recorder: Recorder,
        workers: WorkerPool,
    ) -> tuple[State, Record]:
        advance, words, now = advancer(self.layout.mesh), self._words(team), self.done
        speed = 1 if self.layout.on_cpu else ON_GPU
        longest = max(SHORTEST_CALL, int(speed * CALL_COST / self.costs.sweep))
        filled = max(1, sum(map(len, self.wanted.values())))
        tables = int(np.clip(KEPT_TABLES, *np.floor_divide(KEPT_CELLS, filled)))
        kept = max(1, -(-tables // self.options.chains))
        keep = np.arange(stage.draws)[::-1] % max(1, self.draws_after(stage) // kept) == 0
        size = max(1, BATCH_CELLS // filled) if recorder.is_brief else 1

        def batches() -> Iterator[tuple[list[Any], np.ndarray]]:
            nonlocal state, now
            for batch in np.split(np.arange(stage.draws), range(size, stage.draws, size)):
                snapshots = []
                for i in batch.tolist():
                    target = self.done + stage.warmup + stage.sweeps * (i + 1) // stage.draws
                    while now < target:
                        step = min(longest, target - now)
                        state, rows = advance(words, state, *data, np.array([now, now + step]))
                        occupancy = np.asarray(rows, int)  # It waits for the sweeps.
                        now += step
                        workers.tick(step * len(team))
                    snapshots.append(recorder.snapshot(state, occupancy, bool(keep[i])))
                yield snapshots, keep[batch]

        # Beside a GPU the cores are idle, so they decode draws while it goes on. Processes
        # exchange theirs as they decode, which must happen in order.
        in_turn = self.layout.on_cpu or self.layout.spans_processes
        decode: Any = map if in_turn else workers.map
        records = list(decode(lambda batch: recorder.record(*batch), batches()))
        return self.layout.set_aside(state), _join(records, 1)


def _join(records: list[Record], axis: int) -> Record:
    """Concatenate records, emptying them column by column so that no fills are held twice."""
    fills = {
        j: np.concatenate([record.fills.pop(j) for record in records], axis)
        for j in list(records[0].fills)
    }
    return jax.tree.map(lambda *arrays: np.concatenate(arrays, axis), *records)._replace(
        fills=fills
    )
