"""Degrees of freedom in a linear mixed model, and the covariance of its variance components.

Both come from the expected REML information (Giesbrecht and Burns, 1985). Unlike the observed
information it stays valid where a variance is estimated as zero, and a balanced design gets the
between-group and within-group degrees of freedom of its analysis of variance.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float


class Group(NamedTuple):
    """Rows of covariance Z (sum over k of components[k] patterns[k]) Z' + residual I."""

    fixed: Float[np.ndarray, "row term"]
    random: Float[np.ndarray, "row effect"]  # Z.
    patterns: Float[np.ndarray, "component effect effect"]


class Satterthwaite(NamedTuple):
    fixed_df: Float[np.ndarray, " term"]
    fixed_covariance: Float[np.ndarray, "term term"]
    component_df: Float[np.ndarray, " component"]  # The contrasts that inform it, if a variance.
    component_covariance: Float[np.ndarray, "component component"]


def satterthwaite(
    groups: Iterable[Group],
    components: Float[np.ndarray, " component"],
    residual: float,
    estimated: Bool[np.ndarray, " component"],
) -> Satterthwaite:
    """Return what the design and the estimated variances imply, for independent groups."""
    totals = [np.zeros(())] * 5
    for group in groups:
        parts = _sums(group, np.append(components, residual))
        totals = [total + part for total, part in zip(totals, parts, strict=True)]
    precision, first, second, trace, products = totals

    # With P the REML projection and V[k] the derivatives of V, these become tr(P V[k]) and
    # tr(P V[k] P V[l]), which is twice the information.
    covariance = _inverse(precision)
    change = covariance @ first
    trace = trace - np.einsum("kii->k", change)
    products = products - 2 * np.einsum("ij,klji->kl", covariance, second)
    products += np.einsum("kij,lji->kl", change, change)

    doubt, free = np.zeros_like(products), np.ix_(*[np.append(estimated, True)] * 2)
    doubt[free] = 2 * _inverse(products[free])
    slopes = np.einsum("kij,ji->ik", change, covariance)
    fixed_df = 2 * np.diag(covariance) ** 2 / ((slopes @ doubt) * slopes).sum(1)
    return Satterthwaite(fixed_df, covariance, (trace**2 / np.diag(products))[:-1], doubt[:-1, :-1])


def _sums(group: Group, variances: Float[np.ndarray, " variance"]) -> tuple[np.ndarray, ...]:
    """With W = V^-1, return X'WX, X'W V[k] WX, X'W V[k] W V[l] WX, tr W V[k], tr W V[k] W V[l]."""
    # A rotation leaves all but a few rows with no design, so no matrix is of rows by rows.
    rotated = np.linalg.qr(np.hstack([group.fixed, group.random]), mode="r")
    x, z = np.split(rotated, [group.fixed.shape[1]], axis=1)
    derivatives = np.concatenate([z @ group.patterns @ z.T, np.eye(len(z))[None]])
    weight = np.linalg.inv(np.tensordot(variances, derivatives, 1))
    weighted, ratios = weight @ x, weight @ derivatives
    moved = derivatives @ weighted
    trace, products = np.einsum("kii->k", ratios), np.einsum("kij,lji->kl", ratios, ratios)
    plain_rows = len(group.fixed) - len(rotated)
    trace[-1] += plain_rows / variances[-1]
    products[-1, -1] += plain_rows / variances[-1] ** 2
    second = moved.transpose(0, 2, 1)[:, None] @ (weight @ moved)
    return x.T @ weighted, weighted.T @ moved, second, trace, products


def _inverse(matrix: Float[np.ndarray, "dim dim"]) -> Float[np.ndarray, "dim dim"]:
    """Invert whatever the columns' units. Components that duplicate each other share a variance."""
    scale = np.sqrt(np.outer(np.diag(matrix), np.diag(matrix)))
    return np.linalg.pinv(matrix / scale, hermitian=True) / scale
