"""Precision for one function at a time, with no change to JAX's global settings."""

from collections.abc import Callable
from functools import wraps
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike

from gmcjax.arguments import Arguments, Output
from gmcjax.numerics.compiling import quick_jit


def has_tracer(*trees: object) -> bool:
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def is_traced(arguments: object) -> bool:
    """Tell whether the call comes from inside a caller's `jit`, `vmap` or `grad`."""
    return has_tracer(arguments, jnp.zeros(()))


def nestable_jit(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return `quick_jit(function)`, which JAX allows only at top level, or else plain `jit`."""
    inner, outer = jax.jit(function), quick_jit(function)
    return wraps(function)(lambda *args: (inner if is_traced(args) else outer)(*args))


def full_precision(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Keep all 24 bits of float32 in the matrix products, which a GPU would round to 11 (TF32).

    Each product records this as it is traced, so it holds under a caller's `jit`, `vmap` or `grad`.
    """

    @wraps(function)
    def wrapper(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Output:
        with jax.default_matmul_precision("highest"):
            return function(*args, **kwargs)

    return wrapper


def in_float64(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compute in float64 and return NumPy values, which keep it outside the scope.

    Under a caller's `jit` or `grad`, the caller's precision holds and the result stays traced.
    """

    @wraps(function)
    def wrapper(*args: object, **kwargs: object) -> ArrayLike:
        if is_traced((args, kwargs)):
            return full_precision(function)(*args, **kwargs)
        with jax.enable_x64(True):
            return np.asarray(function(*args, **kwargs))[()]

    return wrapper
