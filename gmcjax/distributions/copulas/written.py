"""A copula known only by a log density that the user wrote, as frugalCopyla takes it."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp

from gmcjax.distributions.copulas.base import Copula, Params
from gmcjax.numerics.domains import REAL, Domain
from gmcjax.numerics.scores import Rows, normal_cdf

# The functions of `gmcjax.copula_lpdfs` that stand for a family, and so keep its exact sampler.
OWN_DENSITIES: dict[Callable[..., Rows], type[Copula]] = {}


@dataclass(frozen=True, kw_only=True)
class Written(Copula):
    """`function(quantiles, parameters, **misc)` gives one row's log density from two dicts."""

    function: Callable[..., Any] = field(compare=False)
    members: tuple[str, ...]
    keys: tuple[str, ...]
    misc: Mapping[str, Any] = field(compare=False)
    # Nothing tells whether two functions agree, so compiled code is never shared between them.
    identity: object = field(default_factory=object, repr=False)

    def shared(self) -> dict[str, Domain]:
        return dict.fromkeys(self.keys, REAL)

    def absorb(self, scores: Mapping[int, Rows], params: Params) -> tuple[Rows, None]:
        def one_row(*row: Rows) -> Rows:
            limits = jnp.finfo(row[0].dtype)
            quantiles = (jnp.clip(normal_cdf(z), limits.tiny, 1 - limits.epsneg) for z in row)
            by_name = dict(zip(self.members, quantiles, strict=False))
            by_key = dict(zip(self.keys, row[self.size :], strict=True))
            return jnp.asarray(self.function(by_name, by_key, **self.misc), float).reshape(())

        columns = jnp.broadcast_arrays(
            *(scores[i] for i in range(self.size)), *(params[key] for key in self.keys)
        )
        return jnp.vectorize(one_row)(*columns), None
