"""Double precision for public functions, with no change to JAX's global setting."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compute in float64 and return NumPy values, which keep it outside the scope.

    Under a caller's `jit` or `grad`, the caller's precision holds and the result stays traced.
    """

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        leaves = jax.tree.leaves((args, kwargs, jnp.zeros(())))
        if any(isinstance(leaf, jax.core.Tracer) for leaf in leaves):
            return function(*args, **kwargs)
        with jax.enable_x64(True):
            return np.asarray(function(*args, **kwargs))[()]

    return wrapper
