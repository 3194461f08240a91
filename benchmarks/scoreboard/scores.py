"""Scores of multiple imputations against the truth, on the removed cells.

The losses are kernel scores in their fair form: if the imputations are independent, their number
changes a loss's noise and not its expectation. Each is relative to a hot deck, which fills every
cell on its own from the column's observed values. So 1 is no skill and 0 is perfect.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from gmcjax.gmc.checks.scores import HiddenCells


@dataclass(frozen=True)
class Filled(HiddenCells):
    gaps: Bool[np.ndarray, " row"]


def margin_gap(column: Filled) -> float:
    """Kolmogorov's distance between the filled and the removed values."""
    samples = np.sort(column.draws, None), np.sort(column.truth)
    filled, true = (np.searchsorted(s, np.union1d(*samples), "right") / len(s) for s in samples)
    return float(np.abs(filled - true).max())


def centred_kernel(column: Filled) -> Float[np.ndarray, "1+m 1+m gap"]:
    """Likeness among the truth and the draws: 0 on average to a hot deck's draw, 1 to itself."""
    points, observed = np.vstack([column.truth, column.draws]), column.observed
    if column.ordered:  # On ranks, so that the product of two long tails cannot swamp the score.
        deck = np.sort(observed)
        points, observed = (
            1.0 * np.searchsorted(deck, x) + np.searchsorted(deck, x, "right")
            for x in (points, deck)
        )
        column = replace(column, observed=observed)
    reach, typical = column.from_deck(points), column.from_deck(observed).mean()
    return (reach[:, None] + reach - column.apart(points[:, None], points)) / typical - 1


def kernel_products(kernel: Float[np.ndarray, "1+m 1+m row"]) -> Float[np.ndarray, " 3"]:
    """Score a kernel's square: for a hot deck, the draws, and the draws with factors unpaired.

    Unpaired, no imputation serves both factors of a product. All three are quadratic in `kernel`.
    """
    m = len(kernel) - 1
    to_truth, among = kernel[0, 1:], kernel[1:, 1:] * (1 - np.eye(m))[..., None]
    deck, near, spread = np.sum(kernel[0, 0] ** 2), np.sum(to_truth**2), np.sum(among**2)
    paired = deck - 2 * near / m + spread / (m * (m - 1))
    if m < 4:
        return np.array([deck, paired, np.nan])
    near = np.sum(to_truth.sum(0) ** 2) - near
    spread = np.sum(among.sum((0, 1)) ** 2) - 4 * np.sum(among.sum(0) ** 2) + 2 * spread
    return np.array(
        [deck, paired, deck + (spread / ((m - 2) * (m - 3)) - 2 * near) / (m * (m - 1))]
    )


def pair_scores(columns: Sequence[Filled]) -> tuple[float, float]:
    """Return the loss on pairs of gaps in one row, and what it would rise by on shuffling.

    A pair's kernel is the product of its cells' centred kernels, as in distance covariance. The
    score is proper, and sees curved dependence and that between categories. Shuffling each cell's
    draws across imputations keeps every cell's own law, so the rise is due to dependence alone.
    """
    if np.max(sum(column.gaps for column in columns)) < 2:
        return np.nan, np.nan
    points = len(columns[0].draws) + 1
    total, squares = np.zeros((points, points, len(columns[0].gaps))), np.zeros(3)
    for column in columns:
        total[..., column.gaps] += (kernel := centred_kernel(column))
        squares += kernel_products(kernel)
    # The square of a sum, less its terms' squares, leaves the products of all pairs.
    deck, paired, unpaired = kernel_products(total) - squares
    return float(paired / deck), float((unpaired - paired) / deck)


def as_numbers(cells: pd.Series, levels: list[Any] | None) -> Float[np.ndarray, " row"]:
    """Return numbers or positions of levels, with NaN for anything else."""
    if levels and isinstance(levels[0], str):
        values = cells.to_numpy(object)
    else:
        values = pd.to_numeric(cells.astype(object), errors="coerce").to_numpy(float)
    if levels is None:
        return np.where(np.isfinite(values), values, np.nan)
    positions = pd.Index(levels).get_indexer(values)
    return np.where(positions < 0, np.nan, positions)


def score(
    truth: pd.DataFrame,
    holes: pd.DataFrame,
    kinds: dict[str, dict[str, Any]],
    imputations: Sequence[pd.DataFrame],
) -> dict[str, Any]:
    """Score completed copies of `holes`.

    `invalid` counts fills that are missing, an unknown level, a fractional count, or negative in a
    column that never is. The first two are scored as a hot deck's. `changed` counts observed cells
    that were altered.
    """
    if len(imputations) < 2:
        raise ValueError("A fair score needs at least two imputations.")
    if any(len(t) != len(holes) or not set(kinds) <= set(t.columns) for t in imputations):
        raise ValueError("Each imputation must have all the table's rows and columns.")
    rng, columns, invalid, changed = np.random.default_rng(0), {}, 0, 0
    for name, entry in kinds.items():
        true, *copies = (as_numbers(t[name], entry.get("levels")) for t in (truth, *imputations))
        gaps, cells = holes[name].isna().to_numpy(), np.array(copies)
        changed += np.sum(~np.isclose(cells[:, ~gaps], true[~gaps], rtol=1e-9, atol=1e-12))
        if gaps.any():
            draws = cells[:, gaps]
            empty, negative = np.isnan(draws), (draws < 0) & np.all(true >= 0)
            invalid += np.sum(empty | negative | ((draws % 1 > 0) & (entry["kind"] == "count")))
            draws[empty] = rng.choice(true[~gaps], empty.sum())
            ordered = entry["kind"] not in ("binary", "nominal")
            columns[name] = Filled(true[~gaps], true[gaps], draws, ordered, gaps)
    losses = {name: float(c.score().sum() / c.deck_score().sum()) for name, c in columns.items()}
    pair_loss, pair_gain = pair_scores(list(columns.values()))
    return {
        "loss": mean(list(losses.values())),
        "pair_loss": pair_loss,
        "pair_gain": pair_gain,
        "coverage": mean([c.covered().mean() for c in columns.values() if c.ordered]),
        "margin_ks": mean(
            [margin_gap(c) for name, c in columns.items() if "levels" not in kinds[name]]
        ),
        "invalid": int(invalid),
        "changed": int(changed),
        "column_loss": losses,
    }


def mean(values: list[float]) -> float:
    return float(np.mean(values)) if values else np.nan
