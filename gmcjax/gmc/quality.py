"""How closely synthetic rows resemble real ones. This is no measure of privacy."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.spatial import KDTree
from scipy.stats import ks_2samp, rankdata

from gmcjax.errors import TableError
from gmcjax.gmc.encoding import Matrix
from gmcjax.tables.schema import Column, Schema

NEIGHBOURS = 15
MOST_CLASSIFIED = 2000  # Rows of each table.
MOST_INDICATORS = 20  # For a nominal column's commonest levels.

Features = Float[np.ndarray, "row feature"]


@dataclass(frozen=True, repr=False)
class Quality:
    """A comparison with the real table, whose gaps are filled first.

    `margins`: by column, the largest gap between the CDFs, or a nominal one's total variation.
    `association`: by pair, the largest gap between correlations of ranks or of levels' indicators.
    `classifier_auc`: how well 15 nearest neighbours tell the tables apart; 0.5 is not at all.
    `copied`: the share of synthetic rows that equal a real row in every modelled column.
    `repeated`: the share of real rows that equal another real row, which is what chance gives.
    """

    margins: pd.Series
    association: pd.Series
    classifier_auc: float
    copied: float
    repeated: float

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
                "real rows equal another one. This is no guarantee of privacy.",
            ]
        )


def compare(
    schema: Schema, real: pd.DataFrame, completed: pd.DataFrame, synthetic: pd.DataFrame, seed: int
) -> Quality:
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
    rows = pd.MultiIndex.from_arrays(np.vstack([original, tables[1]]).T)
    return Quality(
        pd.Series(margins),
        _association_gaps(features, is_real, [column.label for column in columns]),
        _auc(np.hstack(features), is_real, np.random.default_rng(seed)),
        float(rows[~is_real].isin(rows[is_real]).mean()),
        float(rows[is_real].duplicated(keep=False).mean()),
    )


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
