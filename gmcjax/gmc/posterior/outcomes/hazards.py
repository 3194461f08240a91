"""Cox's proportional hazards, with a hazard for every way in which follow-up can end.

Censoring is one of those causes. So its code need not be known, and what the time of censoring
says of the covariates is kept. Tied rows are at risk for the mean of Efron's shares of their time.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gmcjax.analysis.newton import Information, ascend
from gmcjax.gmc.model.margins import Vector
from gmcjax.gmc.posterior.outcomes.covariates import Design

PRIOR_VARIANCE = 4.0  # Of the log hazard ratio, shared out among the features; at most 1 for each.
WIDEST = 30.0  # A log hazard ratio is held within this, so that no sum overflows.
CONVERGED = 0.01  # The squared distance from the mode, in posterior standard deviations.


class Hazards(NamedTuple):
    """One draw of the model, at the rows' own times."""

    coefficient: Float[np.ndarray, "cause feature"]
    cumulative: Float[np.ndarray, "cause row"]  # The baseline hazard that each row went through.
    ended: Float[np.ndarray, "cause row"]  # 1 for the row's own cause.

    def log_likelihood(self, x: Design, rows: Int[np.ndarray, " row"]) -> np.ndarray:
        """Return it for each of a row's candidates, less what does not depend on x."""
        eta = (x @ self.coefficient.T).clip(-WIDEST, WIDEST)
        return (self.ended.T[rows] * eta - self.cumulative.T[rows] * np.exp(eta)).sum(-1)

    def expected(self, x: Design) -> Float[np.ndarray, "cause row"]:
        """Return the expected events. `ended` less these are the martingale residuals."""
        return self.cumulative * np.exp((self.coefficient @ x.T).clip(-WIDEST, WIDEST))


class Cox:
    """The follow-up of some rows, and the posterior of its hazards given their covariates."""

    def __init__(self, time: Vector, cause: Vector) -> None:
        _, self._step, tied = np.unique(time, return_inverse=True, return_counts=True)
        self._order, self._starts = np.argsort(time, kind="stable"), tied.cumsum() - tied
        self._absent = (tied - 1) / (2 * tied)  # The share of their last step that rows miss.
        self._ended = (cause == np.unique(cause)[:, None]).astype(float)
        # The end of the study takes all who are left, so it is no event of any hazard.
        last = self._step == len(tied) - 1
        self._ended[self._ended[:, last].sum(1).argmax(), last] = 0
        self._events = np.array([np.bincount(self._step, own) for own in self._ended])
        self._modes: dict[int, Vector] = {}  # Where the next search starts.

    def draw(self, rng: np.random.Generator | None, x: Design) -> Hazards:
        """Draw the coefficients from Laplace's approximation, then the baseline's gamma steps.

        Without `rng`, return the mode and Breslow's estimate.
        """
        x, coefficients, cumulative = np.asarray(x, float), [], []
        for cause, events in enumerate(self._events):
            beta, precision = self.mode(cause, x)
            if rng is not None:
                root = np.linalg.cholesky(precision)
                beta = beta + np.linalg.solve(root.T, rng.standard_normal(len(beta)))
            mass = events if rng is None else rng.standard_gamma(events)
            risk = np.exp((x @ beta).clip(-WIDEST, WIDEST))
            coefficients.append(beta)
            cumulative.append(self._accumulated(mass / self._at_risk(risk)))
        return Hazards(np.array(coefficients), np.array(cumulative), self._ended)

    def mode(self, cause: int, x: Design) -> tuple[Vector, Information]:
        """Return the mode of the partial likelihood under a weak ridge, and the precision there."""
        ended, events, p = self._ended[cause], self._events[cause], x.shape[1]
        start, ridge = self._modes.get(cause, np.zeros(p)), max(1, p / PRIOR_VARIANCE)

        def log_posterior(beta: Vector) -> float:
            if np.abs(eta := x @ beta).max() > WIDEST:
                return -np.inf
            partial = ended @ eta - events @ np.log(self._at_risk(np.exp(eta)))
            return partial - ridge * beta @ beta / 2

        def derivatives(beta: Vector) -> tuple[Vector, Information]:
            total = self._at_risk(risk := np.exp(x @ beta))
            expected = risk * self._accumulated(events / total)
            mean = self._at_risk(x.T * risk) / total
            precision = (x.T * expected) @ x - (mean * events) @ mean.T + ridge * np.eye(p)
            return (ended - expected) @ x - ridge * beta, precision

        beta, precision = ascend(log_posterior, derivatives, start, CONVERGED)
        self._modes[cause] = beta
        return beta, precision

    def _at_risk(self, x: Float[np.ndarray, "*batch row"]) -> Float[np.ndarray, "*batch step"]:
        """Sum over the rows that are at risk at each distinct time."""
        leaving = np.add.reduceat(x[..., self._order], self._starts, -1)
        return leaving[..., ::-1].cumsum(-1)[..., ::-1] - self._absent * leaving

    def _accumulated(self, hazard: Float[np.ndarray, " step"]) -> Vector:
        """Sum over the times at which each row is at risk."""
        return (hazard.cumsum() - self._absent * hazard)[self._step]
