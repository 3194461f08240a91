"""How closely synthetic rows resemble real ones, as a whole and one by one."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import scipy  # Its `stats` and `spatial` load on first use, which imputing never comes to.
from jaxtyping import Bool, Float, Int

from gmcjax.errors import TableError
from gmcjax.gmc.model.encoding import Matrix
from gmcjax.tables.codec.column import Column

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


class Comparison(NamedTuple):
    """See `Quality`."""

    margins: dict[str, float]
    association: dict[str, float]
    classifier_auc: float
    copied: float
    repeated: float
    disclosure: Disclosure


def compare(
    columns: Sequence[Column],
    original: Matrix,
    tables: tuple[Matrix, Matrix],
    entity: Int[np.ndarray, " real"],
    seed: int,
) -> Comparison:
    """Compare two `tables`: the completed `original`, and synthetic rows."""
    if min(map(len, tables)) <= NEIGHBOURS:
        raise TableError(f"A comparison needs over {NEIGHBOURS} rows in each table. Give more.")
    both = np.vstack(tables)
    is_real = np.arange(len(both)) < len(original)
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

    return Comparison(
        margins,
        _association_gaps(features, is_real, [column.label for column in columns]),
        _auc(np.hstack(features), is_real, rng),
        share_matched(tables[1], themselves=False),
        share_matched(tables[0], themselves=True),
        _disclosure(np.hstack(features), is_real, entity, rng),
    )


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


def _distance(
    a: Float[np.ndarray, " row"], b: Float[np.ndarray, " other"], column: Column
) -> float:
    if column.kind != "nominal":
        return float(scipy.stats.ks_2samp(a, b, method="asymp").statistic)
    level = np.unique(np.r_[a, b], return_inverse=True)[1]
    share = np.r_[np.full(len(a), 1 / len(a)), np.full(len(b), -1 / len(b))]
    return float(np.abs(np.bincount(level, share)).sum() / 2)


def _features(x: Float[np.ndarray, " row"], column: Column) -> Features:
    if column.kind != "nominal":
        return scipy.stats.rankdata(x)[:, None] / len(x)
    levels, counts = np.unique(x, return_counts=True)
    return (x[:, None] == levels[np.argsort(-counts)[:MOST_INDICATORS]]) / 2


def _association_gaps(
    features: list[Features], is_real: Bool[np.ndarray, " row"], labels: list[str]
) -> dict[str, float]:
    def correlation(x: Features) -> Float[np.ndarray, "feature feature"]:
        x = (x - x.mean(0)) / x.std(0).clip(1e-9)
        return x.T @ x / len(x)

    every, starts = np.hstack(features), np.cumsum([0, *(x.shape[1] for x in features[:-1])])
    gaps = np.abs(correlation(every[is_real]) - correlation(every[~is_real]))
    gaps = np.maximum.reduceat(np.maximum.reduceat(gaps, starts), starts, axis=1)
    pairs = zip(*np.triu_indices(len(labels), 1), strict=True)
    return {f"{labels[a]} ~ {labels[b]}": gaps[a, b] for a, b in pairs}


def _auc(features: Features, is_real: Bool[np.ndarray, " row"], rng: np.random.Generator) -> float:
    """Score each row by its neighbours' share of real rows, in equal samples of the two tables."""
    n = min(MOST_CLASSIFIED, is_real.sum(), (~is_real).sum())
    points = np.vstack([rng.choice(features[own], n, replace=False) for own in (is_real, ~is_real)])
    points += rng.normal(0, 1e-6, points.shape)  # Ties would otherwise favour the earlier table.
    nearest = scipy.spatial.KDTree(points).query(points, NEIGHBOURS + 1)[1][:, 1:]
    ranks = scipy.stats.rankdata((nearest < n).mean(1))
    return float((ranks[:n].mean() - (n + 1) / 2) / n)
