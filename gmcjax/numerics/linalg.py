"""Batched triangular algebra, in the forms that compile to the least code."""

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float

Matrices = Float[Array, "*batch dim dim"]
Vectors = Float[Array, "*batch dim"]


def cholesky(matrix: Matrices) -> Matrices:
    return lax.linalg.cholesky(matrix, symmetrize_input=False)


def invert(tril: Matrices) -> Matrices:
    identity = jnp.broadcast_to(np.eye(tril.shape[-1], dtype=tril.dtype), tril.shape)
    return lax.linalg.triangular_solve(tril, identity, left_side=True, lower=True)


def log_det(triangle: Matrices) -> Float[Array, "*batch"]:
    return jnp.log(jnp.where(np.eye(triangle.shape[-1], dtype=bool), triangle, 1)).sum((-2, -1))


def diagonal(vector: Vectors) -> Matrices:
    return jnp.where(np.eye(vector.shape[-1], dtype=bool), vector[..., None], 0)


def apply(matrix: Matrices, vector: Vectors) -> Vectors:
    return (matrix * vector[..., None, :]).sum(-1)
