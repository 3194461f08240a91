"""From a table's intervals to the sampler's cells, and from latent values back to numbers."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int, Shaped

from gmcjax.gmc.implied import LatentMixture
from gmcjax.gmc.margins import UNADJUSTED, Margin, Scale
from gmcjax.gmc.state import FAR, Cells
from gmcjax.gmc.warps import GRID, rewarp

Matrix = Float[np.ndarray, "row column"]
BLOCK = 512  # The most rows in a block on a CPU, where a block's work should fit the cache.


class Choice(NamedTuple):
    """A nominal column's observed levels, commonest first. All but that one have a utility."""

    levels: Int[np.ndarray, " level"]


@dataclass(frozen=True)
class Encoding:
    """Each column's margin or choice, which sets its place in the latent vector."""

    columns: tuple[Margin | Choice, ...]

    @classmethod
    def learn(cls, low: Matrix, high: Matrix, scales: Sequence[Scale | None]) -> "Encoding":
        """A scale of None marks a nominal column."""
        columns: list[Margin | Choice] = []
        for below, above, scale in zip(low.T, high.T, scales, strict=True):
            if scale is None:
                levels, counts = np.unique(below[below == above], return_counts=True)
                columns.append(Choice(levels[np.argsort(-counts, kind="stable")].astype(int)))
            else:
                columns.append(Margin.learn(below, above, scale))
        return cls(tuple(columns))

    @cached_property
    def margins(self) -> dict[int, Margin]:
        return {j: c for j, c in enumerate(self.columns) if isinstance(c, Margin)}

    @cached_property
    def choices(self) -> dict[int, Choice]:
        return {j: c for j, c in enumerate(self.columns) if isinstance(c, Choice)}

    @cached_property
    def owner(self) -> Int[np.ndarray, " latent"]:
        """The column of each latent entry."""
        utilities = [j for j, choice in self.choices.items() for _ in choice.levels[1:]]
        return np.array([*self.margins, *utilities], int)

    def cells(
        self, low: Matrix, high: Matrix, law: LatentMixture | None = None, adjust: bool = True
    ) -> Cells:
        """Return the cells, not yet in blocks. One draw's `law` places values out of range."""
        n, d = len(low), len(self.owner)
        bounds = np.tile(np.array([-FAR, FAR], np.float32)[:, None, None], (1, d, n))
        for i, (j, margin) in enumerate(self.margins.items()):
            adjustment = law.adjustment(i) if law else UNADJUSTED
            scores = np.array(
                margin.to_scores(low[:, j], high[:, j], adjustment if adjust else UNADJUSTED)
            )
            if not adjust:
                scores = adjustment.unadjust(scores)
            bounds[:, i] = np.clip(scores, -FAR, FAR)
        outcome = np.zeros((d, n), np.int8)
        owns = self.owner == np.array(list(self.choices), int)[:, None]
        for own, (j, (levels,)) in zip(owns, self.choices.items(), strict=True):
            known = (low[:, j] == high[:, j]) & np.isin(low[:, j], levels)
            outcome[own] = known * np.where(low[:, j] == levels[1:, None], 1, -1)
        return Cells(bounds[0], bounds[1], outcome, owns, np.ones(n, bool))

    def decode(
        self, j: int, z: Float[np.ndarray, "draw own cell"], law: LatentMixture, adjust: bool = True
    ) -> Float[np.ndarray, "draw cell"]:
        """Return column j's numbers, given its own latent entries.

        Without the adjustment, z's rank in the model picks a quantile of the observed values.
        """
        column = self.columns[j]
        if isinstance(column, Choice):
            reference = np.zeros((*z.shape[:-2], 1, z.shape[-1]), z.dtype)
            return column.levels[np.concatenate([reference, z], -2).argmax(-2)].astype(float)
        adjustment = law.adjustment(int(np.argmax(self.owner == j)))
        score = rewarp(z[:, 0], adjustment.knots, GRID)
        if adjust:
            return column.to_values(score, adjustment)
        return column.to_values(adjustment.adjust(score), UNADJUSTED.at([0] * len(z)))

    def summarise(
        self, j: int, numbers: Float[np.ndarray, "draw cell"]
    ) -> Float[np.ndarray, "draw summary"]:
        """Return each level's share, or the mean, the spread and the share out of range."""
        column = self.columns[j]
        if isinstance(column, Choice):
            return np.stack([(numbers == level).mean(1) for level in column.levels], 1)
        outside = (numbers < column.values[0]) | (numbers > column.values[-1])
        return np.stack([numbers.mean(1), numbers.std(1), outside.mean(1)], 1)

    def decode_rows(
        self, z: Float[np.ndarray, "latent row"], law: LatentMixture, adjust: bool = True
    ) -> Matrix:
        """Return the numbers of whole rows under one draw."""
        numbers = np.empty((z.shape[1], len(self.columns)), order="F")
        for j in range(len(self.columns)):
            numbers[:, j] = self.decode(j, z[None, self.owner == j], law, adjust)[0]
        return numbers


def block_shape(rows: int, most: int = BLOCK) -> tuple[int, int]:
    """Return the count and length of blocks. Tables of nearby lengths share compiled code."""
    grain = max(64, 1 << max(rows.bit_length() - 4, 0))
    padded = -(-rows // grain) * grain
    count = -(-padded // most)
    return count, -(-padded // (16 * count)) * 16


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
    return np.moveaxis(array, 0, -2).reshape(*array.shape[1:-1], -1)[..., :rows]


def cells_in_blocks(cells: Cells, shape: tuple[int, int]) -> Cells:
    return Cells(
        to_blocks(cells.low, shape, -FAR),
        to_blocks(cells.high, shape, FAR),
        to_blocks(cells.outcome, shape),
        np.broadcast_to(cells.owns, (shape[0], *cells.owns.shape)),
        to_blocks(cells.present, shape),
    )
