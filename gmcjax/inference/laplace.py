"""Laplace's approximation, whose coordinates make a posterior nearly standard normal for NUTS."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import minimize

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
    """Find the mode from 0, by turns of L-BFGS and a damped Newton step, which also whitens.

    The first `size` coordinates move, and `held` more stay at 0. If the start has no density, the
    error says `refusal`.
    """
    mode, spread = np.zeros(size), np.eye(size)

    def at(step: Position) -> tuple[float, Position]:
        value, gradient = posterior.evaluate(target, np.pad(mode + spread @ step, (0, held)))
        return value, spread.T @ gradient[:size] if value < np.inf else np.full(size, np.nan)

    if at(mode)[0] == np.inf:
        raise GmcjaxError(f"The fit cannot start: {refusal}")
    # A Hessian costs `size` gradients, so L-BFGS gets as many. It stalls at an edge of the support.
    options = {"maxfun": size, "ftol": 1e-12, "gtol": 1e-3, "maxcor": 30}
    for _ in range(200):
        with np.errstate(all="ignore"):
            found = minimize(at, np.zeros(size), jac=True, method="L-BFGS-B", options=options)
        if at(found.x)[0] < np.inf:
            mode = mode + spread @ found.x
        value, gradient = at(np.zeros(size))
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
        # Outside this range the differences are too rough, and are taken again once whitened.
        resolved = 0.1 < curvatures[0] <= curvatures[-1] < 1e4
        if not step.any() or (slope @ slope < 1e-3 and resolved):
            break
    return Laplace(mode, spread)
