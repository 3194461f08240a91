"""NumPyro's scalar constraints as the domains of parameters and values: bounds, tests and words."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Bool, Float
from numpyro.distributions import biject_to, constraints
from numpyro.distributions.constraints import Constraint

REAL = constraints.real
POSITIVE = constraints.positive
NON_NEGATIVE = constraints.nonnegative
PROBABILITY = constraints.unit_interval
OPEN_UNIT = constraints.open_interval(0.0, 1.0)
CORRELATION = constraints.open_interval(-1.0, 1.0)
COUNT = constraints.nonnegative_integer


def interval(low: ArrayLike, high: ArrayLike, closed: bool, whole: bool = False) -> Constraint:
    """Return the constraint with these ends, which may be traced, or infinite floats."""
    no_low, no_high = (isinstance(end, float) and math.isinf(end) for end in (low, high))
    if whole:
        return constraints.integer_interval(low, high)
    if no_high:
        above = constraints.greater_than_eq if closed else constraints.greater_than
        return REAL if no_low else above(low)
    if no_low:
        return (constraints.less_than_eq if closed else constraints.less_than)(high)
    return (constraints.interval if closed else constraints.open_interval)(low, high)


def bounds(domain: Constraint) -> tuple[float, float]:
    return getattr(domain, "lower_bound", -math.inf), getattr(domain, "upper_bound", math.inf)


def is_closed(domain: Constraint) -> bool:
    kinds = constraints.greater_than_eq | constraints.less_than_eq | constraints.interval
    closed = domain.is_discrete or isinstance(domain, kinds)
    return closed and not isinstance(domain, constraints.open_interval)


def holds(domain: Constraint, x: Float[ArrayLike, "*row"]) -> Bool[np.ndarray, "*row"]:
    """Test a NumPy or JAX array, entry by entry. Unlike the constraint itself, refuse infinity."""
    with np.errstate(invalid="ignore"):
        return domain(x) & REAL(x)


def describe(domain: Constraint) -> str:
    (low, high), closed = bounds(domain), is_closed(domain)
    noun = "a whole number" if domain.is_discrete else "a finite number"
    if low > -math.inf and high < math.inf:
        words = "from {:g} to {:g}" if closed else "strictly between {:g} and {:g}"
        return f"{noun} {words.format(low, high)}"
    if low > -math.inf:
        return f"{noun} {'of at least' if closed else 'above'} {low:g}"
    return f"{noun} {'of at most' if closed else 'below'} {high:g}" if high < math.inf else noun


def constrain(domain: Constraint, u: ArrayLike, inverse: bool = False) -> np.ndarray:
    """Map the real line between the bounds, or back, in float64. Outside them is not finite."""
    onto = biject_to(interval(*bounds(domain), closed=False))
    with jax.enable_x64(True):
        return np.asarray((onto.inv if inverse else onto)(jnp.asarray(u, float)))
