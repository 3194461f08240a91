"""Generalised linear models with canonical links, and the joint mode of their effects."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy.special import expit

from gmcjax.analysis.newton import HALVINGS, NEWTON_STEPS

Vector = Float[np.ndarray, " row"]
Matrix = Float[np.ndarray, "row feature"]
Sparse = Any  # SciPy's CSR, of rows by random effects, loaded only for a model that has some.

WIDEST = 40.0  # Of a log mean, so that no trial step overflows.
NULL = 1e-11  # A direction with this share of the largest one's variance is rounding error.


class Family(NamedTuple):
    mean: Callable[[Vector], Vector]
    variance: Callable[[Vector], Vector]  # Of the mean.
    log_kernel: Callable[[Vector, Vector], Vector]  # Of the outcome and the linear predictor.
    dispersed: bool = False  # Whether the variance has a factor to be estimated.


def _exp(eta: Vector) -> Vector:
    return np.exp(np.minimum(eta, WIDEST))


POISSON = Family(_exp, lambda mean: mean, lambda y, eta: y * eta - _exp(eta))
LINEAR = Family(lambda eta: eta, np.ones_like, lambda y, eta: -((y - eta) ** 2) / 2, True)
FAMILIES = {
    "linear": LINEAR,
    "logistic": Family(expit, lambda p: p * (1 - p), lambda y, eta: y * eta - np.logaddexp(0, eta)),
    "poisson": POISSON,
    "quasi-poisson": POISSON._replace(dispersed=True),
}


def whitening(x: Matrix) -> Float[np.ndarray, "feature direction"]:
    """Return W for which the columns of x @ W are orthogonal, with mean squares of 1.

    Collinear features get fewer directions. Fits run on these, and so at any units.
    """
    size = np.sqrt((x * x).mean(0)).clip(1e-300)
    _, spread, axes = np.linalg.svd(np.linalg.qr(x / size, mode="r"), full_matrices=False)
    kept = spread > NULL * spread.max(initial=0)
    return axes[kept].T / size[:, None] / spread[kept] * np.sqrt(len(x))


class Curvature:
    """The precision of fixed effects under a `ridge`, and of random ones that are N(0, I)."""

    def __init__(self, x: Matrix, z: Sparse, weight: Vector, ridge: float) -> None:
        self._x, self._z, self._weight, self._ridge = x, z, weight, ridge
        weighted = x * weight[:, None]
        self.fixed = x.T @ weighted + ridge * np.eye(x.shape[1])  # With the others integrated out.
        self.log_det = 0.0  # Of the random effects' block.
        if z is not None:
            from scipy import sparse
            from scipy.sparse.linalg import splu

            # Formats are chosen so that SciPy converts as few of them as it can.
            self._by_effect, scaled = z.T, z.copy()
            scaled.data *= weight.repeat(np.diff(z.indptr))
            block = self._by_effect @ scaled + sparse.eye_array(z.shape[1], format="csc")
            self._factor = splu(block, "MMD_AT_PLUS_A", diag_pivot_thresh=0)
            self._shift = self._factor.solve(cross := self._by_effect @ weighted)
            self.fixed -= cross.T @ self._shift
            self.log_det = np.log(np.abs(self._factor.U.diagonal())).sum()

    def solve(self, by_row: Vector, by_fixed: Vector, by_random: Vector) -> tuple[Vector, Vector]:
        """Divide (x' by_row + by_fixed, z' by_row + by_random) by the precision."""
        by_fixed = by_fixed + by_row @ self._x
        if self._z is None:
            return np.linalg.solve(self.fixed, by_fixed), by_random
        by_random = by_random + self._by_effect @ by_row
        fixed = np.linalg.solve(self.fixed, by_fixed - by_random @ self._shift)
        return fixed, self._factor.solve(by_random) - self._shift @ fixed

    def noise(self, rng: np.random.Generator) -> tuple[Vector, Vector]:
        """Draw both kinds of effects from the normal law with this precision and a mean of 0."""
        (rows, fixed), random = self._x.shape, 0 if self._z is None else self._z.shape[1]
        by_row, by_fixed, by_random = map(rng.standard_normal, (rows, fixed, random))
        return self.solve(by_row * np.sqrt(self._weight), by_fixed * self._ridge**0.5, by_random)


class Mode(NamedTuple):
    fixed: Float[np.ndarray, " feature"]
    random: Float[np.ndarray, " effect"]
    eta: Vector
    height: float  # The log likelihood, less the penalties.
    curvature: Curvature


def find_mode(
    family: Family,
    y: Vector,
    x: Matrix,
    offset: Vector,
    z: Sparse = None,
    weight: ArrayLike = 1.0,
    ridge: float = 0.0,
    start: Mode | None = None,
    tolerance: float = 1e-12,
) -> Mode:
    """Run Newton's method until a step's squared length, in standard errors, is the `tolerance`."""
    weight = np.broadcast_to(weight, y.shape)

    def at(fixed: Vector, random: Vector) -> tuple[Vector, Vector, Vector, float]:
        eta = offset + x @ fixed + (0 if z is None else z @ random)
        penalty = ridge * fixed @ fixed + random @ random
        return fixed, random, eta, weight @ family.log_kernel(y, eta) - penalty / 2

    zeros = np.zeros(x.shape[1]), np.zeros(0 if z is None else z.shape[1])
    fixed, random, eta, height = at(*(zeros if start is None else start[:2]))
    for _ in range(NEWTON_STEPS):
        mean = family.mean(eta)
        curvature = Curvature(x, z, weight * family.variance(mean).clip(1e-12), ridge)
        step = curvature.solve(weight * (y - mean), -ridge * fixed, -random)
        trials = (at(fixed + step[0] / 2**k, random + step[1] / 2**k) for k in range(HALVINGS))
        slack = 1e-13 * abs(height)
        if (higher := next((x for x in trials if x[3] >= height - slack), None)) is None:
            break
        gain, (fixed, random, eta, height) = higher[3] - height, higher
        if family is LINEAR or 2 * gain <= tolerance + slack:
            break
    return Mode(fixed, random, eta, height, curvature)


def pearson(family: Family, y: Vector, eta: Vector) -> Vector:
    """Return each row's squared residual, over its variance at a dispersion of 1."""
    mean = family.mean(eta)
    return (y - mean) ** 2 / family.variance(mean).clip(1e-12)
