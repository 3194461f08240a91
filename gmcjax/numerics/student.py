"""A Student-t variable from its normal score, and back, with no equation to solve.

Call log(1 + t^2 / df) the depth. The root of df times the depth is nearly the normal score, and the
log of their ratio is a gentle surface. One polynomial covers it to 11 digits, for every df and for
every depth that a float can reach. A second covers the way back.
"""

from functools import cache
from types import ModuleType
from typing import Any

import jax.numpy as jnp
import numpy as np
from numpy.polynomial import chebyshev
from scipy import special

from gmcjax.numerics import surface
from gmcjax.numerics.rowwise import rowwise
from gmcjax.numerics.scores import FAR, LOG_ROOT_TWO_PI, Rows
from gmcjax.numerics.surface import Grid

_NODES = chebyshev.chebpts1(40)
# The square's axes crowd where the surfaces bend. These values need the fewest terms.
_KNEE, _DEEPEST = 12.0, 1800.0
_FEW, _MANY = 1e-3, 3.0
_SPAN = 1 - (1 + _DEEPEST / _KNEE) ** -0.5
_SHALLOW = 1e-16  # Below this depth, t is proportional to its score.
_SHIFT = 2 / np.pi  # Near 0, the score is about t sqrt(df / (df + _SHIFT)).


@rowwise
def score_from_t(t: Rows, df: Rows) -> Rows:
    depth = _depth(t, df)
    root = jnp.where(depth < _SHALLOW, t, jnp.sign(t) * jnp.sqrt(df * jnp.maximum(depth, _SHALLOW)))
    ratio = jnp.exp(surface.height(_to_score, _along_df(df), _along_depth(depth, jnp)))
    return jnp.clip(root * ratio * jnp.sqrt(df / (df + _SHIFT)), -FAR, FAR)


@rowwise
def t_from_score(z: Rows, df: Rows) -> Rows:
    z = jnp.clip(z, -FAR, FAR)
    square = z * z * (1 / df)
    stretch = _stretch(square, df, jnp)
    stretch *= jnp.exp(surface.height(_to_t, _along_df(df), _along_depth(square * stretch, jnp)))
    depth = jnp.maximum(square * stretch, _SHALLOW)
    return z * jnp.sqrt(stretch * -jnp.expm1(-depth) / depth) * jnp.exp(depth / 2)


@rowwise
def t_log_density(t: Rows, df: Rows) -> Rows:
    # At the peak, the density is the normal's times the slope of the score.
    log_ratio = surface.height(_at_peak, _along_df(df), jnp.zeros_like(df))
    return log_ratio - jnp.log1p(_SHIFT / df) / 2 - LOG_ROOT_TWO_PI - (df + 1) / 2 * _depth(t, df)


def _depth(t: Rows, df: Rows) -> Rows:
    size = jnp.abs(t) * (1 / jnp.sqrt(df))
    far = size > 1e9  # The square could overflow, and 1 no longer counts beside it.
    return jnp.where(far, 2, 1) * jnp.log1p(jnp.where(far, size - 1, jnp.where(far, 0, size) ** 2))


def _stretch(square: Any, df: Any, xp: ModuleType) -> Any:  # noqa: ANN401 (NumPy's or JAX's)
    """Return the depth over `square`, which is z^2 / df, to within a fifth."""
    return 1 + _SHIFT / df / xp.sqrt(1 + square * ((1 + 1 / df) / (2 * np.pi)))


def _along_depth(depth: Any, xp: ModuleType) -> Any:  # noqa: ANN401
    return (1 - 1 / xp.sqrt(1 + xp.minimum(depth, _DEEPEST) * (1 / _KNEE))) * (2 / _SPAN) - 1


def _along_df(df: Rows) -> Rows:
    return jnp.clip(
        1 - jnp.log((df + _FEW) / (df + _MANY)) * float(2 / np.log(_FEW / _MANY)), -1, 1
    )


def _nodes() -> tuple[Grid, Grid]:
    """Return the df and the depth at the square's nodes."""
    share = (_FEW / _MANY) ** ((1 - _NODES) / 2)
    depth = _KNEE * ((1 - _SPAN * (_NODES + 1) / 2) ** -2 - 1)
    return ((share * _MANY - _FEW) / (1 - share))[:, None], depth[None]


def _square(df: Grid, depth: Grid) -> Grid:
    """Return z^2 / df, by the trapezoid rule for the mass within the depth and for that beyond.

    The depth's density is proportional to exp(-df depth / 2) / sqrt(1 - exp(-depth)). SciPy's own
    functions underflow long before the deepest node.
    """
    half, reach = df[..., None] / 2, depth[..., None]
    logit = np.arange(-80, 36, 0.25)
    place = reach * special.expit(logit)
    weight = place * special.expit(-logit) / np.sqrt(-np.expm1(-place))
    within = (np.exp(-half * place) * weight).sum(-1)
    step = np.exp(np.arange(-48, 4, 0.25))
    beyond = (np.exp(-step) * step / half / np.sqrt(-np.expm1(-reach - step / half))).sum(-1)
    log_beyond = np.log(beyond) - df * depth / 2
    total = within + np.exp(log_beyond)
    central = 2 * special.erfinv(within / total) ** 2
    outer = special.ndtri_exp(log_beyond - np.log(2 * total)) ** 2
    return np.where(within < total / 2, central, outer) / df


@cache
def _to_score() -> Grid:
    df, depth = _nodes()
    log_ratio = np.log(_square(df, depth) / depth * (1 + _SHIFT / df)) / 2
    return surface.interpolate(_NODES[None], log_ratio)


def _at_peak() -> Grid:
    return _to_score() @ (-1.0) ** np.arange(len(_NODES))[:, None]


@cache
def _to_t() -> Grid:
    df, wanted = _nodes()
    depth = rough = wanted
    for _ in range(3):  # Move the depths until their rough values are near the nodes.
        depth = depth * wanted / rough
        square = _square(df, depth)
        rough = square * _stretch(square, df, np)
    return surface.interpolate(_along_depth(rough, np), np.log(depth / rough))
