"""JAX keys from a NumPy generator, which is a run's one source of randomness."""

from collections.abc import Callable

import numpy as np
from jaxtyping import UInt32

from gmcjax.arguments import Output
from gmcjax.numerics.draws import GENERATOR

Words = UInt32[np.ndarray, "*key 2"]
USUAL_GENERATOR = "threefry2x32"


def key_words(rng: np.random.Generator, *shape: int) -> Words:
    return rng.integers(2**32, size=(*shape, 2), dtype=np.uint32)


def with_best_generator(attempt: Callable[[str], Output]) -> Output:
    """Try the faster generator first. Some samplers, such as Poisson's, take only the usual one."""
    try:
        return attempt(GENERATOR)
    except (NotImplementedError, TypeError, ValueError):
        return attempt(USUAL_GENERATOR)
