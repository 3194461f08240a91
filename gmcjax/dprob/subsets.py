"""Least squares on all subsets of some columns, at a constant cost for each.

The subsets are the leaves of a tree. Each level drops one column, or projects it out of the later
ones, so the matrices shrink as their number doubles. Every level has another shape, and compiling
them would take longer than NumPy takes to run them.

Bit j of a subset's number selects column j. Every subset has the intercept, and `columns` are
centred.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gmcjax.dprob.divergence import Projection, Scorer

LEVELS_AT_ONCE = 14

Gram = Float[np.ndarray, "open+target open+target node"]
Weights = Float[np.ndarray, " subset"]


class _Level(NamedTuple):
    """Inner products of what each node's chosen columns leave of the open ones and the targets."""

    gram: Gram
    smoothed: Float[np.ndarray, "open open node"]  # The same through H.
    trace: Float[np.ndarray, " node"]
    size: Float[np.ndarray, " node"]


def _branch(gram: Gram) -> Gram:
    """Decide the first open column: all nodes without it, then all nodes with it."""
    rest, edge = gram[1:, 1:], gram[0, 1:]
    return np.concatenate([rest, rest - edge[:, None] * (edge / gram[0, 0])], axis=-1)


def _descend(level: _Level, steps: int) -> _Level:
    for _ in range(steps):
        gram, smoothed, trace, size = level
        slope = gram[0, 1 : len(smoothed)] / gram[0, 0]
        half = slope[:, None] * (smoothed[0, 1:] - smoothed[0, 0] / 2 * slope)
        rest = smoothed[1:, 1:]
        level = _Level(
            _branch(gram),
            np.concatenate([rest, rest - half - half.swapaxes(0, 1)], axis=-1),
            np.concatenate([trace, trace + smoothed[0, 0] / gram[0, 0]]),
            np.concatenate([size, size + 1]),
        )
    return level


def _root(
    columns: Float[np.ndarray, "row column"], targets: Float[np.ndarray, "row target"]
) -> Gram:
    both = np.hstack([columns, targets - targets.mean(0)])
    return (both.T @ both)[..., None]


def divergences(
    columns: Float[np.ndarray, "row column"], scorer: Scorer
) -> Float[np.ndarray, "2 subset"]:
    rows, count = columns.shape
    inner = min(count, LEVELS_AT_ONCE)
    intercept = scorer.posterior.smoothed(np.ones((rows, 1)))[0] / rows
    smoothed = scorer.posterior.smoothed(columns)[..., None]
    root = _Level(_root(columns, scorer.targets), smoothed, intercept, np.ones(1))
    chunks = _descend(root, count - inner)
    result = np.empty((2, 2**inner, len(chunks.size)))
    for chunk in range(len(chunks.size)):
        leaves = _descend(_Level(*(part[..., chunk, None] for part in chunks)), inner)
        projection = Projection(np.diagonal(leaves.gram).T, leaves.trace, leaves.size)
        result[..., chunk] = scorer.divergences(projection)
    return result.reshape(2, -1)


def mean_slopes(
    columns: Float[np.ndarray, "row column"], y: Float[np.ndarray, " row"], weights: Weights
) -> Float[np.ndarray, " column"]:
    """Return the weighted sum of all subsets' least-squares slopes, which are 0 where left out."""
    return _slopes(_root(columns, y[:, None]), weights[:, None])[:, 0]


def _slopes(gram: Gram, weights: Float[np.ndarray, "leaf node"]) -> Float[np.ndarray, "open node"]:
    """Substitute back up the tree. That is linear, so it works on sums over the leaves."""
    leaves, nodes = weights.shape
    if leaves == 1:
        return np.empty((0, nodes))
    if leaves == 2**LEVELS_AT_ONCE and nodes > 1:
        return np.hstack([_slopes(gram[..., [k]], weights[:, [k]]) for k in range(nodes)])
    below = weights.reshape(leaves // 2, 2 * nodes)
    without, with_it = np.split(_slopes(_branch(gram), below), 2, axis=1)
    own = below[:, nodes:].sum(0) * gram[0, -1] - (gram[0, 1:-1] * with_it).sum(0)
    return np.vstack([own / gram[0, 0], without + with_it])
