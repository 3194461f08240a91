"""Double precision for public functions, with no change to JAX's global setting."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from gmcjax.numerics.compiling import quick_jit


def is_traced(arguments: Any) -> bool:
    """Tell whether the call comes from inside a caller's `jit`, `vmap` or `grad`."""
    leaves = jax.tree.leaves((arguments, jnp.zeros(())))
    return any(isinstance(leaf, jax.core.Tracer) for leaf in leaves)


def nestable_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `quick_jit(function)`, which JAX allows only at top level, or else plain `jit`."""
    inner, outer = jax.jit(function), quick_jit(function)
    return wraps(function)(lambda *args: (inner if is_traced(args) else outer)(*args))


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compute in float64 and return NumPy values, which keep it outside the scope.

    Under a caller's `jit` or `grad`, the caller's precision holds and the result stays traced.
    """

    @wraps(function)
    def wrapper(*args: Any, **kwargs: Any) -> Any:
        if is_traced((args, kwargs)):
            return function(*args, **kwargs)
        with jax.enable_x64(True):
            return np.asarray(function(*args, **kwargs))[()]

    return wrapper
