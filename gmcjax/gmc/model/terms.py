"""The regression layer: products, squares and steps of some columns that shift others.

A column is a parent or a target, never both. So the map from u to z is triangular, its Jacobian
is 1, and one pass gives the targets. These functions take NumPy's arrays as well as JAX's.
"""

from collections.abc import Callable, Sequence
from functools import reduce

import numpy as np
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.state import AnyArray, Parameters, Terms
from gmcjax.gmc.model.warp import GRID, Knots, rewarp
from gmcjax.numerics.compiling import barrier

WIDEST = 4.0  # A feature levels off at this normal score, so that no square runs away.
SLAB_SD = 0.5  # Of a coefficient that is not 0. Features have variance 1, and z about that.

Latent = Float[AnyArray, "latent row"]
Features = Float[AnyArray, "slot row"]


def features(terms: Terms, z: Latent, knots: Knots) -> Features:
    """Return each slot's product of two factors, given a z that is right in the parents."""
    xp, ordered = z.__array_namespace__(), len(knots)
    keep: Callable[[AnyArray], AnyArray] = (lambda x: x) if xp is np else barrier
    parents = z[terms.parent]
    score = parents
    if ordered:
        score = rewarp(parents, knots[terms.parent.clip(max=ordered - 1)], GRID, keep)
    if ordered < len(z):  # A utility's score is its lead over its best rival.
        rivals = (xp.where(terms.rivals[:, a, None], z[a], 0) for a in range(ordered, len(z)))
        lead = parents - reduce(xp.maximum, rivals, xp.zeros((), z.dtype))
        score = xp.where(terms.parent[:, None] < ordered, score, lead)
    value = keep(keep(values(keep(score), terms.staircase))[terms.factor])
    cut, slope, jump, level = terms.basis[..., None]
    first, second = keep(level + slope * value + xp.where(value > cut, jump, 0))
    return first * second - terms.centre[:, None]


def values(
    score: Float[AnyArray, "parent row"], staircase: Float[AnyArray, "2 parent stair"]
) -> Float[AnyArray, "parent row"]:
    """A level acts through its value, wherever in its cell the latent score lies."""
    xp, (cuts, rises) = score.__array_namespace__(), staircase.mT[..., None]
    level = rises[0] + sum(
        xp.where(score > a, b, 0) for a, b in zip(cuts[1:], rises[1:], strict=True)
    )
    return xp.where(rises[1] == 0, score.clip(-WIDEST, WIDEST), level)


def offset(
    terms: Terms,
    x: Features,
    slopes: Sequence[Float[AnyArray, "group varying"] | None],
    group: Int[AnyArray, "grouping row"],
) -> Latent:
    """Return what the features add to z. The first slots' coefficients may vary by group."""
    reach = (terms.target == np.arange(terms.rivals.shape[1])[:, None]).astype(x.dtype)
    total = reach * terms.coefficient @ x
    for slope, member in zip(slopes, group, strict=True):
        if slope is not None:
            varying = slope.shape[1]
            total = total + reach[:, :varying] @ (slope[member].T * x[:varying])
    return total


def in_use(terms: Terms, varying: int) -> Bool[AnyArray, " slot"]:
    return (terms.coefficient != 0) | (np.arange(len(terms.target)) < varying)


def feeding(terms: Terms, varying: int) -> Bool[AnyArray, " latent"]:
    """Tell on which entries the terms in use depend."""
    places = np.arange(len(terms.parent))[:, None, None]
    read = ((terms.factor == places) & in_use(terms, varying)).any((1, 2))
    itself = terms.parent[:, None] == np.arange(terms.rivals.shape[1])
    return ((itself | terms.rivals) & read[:, None]).any(0)


def offset_at(parameters: Parameters, z: Latent, group: Int[AnyArray, "grouping row"]) -> Latent:
    assert parameters.terms is not None
    x = features(parameters.terms, z, parameters.knots)
    return offset(parameters.terms, x, parameters.slopes, group)
