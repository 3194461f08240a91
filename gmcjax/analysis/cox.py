"""Cox's partial likelihood, with Efron's treatment of tied events."""

import numpy as np
from jaxtyping import Bool, Float

from gmcjax.analysis.glm import Matrix, Vector
from gmcjax.analysis.newton import Coefficients, Information, ascend


class PartialLikelihood:
    def __init__(
        self, time: Vector, event: Bool[np.ndarray, " row"], x: Matrix, offset: Vector
    ) -> None:
        order = np.argsort(time, kind="stable")
        self._event, self._x, self._offset = event[order], x[order], offset[order]
        _, self._starts, self._step = np.unique(time[order], return_index=True, return_inverse=True)
        # Of several events at one time, each sees a further share of them gone.
        self._own = self._step[self._event]
        rank = np.arange(len(self._own)) - np.searchsorted(self._own, self._own)
        self._gone = rank / np.bincount(self._own)[self._own]

    def __call__(self, beta: Coefficients) -> float:
        eta = self._predictor(beta)
        with np.errstate(divide="ignore"):
            height = eta[self._event].sum() - np.log(self._at_risk(np.exp(eta))).sum()
        return float(height) if np.isfinite(height) else -np.inf

    def maximise(self) -> tuple[Coefficients, Information]:
        return ascend(self, self._derivatives, np.zeros(self._x.shape[1]), tolerance=1e-14)

    def _predictor(self, beta: Coefficients) -> Vector:
        eta = self._offset + self._x @ beta
        return eta - eta.max()

    def _derivatives(self, beta: Coefficients) -> tuple[Coefficients, Information]:
        x, steps = self._x, len(self._starts)
        total = self._at_risk(risk := np.exp(self._predictor(beta)))
        mean = self._at_risk(x.T * risk) / total
        hazard, spared = (np.bincount(self._own, w / total, steps) for w in (1, self._gone))
        expected = risk * (hazard.cumsum()[self._step] - self._event * spared[self._step])
        return (self._event - expected) @ x, (x.T * expected) @ x - mean @ mean.T

    def _at_risk(self, x: Float[np.ndarray, "*batch row"]) -> Float[np.ndarray, "*batch event"]:
        leaving, ending = (np.add.reduceat(own, self._starts, -1) for own in (x, x * self._event))
        remaining = leaving[..., ::-1].cumsum(-1)[..., ::-1]
        return remaining[..., self._own] - self._gone * ending[..., self._own]
