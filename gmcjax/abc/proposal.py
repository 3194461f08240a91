"""The proposal of a generation: a mixture fitted to the one before, with the prior mixed in."""

import math

import numpy as np
from jaxtyping import Float, Int
from scipy.special import gammaln

from gmcjax.abc.priors import Column, Points, Prior, Values

DF = 5  # Heavy tails keep the weights even.
KERNELS = 48
# The prior bounds every weight and can find a lost mode. One wide component covers a single mode
# in many dimensions. Local kernels follow curved ridges and separate modes.
PRIOR_SHARE, WIDE_SHARE = 0.1, 0.5
# A proposal whose log prior density is this far below every particle's has no weight to speak of.
# It is not simulated: the tails reach values at which a simulator would hang or fail.
NEGLIGIBLE = 30


def covariance_factor(points: Points) -> Float[np.ndarray, "dim dim"]:
    """Return the covariance's Cholesky factor, kept regular."""
    covariance = np.atleast_2d(np.cov(points.T))
    floor = (1e-14 * np.abs(points).max(0)) ** 2 + 1e-200
    return np.linalg.cholesky(covariance + np.diag(1e-9 * np.diag(covariance) + floor))


def resample(rng: np.random.Generator, weights: Column, n: int) -> Int[np.ndarray, " n"]:
    """Pick rows systematically. Copies of a row are neighbours, where autocorrelation sees them."""
    picks = np.searchsorted(np.cumsum(weights), (rng.uniform() + np.arange(n)) / n)
    return np.minimum(picks, len(weights) - 1)


class Mixture:
    """Student-t components around equally weighted `points`, and the prior."""

    def __init__(self, prior: Prior, points: Points, rng: np.random.Generator) -> None:
        self._prior, self._rng = prior, rng
        self._least = prior.constrain(points)[1].min() - NEGLIGIBLE
        wide, centres = covariance_factor(points), rng.choice(points, KERNELS)
        distinct = np.unique(points, axis=0)
        neighbours = max(len(distinct) // 5, 4 * points.shape[1] + 4)
        factors = [1.2 * wide]
        for centre in centres:
            gaps = (np.linalg.solve(wide, (distinct - centre).T) ** 2).sum(0)
            factors.append(covariance_factor(distinct[np.argsort(gaps)[:neighbours]]))
        self._centres, self._factors = np.vstack([points.mean(0), centres]), np.array(factors)
        self._inverses = np.linalg.inv(self._factors)
        local = (1 - PRIOR_SHARE - WIDE_SHARE) / KERNELS
        self._shares = np.array([WIDE_SHARE, *[local] * KERNELS, PRIOR_SHARE])

    def draw(self, n: int) -> tuple[Values, Points, Column]:
        rng, dim = self._rng, self._centres.shape[1]
        labels = rng.choice(len(self._shares), n, p=self._shares)
        points = rng.standard_normal((n, dim)) * np.sqrt(DF / rng.chisquare(DF, (n, 1)))
        for label, (centre, factor) in enumerate(zip(self._centres, self._factors, strict=True)):
            rows = labels == label
            points[rows] = centre + points[rows] @ factor.T
        rows = labels == len(self._centres)
        points[rows] = self._prior.release(self._prior.draw(int(rows.sum())))
        values, log_prior = self._prior.constrain(points)
        return values, points, np.where(log_prior < self._least, -np.inf, log_prior)

    def weigh(self, points: Points, log_prior: Column) -> Column:
        dim = points.shape[1]
        constant = gammaln((DF + dim) / 2) - gammaln(DF / 2) - dim / 2 * math.log(DF * math.pi)
        total = math.log(PRIOR_SHARE) + log_prior
        for share, centre, inverse in zip(
            self._shares[:-1], self._centres, self._inverses, strict=True
        ):
            squares = (((points - centre) @ inverse.T) ** 2).sum(1)
            log_height = math.log(share) + constant + np.log(np.diag(inverse)).sum()
            total = np.logaddexp(total, log_height - (DF + dim) / 2 * np.log1p(squares / DF))
        return log_prior - total
