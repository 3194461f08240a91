"""The distribution of a column with censored cells, by Turnbull's (1976) iteration."""

import numpy as np
from jaxtyping import Float

Vector = Float[np.ndarray, " value"]
Spans = Float[np.ndarray, "cell 2"]

FEWEST_UNDER_LIMIT = 20


def spread_censored(
    values: Vector, counts: Vector, spans: Spans
) -> tuple[Vector, Vector, Vector, Vector]:
    """Return the bottom, top, mass and own count of each piece of the column, in order.

    A piece is an observed value, or an innermost censored span that holds none.
    """
    if not len(spans):
        return values, values, counts.astype(float), counts
    values, counts, spans = _pool_thin_end(values, counts, spans)
    mirrored = _pool_thin_end(-values[::-1], counts[::-1], -spans[:, ::-1])
    values, counts, spans = -mirrored[0][::-1], mirrored[1][::-1], -mirrored[2][:, ::-1]
    spans, repeats = np.unique(spans, axis=0, return_counts=True)
    start, stop = spans.T
    # A start directly followed by a stop, with no value between them, makes a piece.
    points = np.r_[stop, values, start]
    role = np.repeat([0, 1, 2], [len(stop), len(values), len(start)])
    order = np.lexsort((role, points))
    points, role = points[order], role[order]
    opens = np.r_[(role[:-1] == 2) & (role[1:] == 0), False]
    piece = opens | (role == 1)
    bottom, top = points[piece], np.where(opens, np.roll(points, -1), points)[piece]
    own = np.zeros(len(bottom))
    own[~opens[piece]] = counts

    first, last = np.searchsorted(top, start, "right"), np.searchsorted(bottom, stop, "left")
    mass = own + 1
    for _ in range(200):
        total = np.r_[0, mass.cumsum()]
        claim = repeats / (total[last] - total[first])
        claims = np.bincount(first, claim, len(total)) - np.bincount(last, claim, len(total))
        mass = own + mass * claims.cumsum()[:-1].clip(1e-12)
    return bottom, top, mass, own


def _pool_thin_end(values: Vector, counts: Vector, spans: Spans) -> tuple[Vector, Vector, Spans]:
    """Censor a few measured values that lie under many cells' limit.

    They would otherwise take all those cells' mass, where a tail describes them better.
    """
    is_open = np.isneginf(spans[:, 0])
    limits = np.sort(spans[is_open, 1])
    under = np.r_[0, counts.cumsum()][np.searchsorted(values, limits)]
    few = (under < FEWEST_UNDER_LIMIT) & (under < counts.sum() - 1)
    thin = few & (under > 0) & (4 * under < np.arange(len(limits)) + 1)
    if not thin.any():
        return values, counts, spans
    limit = limits[thin][-1]
    kept, pooled = values >= limit, spans[:, 1] <= limit
    joined = np.tile([-np.inf, limit], (int(pooled.sum() + counts[~kept].sum()), 1))
    return values[kept], counts[kept], np.vstack([spans[~pooled], joined])
