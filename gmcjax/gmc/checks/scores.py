"""Proper scores and coverage of imputations, on cells whose true values are known.

The scores are fair: if the imputations are independent, their number changes a score's noise and
not its expectation.
"""

from dataclasses import dataclass

import numpy as np
from jaxtyping import Float, Int

ByCell = Float[np.ndarray, " cell"]

CENTRAL = 0.8


@dataclass(frozen=True)
class HiddenCells:
    """One column's hidden cells, their fills, and the values left. Levels are positions."""

    observed: Float[np.ndarray, " seen"]
    truth: ByCell
    draws: Float[np.ndarray, "m cell"]
    ordered: bool

    def apart(self, a: np.ndarray, b: np.ndarray) -> np.ndarray:
        """The distance whose kernel score is the CRPS, or without order half the Brier score."""
        return np.abs(a - b) if self.ordered else 1.0 * (a != b)

    def from_deck(self, values: np.ndarray) -> np.ndarray:
        """The mean distance from each value to the observed ones."""
        deck = np.sort(self.observed)
        below, n = np.searchsorted(deck, values), len(deck)
        if not self.ordered:
            return 1 - (np.searchsorted(deck, values, "right") - below) / n
        # Sums about the middle keep their digits where values are large, as dates are.
        deck, values = deck - deck[n // 2], values - deck[n // 2]
        sums = np.append(0, deck.cumsum())
        return (values * (2 * below - n) + sums[-1] - 2 * sums[below]) / n

    def score(self) -> ByCell:
        m = len(self.draws)
        spread = sum(self.apart(self.draws, draw).sum(0) for draw in self.draws) / (m * (m - 1))
        return self.apart(self.draws, self.truth).mean(0) - spread / 2

    def deck_score(self) -> ByCell:
        """The exact score of a hot deck, which draws the observed values at random."""
        return self.from_deck(self.truth) - self.from_deck(self.observed).mean() / 2

    def covered(self) -> ByCell:
        """The chance that the truth ranks in the central 80%, with ties broken at random.

        Without an order, values rank by how often they occur among the truth and the draws, and
        the commonest 80% count. Either way a truth that is one more draw has a uniform rank.
        """
        points, start = np.vstack([self.truth, self.draws]), (1 - CENTRAL) / 2
        if not self.ordered:
            points, start = np.array([(points != x).sum(0) for x in points]), 0
        below, tied = (points < points[0]).mean(0), (points == points[0]).mean(0)
        low, high = (np.clip((edge - below) / tied, 0, 1) for edge in (start, start + CENTRAL))
        return high - low


def ratio_of_sums(
    top: ByCell, bottom: ByCell, unit: Int[np.ndarray, " cell"]
) -> tuple[float, float]:
    """Return the ratio and its standard error, for cells that are sampled in whole units."""
    ratio = top.sum() / bottom.sum()
    residuals = np.bincount(np.unique(unit, return_inverse=True)[1], top - ratio * bottom)
    return float(ratio), float(residuals.std(ddof=1) * np.sqrt(len(residuals)) / bottom.sum())
