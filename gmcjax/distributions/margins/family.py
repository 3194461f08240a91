"""What a margin's family must provide."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

import numpy as np

from gmcjax.numerics.domains import Domain
from gmcjax.numerics.scores import Rows

Guess = Mapping[str, float | tuple[float, float]]


@dataclass(frozen=True, eq=False)
class Family:
    """A univariate family. Its three functions take an array, then the parameters by name.

    `value(z)` is the least x whose normal score reaches z. `score(x)` is Phi^-1(F(x)); a discrete
    family's is -FAR below its support and FAR at its top. `log_density(x)` is a log mass if the
    family is discrete.
    """

    name: str
    domains: Mapping[str, Domain]
    support: Domain
    value: Callable[..., Rows]
    score: Callable[..., Rows]
    log_density: Callable[..., Rows]
    # Rough values of the parameters, from a sample. One in the data's units comes with its spread.
    guess: Callable[[np.ndarray], Guess] = field(default=lambda x: {})
    # The parameters that set the support, which a fit leaves as stated.
    held: tuple[str, ...] = ()
    # A condition on several parameters at once: a test by row, and its wording.
    rule: tuple[Callable[..., Rows | bool], str] | None = None

    @property
    def discrete(self) -> bool:
        return self.support.whole
