"""The driver: it owns the compiled loop, the chains and their thinning."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import numpy as np
from jax import lax
from jaxtyping import Bool, Float, Int

from gmcjax.errors import GmcjaxError
from gmcjax.gmc.encoding import BLOCK, Encoding, block_shape, cells_in_blocks, from_blocks
from gmcjax.gmc.implied import LatentMixture
from gmcjax.gmc.options import Options
from gmcjax.gmc.start import start_state
from gmcjax.gmc.state import Cells, Parameters, Prior, State
from gmcjax.gmc.sweep import sweep
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import Key, new_key
from gmcjax.parallel import Crew

CALL_COST = 0.2  # Nominal seconds per compiled call: short calls serve the bar and Ctrl-C.
MANY_EXTRAPOLATED = 0.1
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

    def followed_by(self, later: "Record", draws: int) -> "Record":
        """Return the last `draws` of both records, and the same share of their fills."""
        both = _join(lambda pair: np.concatenate(pair, 1), [self, later])
        share = draws / both.occupancy.shape[1]
        return jax.tree.map(lambda x: x[:, -max(1, round(share * x.shape[1])) :].copy(), both)


@dataclass(frozen=True)
class Chains:
    """Several chains on one table, which can always be run further."""

    encoding: Encoding
    cells: Cells
    wanted: dict[int, Int[np.ndarray, " cell"]]  # The rows to fill, by column.
    options: Options
    seed: int
    states: list[State] | None = None
    record: Record | None = None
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
        return 1e-9 * (4e5 + 6e4 * d + rows * per_row + (comps * d**3 + d * k**3) / 4)

    def extrapolated(self) -> dict[int, float]:
        """Return the share of fills outside the observed range, for columns that have many."""
        assert self.record is not None
        summaries, margins = self.record.summaries, self.encoding.margins
        shares = {j: float(summaries[j][..., 2].mean()) for j in margins if j in summaries}
        return {j: share for j, share in shares.items() if share > MANY_EXTRAPOLATED}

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

    def run(self, stage: Stage, crew: Crew) -> "Chains":
        """Return the chains after `stage`, with its draws added to their record."""
        count = self.options.chains
        crew.plan(count * (stage.warmup + stage.sweeps))
        with jax.enable_x64(False):
            data = jax.device_put(
                (cells_in_blocks(self.cells, self.shape), self.options.hyperparameters())
            )
            states = jax.device_put(self.states) or crew.map(self._start, range(count))
            advance(new_key(self.seed, 0), states[0], *data, 0, 0)  # One compile for all threads.
            runs = crew.map(lambda c: self._run_one(c, states[c], data, stage, crew), range(count))
        record = _join(np.stack, [record for _, record in runs])
        if self.record is not None:
            record = self.record.followed_by(record, self.draws_after(stage))
        done = self.done + stage.warmup + stage.sweeps
        return replace(self, states=[state for state, _ in runs], record=record, done=done)

    def _start(self, chain: int) -> State:
        rng = np.random.default_rng([self.seed, chain])
        return jax.device_put(start_state(rng, self.cells, self.shape, self.options, chain))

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
        kept = max(5, KEPT_CELLS // (filled * self.options.chains))
        keep = np.arange(stage.draws)[::-1] % -(-self.draws_after(stage) // kept) == 0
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
        law, summaries, fills = LatentMixture.of(parameters), {}, {}
        for j, rows in self.wanted.items():
            numbers = self.encoding.decode(j, z[:, self.encoding.owner == j][..., rows], law)
            summaries[j], fills[j] = self.encoding.summarise(j, numbers), numbers[keep]
        occupancy = np.stack([np.bincount(label, minlength=comps) for label in labels])
        labels = labels[:, : n * self.options.keep_labels].astype(np.uint8)
        return Record(parameters, occupancy, labels, summaries, fills)


def _join(how: Any, trees: list[Any]) -> Any:
    return jax.tree.map(lambda *arrays: how(arrays), *trees)
