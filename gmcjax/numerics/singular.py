"""Covariance matrices that may be singular: their null space, and a factor that has no jitter.

Concrete matrices are checked and factored once, by NumPy in float64. Traced ones go through the
same steps in JAX, where a fault gives NaN.
"""

from collections.abc import Sequence
from functools import partial
from types import ModuleType
from typing import Any, Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jaxtyping import ArrayLike, Bool, Float

from gmcjax.arguments import real_number
from gmcjax.errors import GmcjaxError
from gmcjax.numerics.precision import full_precision, has_tracer

Matrices = Float[Any, "*batch dim dim"]  # NumPy's or JAX's.
Vectors = Float[Any, "*batch dim"]
Numbers = Float[Any, "*batch"]
Normals = Float[Any, "dim constraint"]


class Factor(NamedTuple):
    whitener: Matrices  # W, where W' W is a generalised inverse of the covariance.
    across: Matrices  # The orthogonal projector onto the null space.
    rank: Numbers
    log_det: Numbers  # Of the eigenvalues that are not zero.


def epsilon(*arrays: Numbers) -> float:
    """Return the machine epsilon of the coarsest of some arrays."""
    kinds = [array.dtype for array in arrays if jnp.issubdtype(array.dtype, jnp.floating)]
    return max(float(jnp.finfo(kind).eps) for kind in [np.float64, *kinds])


def negligible(eps: float) -> float:
    """Return the eigenvalue of a correlation matrix below which it counts as zero."""
    return eps ** (2 / 3)


def slack(eps: float) -> float:
    """Return the relative error that rounding or printing can explain."""
    return max(eps**0.5, 1e-5)


def as_array(name: str, value: object) -> Numbers:
    """Return numbers as a NumPy array in their own precision, unless they are traced."""
    if has_tracer(value):
        return jnp.asarray(value) * 1.0
    try:
        array = np.asarray(value)
        array = array if jnp.issubdtype(array.dtype, jnp.floating) else array.astype(float)
    except (TypeError, ValueError) as error:
        raise GmcjaxError(f"{name} must be an array of numbers: {error}.") from error
    refuse(name, ~np.isfinite(array), "is NaN or infinite. Give a finite number.")
    return array


def as_matrices(name: str, value: object) -> Matrices:
    matrix = as_array(name, value)
    if matrix.ndim < 2 or not 0 < matrix.shape[-1] == matrix.shape[-2]:
        raise GmcjaxError(f"{name} must be square in its last two axes, not {matrix.shape}.")
    return matrix


def refuse(name: str, bad: Bool[Any, "*batch"], fault: str) -> None:
    """Raise for the first entry that is `bad`. Traced entries cannot be judged."""
    if not has_tracer(bad) and np.any(bad):
        place = np.argwhere(bad)[0].tolist() if np.ndim(bad) else ""
        raise GmcjaxError(f"{name}{place} {fault}")


def qr(
    matrix: Matrices, mode: Literal["reduced", "complete"] = "reduced"
) -> tuple[Matrices, Matrices]:
    """Return the QR decomposition, by NumPy unless the matrix is traced."""
    return _traced_qr(matrix, mode) if has_tracer(matrix) else np.linalg.qr(matrix, mode)


@partial(jax.custom_jvp, nondiff_argnums=(1,))
def _traced_qr(matrix: Matrices, mode: str) -> tuple[Matrices, ...]:
    return tuple(jnp.linalg.qr(matrix, mode))


@_traced_qr.defjvp
@full_precision
def _traced_qr_jvp(mode: str, primals: tuple[Matrices], tangents: tuple[Matrices]) -> tuple:
    # JAX's own rule states no precision, and may be traced after the caller's scope has ended.
    return jax.jvp(partial(_traced_qr.fun, mode=mode), primals, tangents)


def _standardise(xp: ModuleType, matrix: Matrices, eps: float) -> tuple[Matrices, Vectors]:
    """Scale to unit variances, so that the rank does not depend on each coordinate's units."""
    variance = xp.abs(xp.diagonal(matrix, axis1=-2, axis2=-1))
    largest = variance.max(-1, keepdims=True)
    # A variance that may be mere rounding error is not blown up.
    scale = xp.sqrt(xp.where(variance > 4 * eps * largest, variance, largest + (largest == 0)))
    scale = scale if xp is np else lax.stop_gradient(scale)
    return matrix / scale[..., None] / scale[..., None, :], scale


def check_covariance(
    name: str, matrix: Matrices, eps: float, rows: Sequence[str] | None = None
) -> None:
    """Refuse what is not symmetric or has a clearly negative eigenvalue. `rows` name a batch."""
    matrix = np.asarray(matrix, float)
    unit, _ = _standardise(np, matrix, eps)
    asymmetry = np.abs(unit - unit.mT)
    wrong = np.maximum(asymmetry.max((-2, -1)), -np.linalg.eigvalsh(unit)[..., 0]) > slack(eps)
    if not wrong.any():
        return
    at = tuple(np.argwhere(np.atleast_1d(wrong))[0].tolist())[: wrong.ndim]
    where = f"{name}{list(at) or ''}" if rows is None else f"{name}, {rows[at[0]]},"
    if asymmetry[at].max() > slack(eps):
        i, j = np.unravel_index(asymmetry[at].argmax(), matrix.shape[-2:])
        raise GmcjaxError(
            f"{where} is not symmetric: row {i}, column {j} has {matrix[at][i, j]:g}, but row {j}, "
            f"column {i} has {matrix[at][j, i]:g}. Correct one of them."
        )
    values, vectors = np.linalg.eigh(matrix[at])
    raise GmcjaxError(
        f"{where} has the negative eigenvalue {values[0]:.3g}, mostly along its row "
        f"{np.abs(vectors[:, 0]).argmax()}, so it is no covariance. Correct it, give it with more "
        "digits, or repair it with gx.distributions.nearest_positive_definite."
    )


@full_precision
def factorise(name: str, covariance: Matrices, normals: Normals | None, eps: float) -> Factor:
    """Factor a covariance whose null space is spanned by `normals`, or else is to be found."""
    if not has_tracer(covariance):
        check_covariance(name, covariance, eps)
    if not has_tracer(covariance, normals):
        return _factorise(np, name, np.asarray(covariance, float), normals, eps)
    # One matrix at a time: large batches can hang jaxlib's LAPACK calls (see linalg.py).
    batch, shape = covariance.shape[:-2], covariance.shape[-2:]
    flat = jnp.reshape(covariance, (-1, *shape)).astype(float)
    parts = lax.map(lambda matrix: _factorise(jnp, name, matrix, normals, eps), flat)
    return jax.tree.map(lambda part: part.reshape(batch + part.shape[1:]), parts)


def _factorise(
    xp: ModuleType, name: str, covariance: Matrices, normals: Normals | None, eps: float
) -> Factor:
    """Fill the null space with unit variance, and take an ordinary Cholesky factor.

    For any U that completes the range of C, the inverse of M = C + U U' is a generalised inverse
    of C, the columns of Z = M^-1 U span the null space, and the pseudo-determinant is
    det(M) det(Z' Z). So U needs no gradient, and none passes through an eigendecomposition.
    """
    unit, scale = _standardise(xp, covariance, eps)
    valid = xp.abs(unit - unit.mT).max((-2, -1)) <= slack(eps)
    unit = (unit + unit.mT) / 2
    if normals is None:
        values, vectors = xp.linalg.eigh(unit if xp is np else lax.stop_gradient(unit))
        null = values <= xp.maximum(negligible(eps), 8 * eps * values[..., -1:])
        valid &= values[..., 0] >= -slack(eps)
    else:
        vectors = qr(scale[..., None] * normals)[0]
        null = xp.ones((*scale.shape[:-1], normals.shape[-1]), bool)
        leak = xp.abs(unit @ vectors).max((-2, -1), initial=0) > slack(eps)
        fault = "has variance across the constraints. Use ConstrainedNormal.conditioned for that."
        refuse(name, leak, fault)
        valid &= ~leak
    filling = vectors * null[..., None, :]
    filled = unit + filling @ filling.mT
    if xp is np:
        flat = np.linalg.eigvalsh(filled)[..., 0] <= 4 * eps
        refuse(name, flat, "is singular beyond the constraints. State all of them, or none.")
    lower = xp.linalg.cholesky(filled)
    inverse = xp.linalg.inv(lower)
    if normals is None:
        vectors = xp.where(null[..., None, :], inverse.mT @ (inverse @ filling), vectors)
    # The null columns come first, so the first columns of the basis span them.
    basis, upper = qr(vectors / scale[..., None])
    heights = xp.where(null, xp.abs(xp.diagonal(upper, axis1=-2, axis2=-1)), 1)
    pivots = xp.diagonal(lower, axis1=-2, axis2=-1) * scale
    log_det = 2 * (xp.log(pivots).sum(-1) + xp.log(heights).sum(-1))
    return Factor(
        xp.where(valid[..., None, None], inverse / scale[..., None, :], xp.nan),
        (basis * null[..., None, :]) @ basis.mT,
        scale.shape[-1] - null.sum(-1),
        log_det,
    )


def is_positive_definite(matrix: Float[ArrayLike, "*batch dim dim"]) -> Bool[Any, "*batch"]:
    """Tell whether a matrix is symmetric, with eigenvalues positive beyond rounding error.

    A singular covariance is not, even if rounding happens to let its Cholesky factor exist.
    """
    square = as_matrices("matrix", matrix)
    xp, eps = jnp if has_tracer(square) else np, epsilon(square)
    unit, _ = _standardise(xp, xp.asarray(square, float), eps)
    symmetric = xp.abs(unit - unit.mT).max((-2, -1)) <= slack(eps)
    return symmetric & (xp.linalg.eigvalsh(unit)[..., 0] > negligible(eps))


def nearest_positive_definite(
    matrix: Float[ArrayLike, "*batch dim dim"], floor: float | None = None
) -> Float[np.ndarray, "*batch dim dim"]:
    """Return the nearest symmetric matrix, in Frobenius norm, with no eigenvalue below `floor`.

    By default a positive definite matrix stays as it is, and for any other the floor is just high
    enough to survive JAX's current precision.
    """
    square = as_matrices("matrix", matrix)
    middle = (np.asarray(square, float) + square.mT) / 2
    values, vectors = np.linalg.eigh(middle)
    least: Any = floor if floor is None else real_number("floor", floor)
    if floor is None:
        working = float(jnp.finfo(jnp.result_type(float)).eps)
        size = np.abs(values).max(-1, keepdims=True)
        least = max(2 * negligible(epsilon(square)), 16 * working) * (size + (size == 0))
        least = np.where(is_positive_definite(middle.astype(square.dtype))[..., None], 0, least)
    lift = (vectors * np.maximum(least - values, 0)[..., None, :]) @ vectors.mT
    return (middle + (lift + lift.mT) / 2).astype(square.dtype)
