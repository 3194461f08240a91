"""Newton's method with halved steps, for a concave function of some coefficients."""

from collections.abc import Callable

import numpy as np
from jaxtyping import Float

Coefficients = Float[np.ndarray, " feature"]
Information = Float[np.ndarray, "feature feature"]

NEWTON_STEPS, HALVINGS = 60, 30


def ascend(
    height_at: Callable[[Coefficients], float],
    derivatives_at: Callable[[Coefficients], tuple[Coefficients, Information]],
    start: Coefficients,
    tolerance: float,
) -> tuple[Coefficients, Information]:
    """Climb until a step's squared length, in standard errors, is the `tolerance`.

    Return the point, and the information before the last step. A start of no height gives way to 0.
    """
    if (height := height_at(beta := start)) == -np.inf:
        height = height_at(beta := np.zeros_like(start))
    for _ in range(NEWTON_STEPS):
        gradient, information = derivatives_at(beta)
        step = np.linalg.lstsq(information, gradient)[0]
        trials = (beta + step / 2**halved for halved in range(HALVINGS))
        arrived = gradient @ step < tolerance
        higher = next(((b, h) for b in trials if (h := height_at(b)) > height or arrived), None)
        beta, height = higher or (beta, height)
        if higher is None or arrived:
            break
    return beta, information
