"""Indexing that promises to stay in bounds, which compiles to far less code."""

import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike


def look_up(table: Array, index: ArrayLike) -> Array:
    return table.at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)


def take(array: Array, index: Array, axis: int) -> Array:
    return jnp.take_along_axis(
        array, index, axis, mode="promise_in_bounds", wrap_negative_indices=False
    )
