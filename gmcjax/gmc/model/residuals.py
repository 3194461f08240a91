"""What a linear model leaves unexplained. The searches for terms and groupings start from it."""

import numpy as np
from jaxtyping import Bool, Float, Int

Matrix = Float[np.ndarray, "latent row"]


def linear_residuals(
    x: Matrix,
    known: Bool[np.ndarray, "latent row"],
    column: Int[np.ndarray, " latent"],
    group: Int[np.ndarray, "grouping row"],
) -> Matrix:
    """Regress each entry on the other columns, within groups. Gaps take their fitted values."""
    x = x.copy()
    for member in group:
        for row, seen in zip(x, known & (member >= 0), strict=True):
            count = np.bincount(member[seen], minlength=member.max() + 1)
            row[seen] -= (np.bincount(member[seen], row[seen], len(count)) / count.clip(1))[
                member[seen]
            ]
    doubt = np.zeros(len(x))
    for _ in range(12):
        x -= x.mean(1, keepdims=True)  # The gaps need not lie where the observed values do.
        covariance = x @ x.T / x.shape[1] + np.diag(doubt + 1e-3)
        precision = np.linalg.inv(covariance).astype(np.float32)
        doubt = (~known).mean(1) / precision.diagonal()
        for j, gap in enumerate(~known):
            x[j] -= gap * (precision[j] @ x) / precision[j, j]
    residual = precision @ x
    for j in np.unique(column):
        own = column == j
        residual[own] = np.linalg.solve(precision[np.ix_(own, own)], residual[own])
    return known * residual
