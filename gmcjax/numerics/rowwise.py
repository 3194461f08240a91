"""Cheap gradients for a function that treats each row on its own."""

from collections.abc import Callable, Sequence
from functools import wraps
from inspect import signature
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array
from jax.custom_derivatives import SymbolicZero

from gmcjax.numerics.compiling import barrier


def rowwise(function: Callable[..., Array]) -> Callable[..., Array]:
    """Differentiate a function of broadcast floats by its slopes, each found in forward mode.

    Reverse mode would compile a sum over the rows for each use of a shared argument, and XLA would
    repeat the whole backward pass inside every one.
    """
    inner = jax.jit(function)
    outer = jax.custom_jvp(inner)

    def rule(primals: Sequence[Array], changes: Sequence[Any]) -> tuple[Array, Array]:
        moving = {i: x for i, x in enumerate(primals) if not isinstance(changes[i], SymbolicZero)}
        value, push = jax.linearize(
            lambda xs: inner(*(dict(enumerate(primals)) | xs).values()), moving
        )
        units = ({j: jnp.full_like(x, i == j) for j, x in moving.items()} for i in moving)
        first, *rest = (
            barrier(push(unit)) * changes[i] for i, unit in zip(moving, units, strict=True)
        )
        return barrier(value), barrier(sum(rest, first))

    outer.defjvp(rule, symbolic_zeros=True)

    @wraps(function)
    def wrapper(*args: Array, **kwargs: Array) -> Array:
        arguments = signature(function).bind(*args, **kwargs).args
        dtype = jnp.result_type(*arguments, 1.0)
        return outer(*(jnp.asarray(x, dtype) for x in arguments))

    return wrapper
