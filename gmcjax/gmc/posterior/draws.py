"""What the posterior draws say about rows outside the fit, as the sampler's numbers."""

import zlib
from collections.abc import Callable, Container, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import jax
import numpy as np
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.encoding import Encoding, Matrix
from gmcjax.gmc.model.latent_mixture import LatentMixture, bin_cuts, group_laws
from gmcjax.gmc.model.margins import Vector
from gmcjax.gmc.model.state import Parameters
from gmcjax.gmc.posterior.conditional import draw_given, with_new_groups
from gmcjax.gmc.posterior.new_groups import draw_together, new_members, rows_together
from gmcjax.gmc.posterior.panels import Panel
from gmcjax.gmc.posterior.thinning import Fills, spread
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import WorkerPool

CHUNK = 2**14  # Rows in one job, whose arrays should fit the cache.
SPAN_CELLS = 2**22  # Synthetic cells that are held at once.
CORRELATED_ROWS = 40_000
COUNTED_ROWS = 2**13, 2**18  # The fewest and most, for one draw of a CDF with groupings.
COUNTED_IN_ALL = 2**25

Job = tuple[int, Int[np.ndarray, " row"]]  # A draw's position, and rows.


@dataclass(frozen=True)
class Posterior:
    encoding: Encoding
    parameters: Parameters  # NumPy arrays, with leading axes (chain, draw).
    panel: Panel | None = None  # If synthetic rows come in entities.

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

    def cdf(self, j: int, values: Vector, rows: int) -> Float[np.ndarray, "draw value"]:
        """Return draws of P(column j <= value), for a fit to so many `rows`."""
        margins, law = self.encoding.margins, self.law
        i, count = list(margins).index(j), int(np.clip(10 * rows, *COUNTED_ROWS))
        if law.groupings or i in law.targets:
            law = law.at(spread(min(len(law.weight), COUNTED_IN_ALL // count), self.shape, 0))
        scores = margins[j].cuts(values, law.adjustment(i))
        return law.cdfs(np.array([i]), scores[:, None], count)[:, 0]

    def correlation(self, seed: int) -> Float[np.ndarray, "ordered ordered"]:
        """Return the mean of Spearman's correlations, which with groupings has no closed form."""
        margins = self.encoding.margins
        matrix, pairs = np.eye(len(margins)), np.array(np.triu_indices(len(margins), 1))
        if pairs.size and (self.encoding.groupings or len(self.law.targets)):
            from scipy.stats import rankdata

            numbers = self.sample(CORRELATED_ROWS, 100, seed)[:, list(margins)]
            steps = np.array([margin.scale.step for margin in margins.values()])
            numbers[:, steps > 0] = np.round(numbers[:, steps > 0] / steps[steps > 0])
            return np.corrcoef(rankdata(numbers, axis=0).T)
        if pairs.size:
            picked = spread(np.clip(10**6 // pairs.size, 4, 100), self.shape, seed)
            law, cuts = self.law.at(picked), bin_cuts(list(margins.values()))
            matrix[*pairs] = matrix[*pairs[::-1]] = law.rank_correlation(cuts, pairs).mean(0)
        return matrix

    def sample(self, n: int, draws: int, seed: int) -> Matrix:
        """Return `n` independent rows."""
        spans = replace(self, panel=None).simulate(n, draws, seed, True, WorkerPool())
        return np.concatenate([numbers for _, numbers in spans])

    def simulate(
        self, n: int, draws: int, seed: int, adjust: bool, workers: WorkerPool
    ) -> Iterator[tuple[range, Matrix]]:
        """Yield `n` rows from `draws` posterior draws, in random order, a span at a time."""
        size = self.panel.size if self.panel else 1
        picked = spread(min(draws, -(-n // size)), self.shape, seed)
        laws = {draw: self.law_at(draw, adjust) for draw in set(picked)}

        def fill(numbers: Matrix, start: int, job: tuple[int, Job]) -> None:
            index, (draw, units) = job
            rng, law = np.random.default_rng([seed, start, index + 1]), laws[draw]
            if self.panel is None:
                numbers[units] = self.encoding.decode_rows(
                    *law.sample(rng, len(units)), law, adjust
                )
            else:
                rows = (units[:, None] * size + np.arange(size)).ravel()
                numbers[rows] = self.panel.draw(rng, len(units), self.encoding, law, adjust)
            workers.tick(min(len(units) * size, n - start - units[0] * size))

        workers.plan(n)
        step = -(-max(CHUNK, SPAN_CELLS // len(self.encoding.columns)) // size) * size
        for span in (range(n)[start : start + step] for start in range(0, n, step)):
            units = -(-len(span) // size)
            numbers = np.empty((units * size, len(self.encoding.columns)), order="F")
            jobs = _share_out(units, picked, [seed, span.start, 0], max(1, CHUNK // size))
            workers.map(partial(fill, numbers, span.start), enumerate(jobs))
            yield span, numbers[: len(span)]

    def simulate_given(
        self, low: Matrix, high: Matrix, draws: int, seed: int, adjust: bool, workers: WorkerPool
    ) -> Matrix:
        """Return one row for each row of intervals, from `draws` posterior draws in all."""
        picked = spread(min(draws, -(-len(low) // 8)), self.shape, seed)
        jobs, numbers = _share_out(len(low), picked, [seed, 0]), np.empty_like(low)

        def keep(index: int, drawn: Matrix) -> None:
            numbers[jobs[index][1]] = drawn

        self._given(low, high, jobs, seed, adjust, workers, keep)
        return numbers

    def impute(
        self,
        low: Matrix,
        high: Matrix,
        wanted: Bool[np.ndarray, "row column"],
        m: int,
        seed: int,
        workers: WorkerPool,
    ) -> list[Fills]:
        """Return `m` fills of the `wanted` cells, each from one posterior draw."""
        cells = {j: np.flatnonzero(own) for j, own in enumerate(wanted.T) if own.any()}
        fills = [{j: (rows, np.empty(len(rows))) for j, rows in cells.items()} for _ in range(m)]
        gappy = np.asarray(wanted.any(1))
        together = rows_together(new_members(self.encoding, low, high), gappy)
        alone = _chunks(np.setdiff1d(np.flatnonzero(gappy), together))
        # Each of those rows has a covariance matrix of its own.
        most = np.clip(SPAN_CELLS // len(self.encoding.owner) ** 2, 16, CHUNK)
        chunks = alone + _chunks(together, most)
        jobs = [(draw, rows) for draw in spread(m, self.shape, seed) for rows in chunks]

        def keep(index: int, drawn: Matrix) -> None:
            rows = jobs[index][1]
            for j, (every, values) in fills[index // len(chunks)].items():
                own = wanted[rows, j]
                values[np.searchsorted(every, rows[own])] = drawn[own, j]

        joint = np.tile(np.arange(len(chunks)) >= len(alone), m)
        self._given(low, high, jobs, seed, True, workers, keep, set(np.flatnonzero(joint)))
        return fills

    def by_novelty(
        self, draw: int, low: Matrix, high: Matrix
    ) -> Iterator[tuple[int, Bool[np.ndarray, " row"], Parameters]]:
        """Split rows by the groupings in which they are new: yield a code, the rows and a draw."""
        groupings, novelty = self.encoding.groupings, np.zeros(len(low), int)
        for c, grouping in enumerate(groupings):
            novelty += grouping.is_new(low, high) << c
        for code in np.unique(novelty).tolist():
            fresh = [c for c in range(len(groupings)) if code >> c & 1]
            yield code, novelty == code, with_new_groups(self.draw(draw), fresh)

    def law_at(self, draw: int, adjust: bool) -> LatentMixture:
        law = LatentMixture.of(jax.tree.map(lambda x: x[None], self.draw(draw)))
        return law if adjust else law.tabulated()

    def rows_given(
        self,
        draw: int,
        low: Matrix,
        high: Matrix,
        seeds: list[int],
        adjust: bool,
        workers: WorkerPool,
        count: int = 1,
    ) -> Float[np.ndarray, "count row column"]:
        """Draw each row given its intervals, under one posterior draw. See `draw_given`."""
        law, width = self.law_at(draw, adjust), len(self.encoding.columns)
        numbers = np.empty((count, len(low), width))
        for new, own, parameters in self.by_novelty(draw, low, high):
            cells = self.encoding.cells(low[own], high[own], law, adjust)
            u, group = draw_given(new_key(*seeds, new), cells, parameters, workers, count)
            shifted = law._replace(
                groupings=group_laws(jax.tree.map(lambda x: x[None], parameters))
            )
            drawn = self.encoding.decode_rows(u, group, shifted, adjust)
            numbers[:, own] = drawn.reshape(count, -1, width)
        return numbers

    def _groups_given(self, draw: int, low: Matrix, high: Matrix, seeds: list[int]) -> Matrix:
        law, member = self.law_at(draw, True), new_members(self.encoding, low, high)
        cells = self.encoding.cells(low, high, law)
        (z, group, _), unlike = draw_together(seeds, cells, member, self.draw(draw))
        # A new group's name is known already, so any other may stand for it.
        numbers = self.encoding.decode_rows(z, group * (member < 0), law._replace(groupings=()))
        if unlike.any():
            apart = self.rows_given(
                draw, low[unlike], high[unlike], [*seeds, 0], True, WorkerPool()
            )
            numbers[unlike] = apart[0]
        return numbers

    def _given(
        self,
        low: Matrix,
        high: Matrix,
        jobs: list[Job],
        seed: int,
        adjust: bool,
        workers: WorkerPool,
        keep: Callable[[int, Matrix], None],
        joint: Container[int] = (),
    ) -> None:
        """Draw the rows of each job given their intervals, and pass them on to `keep`.

        In the `joint` jobs, the rows of a new group share its effects.
        """
        # Batches of rows that are filled one after another under one seed must not share noise.
        stream = zlib.crc32(np.ascontiguousarray(low).data)

        def run(index: int) -> None:
            draw, rows = jobs[index]
            seeds = [seed, stream, index]
            if index in joint:
                keep(index, self._groups_given(draw, low[rows], high[rows], seeds))
                workers.tick(len(rows))
            else:
                keep(index, self.rows_given(draw, low[rows], high[rows], seeds, adjust, workers)[0])

        workers.plan(sum(len(rows) for _, rows in jobs))
        workers.map(run, range(len(jobs)))


def _share_out(n: int, draws: list[int], seed: list[int], most: int = CHUNK) -> list[Job]:
    parts = np.array_split(np.random.default_rng(seed).permutation(n), len(draws))
    return [
        (d, rows)
        for d, part in zip(draws, parts, strict=True)
        for rows in _chunks(np.sort(part), most)
    ]


def _chunks(rows: Int[np.ndarray, " row"], most: int = CHUNK) -> list[Int[np.ndarray, " row"]]:
    return [rows[start : start + most] for start in range(0, len(rows), most)]
