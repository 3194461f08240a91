"""Whether an ensemble of chains has forgotten its start.

Each chain may wander, or keep a clustering of its own: that is doubt, and it reaches the pooled
intervals. What biases them is a drift that the chains share.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from gmcjax.inference.diagnostics import Chains


class Drift(NamedTuple):
    """Changes from the first half of the draws to the second, in posterior sds."""

    each: Float[np.ndarray, " quantity"]  # The mean over the chains,
    error: Float[np.ndarray, " quantity"]  # and its Monte Carlo error.
    square: float  # The mean over quantities of the shared change squared,
    square_error: float  # and its error if there is none.

    @classmethod
    def of(cls, draws: Chains) -> "Drift":
        half, count = draws.shape[2] // 2, draws.shape[1]
        change = draws[..., -half:].mean(2) - draws[..., :half].mean(2)
        change /= draws.std((1, 2))[:, None].clip(1e-300)
        # Chains are independent, so only what they share survives in a product of two.
        products = (change.T @ change / len(change))[np.triu_indices(count, 1)]
        return cls(
            change.mean(1),
            change.std(1, ddof=1) / count**0.5,
            float(products.mean()),
            float(np.sqrt((products**2).mean() / len(products))),
        )

    @property
    def overall(self) -> float:
        """The root mean square of the shared drift, less what chance alone could give."""
        return max(self.square - self.square_error, 0) ** 0.5
