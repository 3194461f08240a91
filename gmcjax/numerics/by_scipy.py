"""Our gamma and beta functions as calls of SciPy's, which are NaN where it would lose digits."""

from collections.abc import Callable

import numpy as np
from scipy import special

from gmcjax.numerics.host import Numbers

LARGEST_SHAPE = 1e5  # Beyond it SciPy cuts the gamma function's series short.
LEAST = 1e-290  # Smaller numbers are about to underflow.


def _once_for_repeats(tails: Callable[..., Numbers]) -> Callable[..., Numbers]:
    """Where only the shapes vary, they mostly follow a count, which takes few distinct values."""

    def each_kind(x: Numbers, *shapes: Numbers) -> Numbers:
        last = np.broadcast_arrays(*shapes)[-1]
        if x.ndim or last.ndim != 1 or not np.ptp(last) < len(last) / 4:
            return tails(x, *shapes)
        kind = (last - last.min()).astype(int)
        example = np.zeros(kind.max() + 1, int)
        example[kind] = np.arange(len(kind))
        few = [shape[example] for shape in np.broadcast_arrays(*shapes)]
        if any((own.take(kind) != shape).any() for own, shape in zip(few, shapes, strict=True)):
            return tails(x, *shapes)
        return tails(x, *few).take(kind, axis=1)

    return each_kind


@_once_for_repeats
def gamma_tails(log_x: Numbers, a: Numbers) -> Numbers:
    x = np.where(a <= LARGEST_SHAPE, np.exp(log_x), np.nan)
    return _tails(special.gammainc, special.gammaincc, a, x)


@_once_for_repeats
def beta_tails(logit_x: Numbers, a: Numbers, b: Numbers) -> Numbers:
    mirror = logit_x > 0  # As x has no digits left near 1.
    shapes = np.where(mirror, b, a), np.where(mirror, a, b)
    tails = _tails(special.betainc, special.betaincc, *shapes, special.expit(-np.abs(logit_x)))
    return np.where(mirror, tails[::-1], tails)


def log_gamma_from_score(z: Numbers, a: Numbers) -> Numbers:
    z, a = np.broadcast_arrays(z, a)
    x, left, tail = np.empty_like(z), z < 0, special.ndtr(-np.abs(z))
    for side, inverse in (left, special.gammaincinv), (~left, special.gammainccinv):
        x[side] = inverse(a[side], tail[side])
    return np.where((np.minimum(x, tail) > LEAST) & (a <= LARGEST_SHAPE), np.log(x), np.nan)


def _tails(
    lower: Callable[..., Numbers], upper: Callable[..., Numbers], *arguments: Numbers
) -> Numbers:
    below = np.asarray(lower(*arguments))
    above, high = np.asarray(1 - below), below > 0.9
    above[high] = upper(*(x[high] for x in np.broadcast_arrays(*arguments)))
    small = np.where(high, above, below)
    small = np.where(np.minimum(small, arguments[-1]) > LEAST, small, np.nan)
    logs = np.stack([np.log(small), np.log1p(-small)])
    return np.where(high, logs[::-1], logs)
