"""A chain's random starting state: regression fills, principal components and k-means."""

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri

from gmcjax.gmc.encoding import to_blocks
from gmcjax.gmc.options import Options
from gmcjax.gmc.state import (
    Base,
    Cells,
    Components,
    Parameters,
    Regression,
    Rows,
    Shrinkage,
    State,
    Sticks,
)
from gmcjax.gmc.warps import GRID

# Chains start in turn with these shares of what the other entries leave unexplained as noise.
# Little noise keeps sharp clusters, and much noise lets the factors move early on.
NOISE_SHARES = (0.02, 0.5)

Latent = Float[np.ndarray, "latent row"]


def start_state(
    rng: np.random.Generator, cells: Cells, shape: tuple[int, int], options: Options, chain: int = 0
) -> State:
    """Return a state in blocks of `shape`, from cells that are not in blocks."""
    z = _fill_by_regression(rng, _inside_cells(cells), cells.gaps)
    d, k = len(z), options.factor_count(len(z))
    ordered, mean = d - cells.owns.sum(), z.mean(1, keepdims=True)
    covariance = _covariance(z) + 0.01 * np.eye(d)
    noise_var = NOISE_SHARES[chain % 2] / np.linalg.inv(covariance).diagonal()
    variance, axes = np.linalg.eigh(covariance - np.diag(noise_var))
    loading = np.pad(axes[:, ::-1], ((0, 0), (0, max(k - d, 0))))[:, :k]
    variance = np.pad(variance[::-1], (0, k))[:k].clip(0.02)
    within, weighted = variance / 2 + 0.02, loading.T / noise_var
    doubt = np.linalg.inv(np.diag(1 / variance) + weighted @ loading)
    eta = (doubt @ weighted).astype(np.float32) @ (z - mean)
    centres, label = _k_means(rng, eta, options.components)
    eta += np.linalg.cholesky(doubt).astype(np.float32) @ rng.standard_normal(eta.shape, np.float32)

    parameters = Parameters(
        options.fixed_base(k) or Base(np.diag((2 * k + 1) * within), 2 * k + 1, 0.3),
        Components(centres, np.tile(np.diag(within**-0.5), (len(centres), 1, 1))),
        Sticks(np.full(len(centres), -np.log(len(centres))), 1.0),
        Regression(loading, mean[:, 0], noise_var),
        Shrinkage(np.ones((d, k)), np.ones(k)),
        np.tile(GRID, (int(ordered), 1)),
        np.ones((ordered, 2)),
    )
    rows = Rows(*(to_blocks(array, shape) for array in (z, eta, label.astype(np.int32))))
    return State(jax.tree.map(lambda x: np.asarray(x, np.float32), parameters), rows)


def _inside_cells(cells: Cells) -> Latent:
    middle = ndtri((ndtr(cells.low) + ndtr(cells.high)) / 2).clip(-5, 5).clip(cells.low, cells.high)
    won, known = cells.outcome > 0, cells.outcome != 0
    share = won.sum(1, keepdims=True) / known.sum(1, keepdims=True).clip(1)
    utility = 1.7 * np.where(known, won, share) - 0.7
    return np.where(cells.owns.any(0)[:, None], utility, middle).astype(np.float32)


def _fill_by_regression(
    rng: np.random.Generator, z: Latent, gaps: Bool[np.ndarray, "latent row"]
) -> Latent:
    for noisy in [False] * 8 + [True] * 2:
        precision = np.linalg.inv(_covariance(z) + 0.05 * np.eye(len(z))).astype(np.float32)
        shift = precision @ z.mean(1)
        for j, gap in enumerate(gaps):
            z[j] -= gap * (precision[j] @ z - shift[j]) / precision[j, j]
            if noisy:
                z[j, gap] += rng.normal(size=gap.sum()) / np.sqrt(precision[j, j])
    return z


def _covariance(z: Latent) -> Float[np.ndarray, "latent latent"]:
    centred = z - z.mean(1, keepdims=True)
    return centred @ centred.T / z.shape[1]


def _k_means(
    rng: np.random.Generator, eta: Float[np.ndarray, "factor row"], count: int
) -> tuple[Float[np.ndarray, "comp factor"], Int[np.ndarray, " row"]]:
    """Return centres and labels, the largest cluster first, as stick-breaking expects."""
    centres = eta.T[rng.choice(eta.shape[1], count, replace=eta.shape[1] < count)]
    for _ in range(8):
        label = ((centres**2).sum(1) - 2 * eta.T @ centres.T).argmin(1)
        member = (label == np.arange(count)[:, None]).astype(np.float32)
        centres = member @ eta.T / member.sum(1, keepdims=True).clip(1)
    order = np.argsort(-member.sum(1))
    return centres[order], np.argsort(order)[label]
