"""The sets in which parameters and values must lie."""

import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, TypeVar

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike

if TYPE_CHECKING:
    from numpyro.distributions.constraints import Constraint

Values = TypeVar("Values", np.ndarray, Array)


# NumPyro's constraints would do, but importing NumPyro adds a tenth to a first simulation's time,
# and installs filters for warnings and logging.
@dataclass(frozen=True)
class Domain:
    """An interval of finite numbers. If `closed`, its finite ends belong to it."""

    low: float = -math.inf
    high: float = math.inf
    closed: bool = False
    whole: bool = False

    def holds(self, x: Values) -> Values:
        """Test a NumPy or JAX array, entry by entry. NaN is outside."""
        inside = (x >= self.low if self.closed and self.low > -math.inf else x > self.low) & (
            x <= self.high if self.closed and self.high < math.inf else x < self.high
        )
        return inside & (x == x.round()) if self.whole else inside

    def or_nan(self, x: Array) -> Array:
        """Mark what lies outside, as compiled code cannot raise."""
        return jnp.where(self.holds(x), x, jnp.nan)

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

    def constrain(self, u: float) -> float:
        """Map the real line onto the inside of the interval."""
        if self.low > -math.inf and self.high < math.inf:
            return self.low + (self.high - self.low) * (1 + np.tanh(u / 2)) / 2
        if self.low > -math.inf:
            return self.low + np.exp(u)
        return self.high - np.exp(-u) if self.high < math.inf else u

    def release(self, x: ArrayLike) -> np.ndarray:
        """Invert `constrain`. A value outside the interval gives NaN or an infinity."""
        x = np.asarray(x, float)
        if self == REAL:
            return x
        with np.errstate(all="ignore"):
            above = np.log(x - self.low) if self.low > -math.inf else 0
            below = np.log(self.high - x) if self.high < math.inf else 0
            return np.asarray(above - below)

    def constraint(
        self, low: ArrayLike | None = None, high: ArrayLike | None = None
    ) -> "Constraint":
        """Return NumPyro's constraint, with either end replaced by a value that may be traced."""
        from numpyro.distributions import constraints

        no_low, no_high = (
            low is None and math.isinf(self.low),
            high is None and math.isinf(self.high),
        )
        low, high = self.low if low is None else low, self.high if high is None else high
        if self.whole:
            return constraints.integer_interval(low, high)
        if no_high:
            above = constraints.greater_than_eq if self.closed else constraints.greater_than
            return constraints.real if no_low else above(low)
        if no_low:
            return (constraints.less_than_eq if self.closed else constraints.less_than)(high)
        return (constraints.interval if self.closed else constraints.open_interval)(low, high)


REAL = Domain()
POSITIVE = Domain(0)
NON_NEGATIVE = Domain(0, closed=True)
PROBABILITY = Domain(0, 1, closed=True)
OPEN_UNIT = Domain(0, 1)
CORRELATION = Domain(-1, 1)
COUNT = Domain(0, closed=True, whole=True)
