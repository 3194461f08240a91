"""Mixed models: restricted maximum likelihood if linear, and else Laplace's approximation.

Each random term's covariance is L L', and its effects are L times standard normals, as in Bates
and others (2015). The terms may be nested or crossed.
"""

from collections.abc import Callable, Sequence
from functools import partial
from itertools import combinations_with_replacement
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gmcjax.analysis.glm import LINEAR, Family, Matrix, Mode, Sparse, Vector, find_mode

Root = Float[np.ndarray, "effect effect"]
Point = Float[np.ndarray, " parameter"]

STEP = 1e-3  # Of differences in the parameters, which are all of about unit size.
ARRIVED = 1e-4  # The deviance's slope, for each standard error, at which its search ends.
SEARCHES = 5
FLAT = 1e-3  # The least curvature of the deviance that differences can tell.
SPANNED = 1e-9  # A whitened feature of which this much is left lies in the span of others.


class Grouped(NamedTuple):
    """One random term."""

    group: Int[np.ndarray, " row"]
    z: Float[np.ndarray, "row effect"]


class MixedFit(NamedTuple):
    estimate: Float[np.ndarray, " feature"]
    covariance: Float[np.ndarray, "feature feature"]
    df: Float[np.ndarray, " feature"] | float


def random_design(terms: Sequence[Grouped], roots: Sequence[Root]) -> Sparse:
    """Return the design of the standard normals: term by term, and in each group by group."""
    if not terms:
        return None
    from scipy import sparse

    places, start = [], 0
    for group, z in terms:
        places.append(start + group[:, None] * z.shape[1] + np.arange(z.shape[1]))
        start += (group.max() + 1) * z.shape[1]
    data = np.hstack([own.z @ root for own, root in zip(terms, roots, strict=True)])
    starts = np.arange(0, data.size + 1, data.shape[1])
    return sparse.csr_array((data.ravel(), np.hstack(places).ravel(), starts), (len(data), start))


class MixedModel:
    """The deviance of a model whose features are whitened, as a function of the roots' entries."""

    def __init__(
        self, family: Family, y: Vector, x: Matrix, offset: Vector, terms: Sequence[Grouped]
    ) -> None:
        self._df = len(y) - x.shape[1]
        if family is LINEAR:
            y, x, terms = _fewest_rows(y - offset, x, terms)
            offset = np.zeros(len(y))
        self._family, self._y, self._x, self._offset, self._terms = family, y, x, offset, terms
        self._last: Mode | None = None

    def roots(self, theta: Point) -> list[Root]:
        """For a linear model they are relative to the residual standard deviation."""
        roots, entries = [], iter(theta)
        for own in self._terms:
            roots.append(root := np.zeros((own.z.shape[1],) * 2))
            places = np.tril_indices(len(root))
            root[places] = [next(entries) for _ in places[0]]
        return roots

    def variances(self) -> tuple[list[Root], float]:
        """Return estimates of the random terms' covariances, and of the dispersion."""
        mode = self._mode(theta := self.best_roots())
        dispersion = self._residual(mode) if self._family is LINEAR else 1.0
        return [dispersion * root @ root.T for root in self.roots(theta)], dispersion

    def best_roots(self) -> Point:
        """Return the entries of least deviance, with the fixed effects at their joint mode."""
        eyes = (np.eye(own.z.shape[1]) for own in self._terms)
        start = np.concatenate([eye[np.tril_indices(len(eye))] for eye in eyes]) / 2

        def profiled(theta: Point) -> float:
            mode = self._mode(theta)
            if self._family is not LINEAR:
                return mode.curvature.log_det - 2 * mode.height
            return self._restricted(mode, np.log(self._residual(mode)) / 2)

        return _minimise(profiled, start)

    def fit(self, back: Float[np.ndarray, "feature feature"]) -> MixedFit:
        """Return the coefficients `back @ fixed`."""
        mode = self._mode(theta := self.best_roots())
        if self._family is LINEAR:
            return self._satterthwaite(mode, theta, back)
        # In units of their standard errors, so that all the parameters are alike.
        scale, k = np.linalg.inv(np.linalg.cholesky(mode.curvature.fixed)).T, len(theta)
        last = mode._replace(fixed=np.zeros(0))

        def deviance(point: Point) -> float:
            nonlocal last
            z = random_design(self._terms, self.roots(point[:k]))
            offset = self._offset + self._x @ (mode.fixed + scale @ point[k:])
            last = _exact_mode(self._family, self._y, self._x[:, :0], offset, z, last)
            return last.curvature.log_det - 2 * last.height

        best = _minimise(deviance, np.r_[theta, 0 * mode.fixed])
        doubt = back @ scale @ _covariance(deviance, best)[k:, k:] @ (back @ scale).T
        groups = min(own.group.max() + 1 for own in self._terms)
        return MixedFit(back @ (mode.fixed + scale @ best[k:]), doubt, groups - 1.0)

    def _satterthwaite(self, mode: Mode, theta: Point, back: np.ndarray) -> MixedFit:
        """A coefficient's degrees of freedom are 2 V^2 / var(V), for its variance V."""
        units = np.abs(theta).clip(1)  # The deviance is nearly flat in a large entry.

        def mode_at(point: Point) -> Mode:
            return self._mode(units * point[:-1])

        def covariance(point: Point) -> np.ndarray:
            inverse = np.linalg.inv(mode_at(point).curvature.fixed)
            return np.exp(2 * point[-1]) * back @ inverse @ back.T

        best = np.r_[theta / units, np.log(self._residual(mode)) / 2]
        doubt = _covariance(lambda x: self._restricted(mode_at(x), x[-1]), best)
        steps = STEP * np.eye(len(best))
        rises = [np.diag(covariance(best + step) - covariance(best - step)) for step in steps]
        slopes, found = np.array(rises) / (2 * STEP), covariance(best)
        df = 2 * np.diag(found) ** 2 / (slopes * (doubt @ slopes)).sum(0)
        return MixedFit(back @ mode.fixed, found, df.clip(1, self._df))

    def _mode(self, theta: Point) -> Mode:
        z = random_design(self._terms, self.roots(theta))
        self._last = _exact_mode(self._family, self._y, self._x, self._offset, z, self._last)
        return self._last

    def _residual(self, mode: Mode) -> float:
        return max(-2 * mode.height / self._df, 1e-300)

    def _restricted(self, mode: Mode, log_sd: float) -> float:
        log_dets = mode.curvature.log_det + np.linalg.slogdet(mode.curvature.fixed)[1]
        return log_dets + self._df * (2 * log_sd + self._residual(mode) / np.exp(2 * log_sd))


def _fewest_rows(
    y: Vector, x: Matrix, terms: Sequence[Grouped]
) -> tuple[Vector, Matrix, list[Grouped]]:
    """Return rows with the same cross products, and so with the same linear model's deviance.

    Among rows that share all their groups, Gram-Schmidt leaves one for each random feature. What
    those do not explain has no random effects, and needs only one triangle for the whole table.
    """
    groups = np.column_stack([own.group for own in terms])
    groups = groups[order := np.lexsort(groups.T)]
    starts = np.flatnonzero(new := np.diff(groups, axis=0, prepend=-1).any(1))
    left, cell = np.column_stack([*(own.z for own in terms), x, y])[order], new.cumsum() - 1
    ends = np.cumsum([own.z.shape[1] for own in terms])
    rows, owners = [], []
    for k in range(ends[-1]):
        kept = (length := np.sqrt(np.add.reduceat(left[:, k] ** 2, starts))) > SPANNED
        unit = (left[:, k] / np.where(kept, length, np.inf)[cell])[:, None]
        along = np.add.reduceat(unit * left, starts)
        left -= unit * along[cell]
        rows.append(along[kept])
        owners.append(groups[starts[kept]])
    rest = np.linalg.qr(left[:, ends[-1] :], mode="r")
    *zs, fixed = np.split(np.vstack([*rows, np.pad(rest, [(0, 0), (ends[-1], 0)])]), ends, 1)
    groups = np.vstack([*owners, np.zeros((len(rest), len(terms)), int)])
    return fixed[:, -1], fixed[:, :-1], list(map(Grouped, groups.T, zs))


def _exact_mode(
    family: Family, y: Vector, x: Matrix, offset: Vector, z: Sparse, start: Mode | None
) -> Mode:
    """A search's curvature lags one step behind its mode, and differences magnify that error."""
    mode = find_mode(family, y, x, offset, z, start=start)
    return mode if family is LINEAR else find_mode(family, y, x, offset, z, start=mode)


def _minimise(deviance: Callable[[Point], float], point: Point) -> Point:
    """Search in units of standard errors, and again if they turn out to be much larger.

    A variance of 0 is always a stationary point. Where the deviance falls from it, go on too.
    """
    scale, steps = np.zeros(len(point)), STEP * np.eye(len(point))
    for _ in range(SEARCHES):
        bend = partial(_bend, deviance, point, deviance(point))
        bends = np.array([bend(step) for step in steps])
        errors, falls = np.abs(bends).clip(1) ** -0.5, bends < -FLAT
        if not (falls | (errors > 3 * scale)).any():
            break
        scale = np.maximum(scale, errors)
        point = _descend(deviance, point + falls * errors / 10, scale)
    return point


def _descend(deviance: Callable[[Point], float], start: Point, scale: Point) -> Point:
    from scipy.optimize import minimize

    def scaled(move: Point) -> float:
        return deviance(start + scale * move)

    def gradient(move: Point) -> Point:
        rises = [scaled(move + step) - scaled(move - step) for step in STEP * np.eye(len(move))]
        return np.array(rises) / (2 * STEP)

    # The deviance is even in each column of a root, so 0 needs no bound.
    options = {"gtol": ARRIVED, "xrtol": 1e-7}
    found = minimize(scaled, np.zeros(len(start)), method="BFGS", jac=gradient, options=options)
    return start + scale * found.x


def _bend(deviance: Callable[[Point], float], point: Point, middle: float, step: Point) -> float:
    return (deviance(point + step) + deviance(point - step) - 2 * middle) / STEP**2


def _covariance(deviance: Callable[[Point], float], best: Point) -> np.ndarray:
    """Invert the information. Directions in which the deviance is flat count as known."""
    hessian, steps = np.zeros((len(best),) * 2), STEP * np.eye(len(best))
    bend = partial(_bend, deviance, best, deviance(best))
    own = [bend(step) for step in steps]
    for a, b in combinations_with_replacement(range(len(best)), 2):
        both = 4 * own[a] if a == b else bend(steps[a] + steps[b])
        hessian[a, b] = hessian[b, a] = (both - own[a] - own[b]) / 2
    curvature, axes = np.linalg.eigh(hessian)
    kept = curvature > FLAT
    return 2 * (axes[:, kept] / curvature[kept]) @ axes[:, kept].T
