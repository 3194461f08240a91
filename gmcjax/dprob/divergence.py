"""A linear model's two divergences from the reference, from a few sums about its projector P."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gmcjax.dprob.process import Posterior


class Projection(NamedTuple):
    left: Float[np.ndarray, "3 *model"]  # |v - P v|^2 for each of the scorer's targets v
    trace: Float[np.ndarray, "*model"]  # tr(P H)
    size: Float[np.ndarray, "*model"]  # tr P, the number of coefficients


class Scorer(NamedTuple):
    """A reference, and the candidates' prior: they fit s P y, with s = g / (g + 1) or else 1."""

    posterior: Posterior
    shrinkage: float

    @property
    def targets(self) -> Float[np.ndarray, "row 3"]:
        """The response y, the reference's fit m, and s y - m.

        A candidate misses m by P (s y - m) - (m - P m). Those parts are orthogonal, and neither
        is a small difference of large sums when y lies far from zero.
        """
        y, residual = self.posterior.problem.y, self.posterior.residual
        return np.column_stack([y, y - residual, residual - (1 - self.shrinkage) * y])

    def divergences(self, projection: Projection) -> Float[np.ndarray, "2 *model"]:
        """Return the Kullback-Leibler divergences per row, of type 1 and type 2."""
        reference, s = self.posterior, self.shrinkage
        (left_y, left_m, left_gap), trace, size = projection
        y, gap = reference.problem.y, self.targets[:, 2]
        n, damping = len(y), s / (1 + s)  # inverse(I + s P) = I - damping P

        beta = ((1 - s) * (y @ y) + s * left_y) / 2 + reference.problem.b
        precision, inside = reference.problem.alpha / beta, gap @ gap - left_gap
        shared = precision * (left_m + inside + reference.sigma2 * (n + reference.trace))
        shared += n * (np.log(beta / reference.beta) - 1)
        relief = damping * precision * (inside + reference.sigma2 * (size + trace))
        second = shared - relief + size * np.log1p(s) - reference.log_det
        return np.stack([shared + s * size, second]) / (2 * n)

    def score(self, design: Float[np.ndarray, "row term"]) -> Float[np.ndarray, " 2"]:
        """Return the divergences of one model."""
        basis, targets = np.linalg.qr(design)[0], self.targets
        left = ((targets - basis @ (basis.T @ targets)) ** 2).sum(0)
        trace = np.trace(self.posterior.smoothed(basis))
        return self.divergences(Projection(left, trace, np.array(design.shape[1])))
