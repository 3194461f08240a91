"""The Metropolis step for the warps, one for each ordered column.

A warp is a sum of ramps. Its terms are the middle knot and the rise of each segment, and z is
linear in them while the scores are held fixed.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Bool, Float

from gmcjax.gmc.model.warp import GRID, KNOTS, MIDDLE, STEP, Knots, Values
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.linalg import apply, cholesky, diagonal, diagonal_of, invert
from gmcjax.numerics.noise import Noise

SLOPE_SHAPE = 4.0  # Slopes are Gamma(shape, shape), and the middle knot is N(0, 1).
LEAST_RISE = 1e-3
STRETCH_SD = 0.25  # An unseen tail is as long as a normal's, to within this log factor.


# Term t other than MIDDLE is the rise between knot t and its neighbour towards the middle.
# The constants are 32-bit: JAX can mistake a 64-bit one for its copy in the other precision.
_PLACE = np.arange(KNOTS, dtype=np.int32) - MIDDLE
_SIDE, _DEPTH, _EYE = np.sign(GRID), np.abs(_PLACE), np.eye(KNOTS, dtype=np.float32)
_INNER = _EYE[MIDDLE + _PLACE - np.sign(_PLACE)]
_TO_TERMS = (_SIDE[:, None] * (_EYE - _INNER) + np.diag(_SIDE == 0)).T
_TO_KNOTS = np.linalg.inv(_TO_TERMS)
_WITHIN = (_DEPTH[:, None] > _DEPTH) * (_SIDE[:, None] * _SIDE >= 0) * np.where(_SIDE, _SIDE, 1)
# A ramp runs from 0 at the inner knot to +-1 at the outer one. The outermost never level off.
_FLOOR = np.array([-np.inf, *[-1] * (MIDDLE - 1), 1, *[0] * MIDDLE], np.float32)[:, None]
_CEILING = np.array([*[0] * MIDDLE, *[1] * MIDDLE, np.inf], np.float32)[:, None]


class WarpSums(NamedTuple):
    """Sums over a column's observed cells, with x the ramps' heights and r the residual.

    All but `cells` are weighted by the cell's precision.
    """

    x: Float[Array, " term"]
    squares: Float[Array, " term"]
    rx: Float[Array, " term"]
    cells: Float[Array, " term"]  # Cells on the sloping part of each ramp.

    @property
    def xx(self) -> Float[Array, "term term"]:
        """Where a ramp is not 0, the ramps between it and the middle stand at their limits."""
        nested = self.x[:, None] * _WITHIN
        return nested + nested.T + diagonal(self.squares)


def sum_ramps(
    z: Values, mean: Values, sd: Values, seen: Bool[Array, " row"], knots: Knots
) -> WarpSums:
    inner, per_rise = barrier((_INNER @ knots, 1 / jnp.where(_SIDE == 0, 1, knots @ _TO_TERMS)))
    x = barrier(jnp.clip((z - inner[:, None]) * per_rise[:, None], _FLOOR, _CEILING))
    sloping = (x > _FLOOR) & (x < _CEILING)
    # One product gives all the sums, and others that go unused. Selecting is vectorised.
    part, precision = np.arange(3)[:, None], 1 / (sd * sd)
    heights = jnp.where(part[:, None] == 2, sloping, x * jnp.where(part[:, None] == 1, x, 1))
    weights = seen * jnp.where(part == 2, 1, precision * jnp.where(part == 1, z - mean, 1))
    sums = (barrier(heights).reshape(-1, len(z)) @ barrier(weights).T).reshape(3, KNOTS, 3)
    return WarpSums(sums[0, :, 0], sums[1, :, 0], sums[0, :, 1], sums[2, :, 2])


def draw_knots(
    forth: Float[Array, " term"], log_uniform: Float[Array, ""], sums: WarpSums, knots: Knots
) -> Knots:
    """Move a column's warp by a Metropolis step with a Newton proposal, scores held fixed.

    Up to a constant, the log density of a move m of the terms is
    -m' quadratic m / 2 - linear' m + sum(power * log(rise + m)).
    """
    is_rise, terms = _SIDE != 0, knots @ _TO_TERMS
    rise = jnp.where(is_rise, terms, 1)
    quadratic = sums.xx + np.diag(~is_rise)
    linear = sums.rx + jnp.where(is_rise, SLOPE_SHAPE / STEP, terms)
    # Each cell adds its slope, as the Jacobian.
    power = jnp.asarray(is_rise * (sums.cells + SLOPE_SHAPE - 1))

    tril = cholesky(quadratic + diagonal(power / rise**2))
    whiten = invert(tril)
    move = apply(whiten.mT, apply(whiten, power / rise - linear) + forth)

    growth, bend = is_rise * move, apply(quadratic, move)
    risen = jnp.maximum(rise + growth, LEAST_RISE)
    tril_back = cholesky(quadratic + diagonal(power / risen**2))
    # The return trip's standardised error, up to its sign.
    back = apply(invert(tril_back), power / risen * (1 + move / risen) - linear)
    gain = power * jnp.log1p(growth / rise) + (forth**2 - back**2) / 2 - (linear + bend / 2) * move
    gain += jnp.log(diagonal_of(tril_back) / diagonal_of(tril))
    gain = jnp.where(risen > LEAST_RISE, gain, -jnp.inf).sum()
    return jnp.where(log_uniform < gain, knots + move @ _TO_KNOTS, knots)


def draw_stretch(noise: Noise, ordered: int) -> Float[Array, "ordered side"]:
    """Draw the tails' lengths from their prior, so that extrapolated fills carry that doubt."""
    return jnp.exp(STRETCH_SD * noise.normal(ordered, 2))
