"""The sets in which parameters and values must lie."""

import math
from dataclasses import dataclass
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gmcjax.numerics.scores import Rows


@dataclass(frozen=True)
class Domain:
    """An interval of finite numbers. If `closed`, its finite ends belong to it."""

    low: float = -math.inf
    high: float = math.inf
    closed: bool = False
    whole: bool = False

    def holds(self, x: Any) -> Any:
        """Test a NumPy or JAX array, entry by entry. NaN is outside."""
        inside = (x >= self.low if self.closed and self.low > -math.inf else x > self.low) & (
            x <= self.high if self.closed and self.high < math.inf else x < self.high
        )
        return inside & (x == x.round()) if self.whole else inside

    def __str__(self) -> str:
        noun = "a whole number" if self.whole else "a finite number"
        if self.low > -math.inf and self.high < math.inf:
            words = "from {:g} to {:g}" if self.closed else "strictly between {:g} and {:g}"
            return f"{noun} {words.format(self.low, self.high)}"
        if self.low > -math.inf:
            return f"{noun} {'of at least' if self.closed else 'above'} {self.low:g}"
        if self.high < math.inf:
            return f"{noun} {'of at most' if self.closed else 'below'} {self.high:g}"
        return noun

    def constrain(self, u: Rows) -> Rows:
        """Map the real line onto the inside of the interval."""
        if self.low > -math.inf and self.high < math.inf:
            return self.low + (self.high - self.low) * jax.nn.sigmoid(u)
        if self.low > -math.inf:
            return self.low + jnp.exp(u)
        return self.high - jnp.exp(-u) if self.high < math.inf else u

    def release(self, x: np.ndarray | float) -> np.ndarray:
        """Invert `constrain`. A value outside the interval gives NaN or an infinity."""
        x = np.asarray(x, float)
        if self == REAL:
            return x
        with np.errstate(all="ignore"):
            above = np.log(x - self.low) if self.low > -math.inf else 0
            below = np.log(self.high - x) if self.high < math.inf else 0
            return np.asarray(above - below)


REAL = Domain()
POSITIVE = Domain(0)
NON_NEGATIVE = Domain(0, closed=True)
PROBABILITY = Domain(0, 1, closed=True)
OPEN_UNIT = Domain(0, 1)
CORRELATION = Domain(-1, 1)
COUNT = Domain(0, closed=True, whole=True)
