"""Laplace's approximation, whose coordinates make a posterior nearly standard normal for NUTS."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gmcjax.errors import GmcjaxError
from gmcjax.inference.nuts import Position, Posterior, Target

NUDGE = 1e-5


class Laplace(NamedTuple):
    """The law of mode + spread @ z, where z is standard normal."""

    mode: Position
    spread: Float[np.ndarray, "dim dim"]

    @property
    def precision(self) -> Float[np.ndarray, "dim dim"]:
        root = np.linalg.inv(self.spread)
        return root.T @ root


def approximate(
    posterior: Posterior[Target], target: Target, size: int, *, held: int = 0, refusal: str
) -> Laplace:
    """Find the mode by damped Newton steps from 0, whitening by the curvature at each.

    The first `size` coordinates move, and `held` more stay at 0. If the start has no density, the
    error says `refusal`.
    """
    mode, spread = np.zeros(size), np.eye(size)

    def at(step: Position) -> tuple[float, Position]:
        value, gradient = posterior.evaluate(target, np.pad(mode + spread @ step, (0, held)))
        return value, spread.T @ gradient[:size] if value < np.inf else np.full(size, np.nan)

    for _ in range(200):
        value, gradient = at(np.zeros(size))
        if value == np.inf:
            raise GmcjaxError(f"The fit cannot start: {refusal}")
        # Differences of gradients reuse the code that NUTS needs; a Hessian would compile anew.
        hessian = np.stack([at(NUDGE * axis)[1] - gradient for axis in np.eye(size)]) / NUDGE
        if not np.isfinite(hessian).all():
            break
        curvatures, axes = np.linalg.eigh((hessian + hessian.T) / 2)
        rescale = axes / np.sqrt(np.maximum(np.abs(curvatures), 0.1))
        slope = rescale.T @ gradient
        steps = (-(0.5**halvings) * rescale @ slope for halvings in range(40))
        step = next((step for step in steps if at(step)[0] < value), np.zeros(size))
        mode, spread = mode + spread @ step, spread @ rescale
        if not step.any() or (slope @ slope < 1e-3 and 0.5 < curvatures[0] <= curvatures[-1] < 2):
            break
    return Laplace(mode, spread)
