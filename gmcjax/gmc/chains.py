"""The driver: it owns the compiled loop, the chains and their thinning."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from gmcjax.errors import GmcjaxError
from gmcjax.gmc.encoding import BLOCK, Encoding, block_shape, cells_in_blocks, from_blocks
from gmcjax.gmc.options import Options
from gmcjax.gmc.start import start_state
from gmcjax.gmc.state import Cells, Parameters, Prior, State
from gmcjax.gmc.sweep import sweep
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import Key, new_key
from gmcjax.parallel import Crew

CALL_COST = 0.2  # Nominal seconds per compiled call: short calls serve the bar and Ctrl-C.
BATCH_CELLS = 2**20  # Filled cells that are decoded at once.
KEPT_CELLS = 2**24  # Filled cells that a fit keeps, unless that is under 5 tables a chain.


@quick_jit
def advance(key: Key, state: State, cells: Cells, prior: Prior, start: int, stop: int) -> State:
    """Run the sweeps numbered `start` to `stop`. How a run is cut into calls changes nothing."""
    return lax.fori_loop(
        start, stop, lambda i, now: sweep(jax.random.fold_in(key, i), now, cells, prior), state
    )


class Stage(NamedTuple):
    """A stretch of every chain: sweeps that are discarded, then draws spread over more sweeps."""

    warmup: int
    sweeps: int
    draws: int


class Record(NamedTuple):
    """The draws of a stage. Dicts are keyed by column."""

    parameters: Parameters  # Each array gains the axes (chain, draw).
    occupancy: Int[np.ndarray, "chain draw comp"]
    labels: Int[np.ndarray, "chain draw row"]  # With no rows unless they were asked for.
    summaries: dict[int, Float[np.ndarray, "chain draw summary"]]  # See `Encoding.summarise`.
    fills: dict[int, Float[np.ndarray, "chain kept cell"]]


@dataclass
class Chains:
    """Several chains on one table, which can always be run further."""

    encoding: Encoding
    cells: Cells
    wanted: dict[int, Int[np.ndarray, " cell"]]  # The rows to fill, by column.
    options: Options
    seed: int
    states: list[State] | None = None
    done: int = 0

    @property
    def shape(self) -> tuple[int, int]:
        on_cpu = jax.default_backend() == "cpu"
        return block_shape(len(self.cells.present), BLOCK if on_cpu else 64 * BLOCK)

    @property
    def cost(self) -> float:
        """Nominal seconds per sweep. It follows from sizes alone, so that runs repeat exactly."""
        d, comps = len(self.encoding.owner), self.options.components
        k, rows = self.options.factor_count(d), len(self.cells.present)
        per_row = 300 + 50 * d + comps * (d * d + k * k) / 16
        return 1e-9 * (4e5 + rows * per_row + (comps * d**3 + d * k**3) / 4)

    def run(self, stage: Stage, crew: Crew) -> Record:
        """Run every chain through `stage`."""
        count = self.options.chains
        crew.plan(count * (stage.warmup + stage.sweeps))
        with jax.enable_x64(False):
            data = jax.device_put((cells_in_blocks(self.cells, self.shape), self.options.hyperparameters()))
            states = self.states or crew.map(self._start, range(count))
            advance(new_key(self.seed, 0), states[0], *data, 0, 0)  # One compile for all threads.
            runs = crew.map(lambda c: self._run_one(c, states[c], data, stage, crew), range(count))
        self.states = [state for state, _ in runs]
        self.done += stage.warmup + stage.sweeps
        return _join(np.stack, [record for _, record in runs])

    def _start(self, chain: int) -> State:
        rng = np.random.default_rng([self.seed, chain])
        return jax.device_put(start_state(rng, self.cells, self.shape, self.options))

    def _run_one(
        self, chain: int, state: State, data: tuple[Cells, Prior], stage: Stage, crew: Crew
    ) -> tuple[State, Record]:
        key, longest = new_key(self.seed, chain), max(1, int(CALL_COST / self.cost))

        def draws() -> Iterator[State]:
            nonlocal state
            now = self.done
            for i in range(1, stage.draws + 1):
                target = self.done + stage.warmup + stage.sweeps * i // stage.draws
                while now < target:
                    step = min(longest, target - now)
                    state = jax.block_until_ready(advance(key, state, *data, now, now + step))
                    now += step
                    crew.tick(step)
                yield jax.tree.map(np.asarray, state)

        cells = len(self.cells.present) * len(self.encoding.owner)
        filled = max(1, sum(map(len, self.wanted.values())))
        kept = np.clip(KEPT_CELLS // (filled * self.options.chains), 5, None)
        keep = np.isin(np.arange(stage.draws), np.linspace(stage.draws - 1, 0, kept.clip(max=stage.draws)).round())
        stream, size = draws(), max(1, BATCH_CELLS // cells)
        records = [
            self._record([next(stream) for _ in part], part)
            for part in np.split(keep, range(size, stage.draws, size))
        ]
        return state, _join(np.concatenate, records)

    def _record(self, states: list[State], keep: Bool[np.ndarray, " draw"]) -> Record:
        parameters = _join(np.stack, [state.parameters for state in states])
        if not all(np.isfinite(array).all() for array in jax.tree.leaves(parameters)):
            raise GmcjaxError(
                "The sampler left the range of its arithmetic. If you set hyperparameters, "
                "move them towards the defaults; otherwise please report this table as a bug."
            )
        n, comps = len(self.cells.present), self.options.components
        z = np.stack([from_blocks(state.rows.z, n) for state in states])
        labels = np.stack([from_blocks(state.rows.label, n) for state in states])
        summaries, fills = {}, {}
        for j, rows in self.wanted.items():
            numbers = self.encoding.decode(j, z[:, self.encoding.owner == j][..., rows], parameters.knots)
            summaries[j], fills[j] = self.encoding.summarise(j, numbers), numbers[keep]
        occupancy = np.stack([np.bincount(label, minlength=comps) for label in labels])
        labels = labels[:, : n * self.options.keep_labels].astype(np.uint8)
        return Record(parameters, occupancy, labels, summaries, fills)


def _join(how: Any, trees: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: how(arrays), *trees)
