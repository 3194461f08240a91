"""What the posterior draws say about rows outside the fit, as the sampler's numbers."""

import zlib
from dataclasses import dataclass
from functools import cached_property

import jax
import numpy as np
from jaxtyping import Int

from gmcjax.gmc.conditional import ROWS, draw_given
from gmcjax.gmc.encoding import Encoding, Matrix
from gmcjax.gmc.implied import LatentMixture
from gmcjax.gmc.picking import spread
from gmcjax.gmc.state import Parameters
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import Crew

CHUNK = 2**14  # Rows in one job, whose arrays should fit the cache.


@dataclass(frozen=True)
class Posterior:
    encoding: Encoding
    parameters: Parameters  # NumPy arrays, with leading axes (chain, draw).

    @property
    def shape(self) -> tuple[int, int]:
        chains, draws = self.parameters.sticks.alpha.shape
        return chains, draws

    def draw(self, position: int) -> Parameters:
        """Return one draw. Positions count through one chain after another."""
        return jax.tree.map(lambda x: x[divmod(position, self.shape[1])], self.parameters)

    @cached_property
    def law(self) -> LatentMixture:
        """The law at every position."""
        return LatentMixture.of(jax.tree.map(np.concatenate, self.parameters))

    def simulate(self, n: int, draws: int, seed: int, adjust: bool, crew: Crew) -> Matrix:
        """Return `n` rows, in random order, from `draws` posterior draws."""
        numbers = np.empty((n, len(self.encoding.columns)), order="F")

        def fill(job: tuple[int, tuple[int, Int[np.ndarray, " row"]]]) -> None:
            index, (draw, rows) = job
            law = self.law.at([draw])
            z = law.sample(np.random.default_rng([seed, index + 1]), len(rows))
            numbers[rows] = self.encoding.decode_rows(z, law, adjust)
            crew.tick(len(rows))

        crew.plan(n)
        crew.map(fill, enumerate(self._share_out(n, draws, seed)))
        return numbers

    def simulate_given(
        self, low: Matrix, high: Matrix, draws: int, seed: int, adjust: bool, crew: Crew
    ) -> Matrix:
        """Return one row for each row of intervals, from `draws` posterior draws in all."""
        jobs = self._share_out(len(low), min(draws, -(-len(low) // 8)), seed)
        numbers = np.empty_like(low)
        for (_, rows), drawn in zip(
            jobs, self._given(low, high, jobs, seed, adjust, crew), strict=True
        ):
            numbers[rows] = drawn
        return numbers

    def impute(self, low: Matrix, high: Matrix, m: int, seed: int, crew: Crew) -> list[Matrix]:
        """Return `m` completions of the rows, each from one posterior draw."""
        if not len(low):
            return [low] * m
        chunks = _chunks(np.arange(len(low)))
        jobs = [(draw, rows) for draw in spread(m, self.shape, seed) for rows in chunks]
        drawn = self._given(low, high, jobs, seed, True, crew)
        return [np.concatenate(drawn[i * len(chunks) : (i + 1) * len(chunks)]) for i in range(m)]

    def _given(
        self,
        low: Matrix,
        high: Matrix,
        jobs: list[tuple[int, Int[np.ndarray, " row"]]],
        seed: int,
        adjust: bool,
        crew: Crew,
    ) -> list[Matrix]:
        # Batches of rows that are filled one after another under one seed must not share noise.
        stream = zlib.crc32(np.ascontiguousarray(low).data)

        def run(index: int) -> Matrix:
            draw, rows = jobs[index]
            law, parameters = self.law.at([draw]), self.draw(draw)
            keys = [new_key(seed, stream, index, b) for b in range(-(-len(rows) // ROWS))]
            z = draw_given(
                keys, self.encoding.cells(low[rows], high[rows], law, adjust), parameters, crew
            )
            return self.encoding.decode_rows(z, law, adjust)

        crew.plan(sum(len(rows) for _, rows in jobs))
        return crew.map(run, range(len(jobs)))

    def _share_out(
        self, n: int, draws: int, seed: int
    ) -> list[tuple[int, Int[np.ndarray, " row"]]]:
        picked = spread(min(draws, n), self.shape, seed)
        parts = np.array_split(np.random.default_rng([seed, 0]).permutation(n), len(picked))
        return [
            (d, rows)
            for d, part in zip(picked, parts, strict=True)
            for rows in _chunks(np.sort(part))
        ]


def _chunks(rows: Int[np.ndarray, " row"]) -> list[Int[np.ndarray, " row"]]:
    return np.split(rows, range(CHUNK, len(rows), CHUNK))
