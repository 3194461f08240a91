"""How closely synthetic rows resemble real ones, as a whole and one by one."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float, Int
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, rankdata

from gmcjax.errors import TableError
from gmcjax.gmc.model.encoding import Matrix
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.schema import Schema

NEIGHBOURS = 15
MOST_CLASSIFIED = 2000  # Rows of each table.
MOST_MATCHED = 5000
MOST_INDICATORS = 20  # For a nominal column's commonest levels.
MOST_SEARCHED = 50_000  # Real rows, among which the nearest is looked for.
NEAR = 0.1  # A row is near if this share of unseen rows would come as near.

Features = Float[np.ndarray, "row feature"]


class Disclosure(NamedTuple):
    """The shares of rows that lie very near a real row, by ranks and levels.

    `unseen` is that of real rows which the fit has not seen: each real row is measured against the
    others, less those of its own entity. A `synthetic` share well above it gives people away.
    """

    synthetic: float
    unseen: float


@dataclass(frozen=True, repr=False)
class Quality:
    """A comparison with the real table, whose gaps are filled first.

    `margins`: by column, the largest gap between the CDFs, or a nominal one's total variation.
    `association`: by pair, the largest gap between correlations of ranks or of levels' indicators.
    `classifier_auc`: how well 15 nearest neighbours tell the tables apart; 0.5 is not at all.
    `copied`: the share of synthetic rows that equal a real row in all its observed cells.
    `repeated`: the share of real rows that equal another real row, which is what chance gives.
    These two look up 5,000 rows at most, among the real rows that are at least half observed.
    `disclosure`: how often synthetic rows come very near a real row, against unseen real rows.
    """

    margins: pd.Series
    association: pd.Series
    classifier_auc: float
    copied: float
    repeated: float
    disclosure: Disclosure

    def __repr__(self) -> str:
        gaps = {"Margins": self.margins, "Pairwise associations": self.association}
        lines = [
            f"{what} differ by {gap.mean():.3f} on average, "
            f"and most for {gap.idxmax()}: {gap.max():.3f}."
            for what, gap in gaps.items()
            if len(gap)
        ]
        return "\n".join(
            [
                *lines,
                f"A classifier tells real from synthetic rows with an AUC of "
                f"{self.classifier_auc:.3f} (0.5 is guessing).",
                f"{self.copied:.1%} of synthetic rows equal a real row, and {self.repeated:.1%} of "
                "real rows equal another one.",
                f"Disclosure: {self.disclosure.synthetic:.1%} of synthetic rows lie very near a "
                f"real row, as {self.disclosure.unseen:.1%} of unseen real rows would. "
                "This is no guarantee of privacy.",
            ]
        )


def compare(
    schema: Schema,
    real: pd.DataFrame,
    completed: pd.DataFrame,
    synthetic: pd.DataFrame,
    keys: Sequence[Hashable],
    seed: int,
) -> Quality:
    """`keys` are the columns that name the real rows' entities."""
    columns = schema.modelled
    original, *tables = (_numbers(schema, table) for table in (real, completed, synthetic))
    if min(map(len, tables)) <= NEIGHBOURS:
        raise TableError(f"A comparison needs over {NEIGHBOURS} rows in each table. Give more.")
    both = np.vstack(tables)
    is_real = np.arange(len(both)) < len(real)
    features = [_features(x, column) for x, column in zip(both.T, columns, strict=True)]
    margins = {
        column.label: _distance(x[is_real], x[~is_real], column)
        for x, column in zip(both.T, columns, strict=True)
    }
    rng, seen = np.random.default_rng(seed), original == tables[0]
    seen &= np.isfinite(original)
    telling = np.flatnonzero(2 * seen.sum(1) >= np.isfinite(tables[0]).sum(1).clip(1))
    real_rows = np.where(seen, original, np.nan)[telling].T

    def share_matched(rows: Matrix, themselves: bool) -> float:
        picked = rng.permutation(len(rows))[:MOST_MATCHED]
        found = (telling[_matches(rows[i], real_rows)] for i in picked)
        return float(
            np.mean(
                [
                    (own != i).any() if themselves else own.size > 0
                    for i, own in zip(picked, found, strict=True)
                ]
            )
        )

    return Quality(
        pd.Series(margins),
        _association_gaps(features, is_real, [column.label for column in columns]),
        _auc(np.hstack(features), is_real, rng),
        share_matched(tables[1], themselves=False),
        share_matched(tables[0], themselves=True),
        _disclosure(np.hstack(features), is_real, _entity_codes(completed, keys), rng),
    )


def _entity_codes(table: pd.DataFrame, keys: Sequence[Hashable]) -> Int[np.ndarray, " row"]:
    """Number the rows' entities by the key that has most. Without one, each row is its own."""
    rows = np.arange(len(table))
    codes = (pd.factorize(table[key])[0] for key in keys if key in table)
    finest = max(codes, key=np.max, default=rows)
    return np.where(finest < 0, -1 - rows, finest)


def _disclosure(
    features: Features,
    is_real: Bool[np.ndarray, " row"],
    entity: Int[np.ndarray, " real"],
    rng: np.random.Generator,
) -> Disclosure:
    searched = rng.permutation(len(entity))[:MOST_SEARCHED]
    real, entity = features[is_real][searched], entity[searched]
    squares = (real**2).sum(1)

    def nearest(rows: Features) -> Float[np.ndarray, " row"]:
        """Row i passes over the entity of real row i, so that both kinds have as many to meet."""
        found = []
        for part in np.array_split(np.arange(len(rows)), -(-len(rows) // 100)):
            distances = squares - 2 * rows[part] @ real.T + (rows[part] ** 2).sum(1)[:, None]
            found.append(
                np.where(entity[part % len(real), None] == entity, np.inf, distances).min(1)
            )
        return np.concatenate(found)

    unseen = nearest(real[:MOST_CLASSIFIED])
    synthetic = nearest(rng.permutation(features[~is_real])[:MOST_CLASSIFIED])
    near = np.quantile(unseen, NEAR, method="lower") + 1e-9
    return Disclosure(float((synthetic <= near).mean()), float((unseen <= near).mean()))


def _matches(
    row: Float[np.ndarray, " column"], real: Float[np.ndarray, "column row"]
) -> np.ndarray:
    """Return the positions of the real rows that equal `row` wherever they are not NaN."""
    left = np.arange(real.shape[1])
    for value, cells in zip(row, real, strict=True):
        if not (left := left[(cells[left] == value) | np.isnan(cells[left])]).size:
            break
    return left


def _numbers(schema: Schema, table: pd.DataFrame) -> Matrix:
    """A cell that is still empty, such as a skipped question, counts as the lowest value."""
    low, high, _ = schema.encode(table, unseen="gap")
    return np.where(low == high, low, np.where(np.isfinite(high), high, low))


def _distance(
    a: Float[np.ndarray, " row"], b: Float[np.ndarray, " other"], column: Column
) -> float:
    if column.kind != "nominal":
        return float(ks_2samp(a, b, method="asymp").statistic)
    first, second = (pd.Series(x).value_counts(normalize=True) for x in (a, b))
    return float(first.sub(second, fill_value=0).abs().sum() / 2)


def _features(x: Float[np.ndarray, " row"], column: Column) -> Features:
    if column.kind != "nominal":
        return rankdata(x)[:, None] / len(x)
    return (x[:, None] == pd.Series(x).value_counts().index[:MOST_INDICATORS].to_numpy()) / 2


def _association_gaps(
    features: list[Features], is_real: Bool[np.ndarray, " row"], labels: list[str]
) -> pd.Series:
    def correlation(x: Features) -> Float[np.ndarray, "feature feature"]:
        x = (x - x.mean(0)) / x.std(0).clip(1e-9)
        return x.T @ x / len(x)

    every, starts = np.hstack(features), np.cumsum([0, *(x.shape[1] for x in features[:-1])])
    gaps = np.abs(correlation(every[is_real]) - correlation(every[~is_real]))
    gaps = np.maximum.reduceat(np.maximum.reduceat(gaps, starts), starts, axis=1)
    pairs = zip(*np.triu_indices(len(labels), 1), strict=True)
    return pd.Series({f"{labels[a]} ~ {labels[b]}": gaps[a, b] for a, b in pairs}, dtype=float)


def _auc(features: Features, is_real: Bool[np.ndarray, " row"], rng: np.random.Generator) -> float:
    """Score each row by its neighbours' share of real rows, in equal samples of the two tables."""
    n = min(MOST_CLASSIFIED, is_real.sum(), (~is_real).sum())
    points = np.vstack([rng.choice(features[own], n, replace=False) for own in (is_real, ~is_real)])
    points += rng.normal(0, 1e-6, points.shape)  # Ties would otherwise favour the earlier table.
    nearest = KDTree(points).query(points, NEIGHBOURS + 1)[1][:, 1:]
    ranks = rankdata((nearest < n).mean(1))
    return float((ranks[:n].mean() - (n + 1) / 2) / n)
