"""Batched triangular algebra, in the forms that compile to the least code."""

import math
from collections.abc import Callable
from functools import wraps

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

from gmcjax.numerics.compiling import barrier, on_cpu

Matrices = Float[Array, "*batch dim dim"]
Vectors = Float[Array, "*batch dim"]


def _safely_batched(function: Callable[..., Matrices]) -> Callable[..., Matrices]:
    """On a CPU, hand LAPACK only small batches of matrices.

    From 200,000 operations on, jaxlib shares a batch out to its thread pool and blocks until that
    is done. When as many such calls overlap as there are cores, the process hangs.
    """

    @wraps(function)
    def guarded(*matrices: Matrices) -> Matrices:
        shape = matrices[0].shape
        count, most = math.prod(shape[:-2]), max(1, 90_000 // shape[-1] ** 3)
        if count <= most or not on_cpu():
            return function(*matrices)
        size = max(size for size in range(1, most + 1) if count % size == 0)
        parts = [matrix.reshape(-1, size, *matrix.shape[-2:]) for matrix in matrices]
        return lax.map(lambda each: function(*each), parts).reshape(matrices[-1].shape)

    return guarded


@_safely_batched
def cholesky(matrix: Matrices) -> Matrices:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


@_safely_batched
def divide(matrix: Matrices, tril: Matrices) -> Matrices:
    """Return matrix @ inverse(tril)."""
    return lax.linalg.triangular_solve(tril, matrix, left_side=False, lower=True)


@_safely_batched
def invert(tril: Matrices) -> Matrices:
    return divide(jnp.broadcast_to(np.eye(tril.shape[-1], dtype=tril.dtype), tril.shape), tril)


@_safely_batched
def whitener(matrix: Matrices) -> Matrices:
    """Return the lower triangle W for which W' W is the inverse of `matrix`."""
    return invert(cholesky(matrix))


def draw_normal(precision: Matrices, pull: Vectors, normal: Vectors) -> Vectors:
    """Turn standard normals into a draw from N(precision^-1 pull, precision^-1)."""
    return _draw_normal(precision, pull[..., None, :], normal[..., None, :])[..., 0, :]


@_safely_batched
def _draw_normal(precision: Matrices, pull: Matrices, normal: Matrices) -> Matrices:
    tril = cholesky(precision)
    white = lax.linalg.triangular_solve(tril, pull, lower=True, transpose_a=True)
    return divide(white + normal, tril)


def log_det(triangle: Matrices) -> Float[Array, "*batch"]:
    return barrier(jnp.log(diagonal_of(triangle))).sum(-1)


def diagonal(vector: Vectors) -> Matrices:
    return jnp.where(np.eye(vector.shape[-1], dtype=bool), vector[..., None], 0)


def apply(matrix: Matrices, vector: Vectors) -> Vectors:
    return (matrix * vector[..., None, :]).sum(-1)


def diagonal_of(matrix: Matrices) -> Vectors:
    return jnp.where(np.eye(matrix.shape[-1], dtype=bool), matrix, 0).sum(-1)


def with_jitter(matrix: Matrices) -> Matrices:
    """Raise the diagonal by enough to outweigh float32's rounding in a singular matrix."""
    return matrix * (1 + 1e-5 * np.eye(matrix.shape[-1], dtype=np.float32))
