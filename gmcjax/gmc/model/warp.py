"""A column's warp, z = g(score): increasing and piecewise linear, through learned knots."""

from collections.abc import Callable
from typing import Any

import numpy as np
from jaxtyping import Float

from gmcjax.gmc.model.state import AnyArray

KNOTS = 9
STEP = 0.6
MIDDLE = KNOTS // 2
GRID = STEP * (np.arange(KNOTS, dtype=np.float32) - MIDDLE)  # The knots' normal scores.

Knots = Float[AnyArray, "*column knot"]
Values = Float[AnyArray, "*column row"]


def rewarp(x: Values, old: Knots, new: Knots, keep: Callable[[Any], Any] = lambda x: x) -> Values:
    """Follow the broken line through (old, new) knots, extending its ends. Takes NumPy too.

    Compiled code passes `barrier` to `keep` the slopes.
    """
    slope = keep((new[..., 1:] - new[..., :-1]) / (old[..., 1:] - old[..., :-1]))
    y, bend = new[..., :1] + slope[..., :1] * (x - old[..., :1]), slope[..., 1:] - slope[..., :-1]
    for b in range(1, KNOTS - 1):
        y += bend[..., b - 1 : b] * (x - old[..., b : b + 1]).clip(0)
    return y
