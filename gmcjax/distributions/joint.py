"""A copula and its margins as a NumPyro distribution."""

from collections.abc import Sequence
from functools import reduce
from operator import and_

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Bool, Float
from numpyro import distributions as dist
from numpyro.distributions import Distribution, biject_to, constraints
from numpyro.distributions.transforms import Transform

from gmcjax.distributions import sklar
from gmcjax.distributions.copulas.base import Copula, Parameter
from gmcjax.distributions.margins import catalogue, discrete, from_numpyro
from gmcjax.distributions.sklar import Margin
from gmcjax.errors import GmcjaxError
from gmcjax.numerics.draws import Key
from gmcjax.numerics.scores import Rows

Vectors = Float[Array, "*batch member"]


class Joint(Distribution):
    """The law of a vector whose entries have these margins and are tied by this copula.

    A discrete entry is a whole number held as a float. Under `jit`, where nothing can be checked,
    a parameter outside its domain gives NaN.

    Args:
        copula: A copula of `gx.copulas` with a member for each margin, such as `Clayton(2)`.
        margins: NumPyro distributions of single numbers, each with a CDF or of a family that a
            spec can name. Their batch shapes broadcast with those of the parameters.
        validate_args: As in NumPyro.
        **parameters: The copula's, such as `theta=2`. With over two members, `rho` lists the pairs
            in the order (1, 2), (1, 3), ..., (2, 3), ....
    """

    pytree_data_fields = ("margins", "_parameters")
    pytree_aux_fields = ("copula",)

    def __init__(
        self,
        copula: Copula,
        margins: Sequence[Distribution],
        *,
        validate_args: bool | None = None,
        **parameters: Parameter,
    ) -> None:
        if not isinstance(copula, Copula):
            raise GmcjaxError(f"copula must be such as gx.copulas.Clayton(2), not {copula!r}.")
        if not isinstance(margins, Sequence) or len(margins) != copula.size:
            raise GmcjaxError(f"margins must list {copula.size} distributions, one per member.")
        self.copula, self.margins = copula, tuple(margins)
        self._parameters = copula.arrange(parameters)
        self._margins()  # Refuse a margin now, not at the first draw.
        shapes = [*(law.batch_shape for law in margins), *map(jnp.shape, self._parameters)]
        super().__init__(jnp.broadcast_shapes(*shapes), (copula.size,), validate_args=validate_args)

    @property
    def support(self) -> "_Supports":
        return _Supports([law.support for law in self.margins])

    @property
    def has_rsample(self) -> bool:
        return not self.is_discrete

    def sample(self, key: Key, sample_shape: tuple[int, ...] = ()) -> Vectors:
        noise = jax.random.normal(key, (self.copula.size, *sample_shape, *self.batch_shape))
        scores = self.copula.draw_all(dict(enumerate(noise)), self.copula.by_slot(self._parameters))
        return jnp.stack([m.value(z) for m, z in zip(self._margins(), scores, strict=True)], -1)

    def log_prob(self, value: Float[ArrayLike, "*batch member"]) -> Float[Array, "*batch"]:
        """Return the log density, or -inf outside the support. Discrete entries count by mass."""
        x = jnp.asarray(value, float)
        if x.shape[-1:] != self.event_shape:
            raise GmcjaxError(f"value needs a last axis of {self.copula.size}, not {x.shape}.")
        x = jnp.broadcast_to(x, jnp.broadcast_shapes(x.shape, self.shape()))
        params = self.copula.by_slot(self._parameters)
        total = sklar.log_density(self.copula, self._margins(), jnp.unstack(x, axis=-1), params)
        return jnp.where(self.support(x), total, -jnp.inf)

    def _margins(self) -> list[Margin]:
        return [_margin(f"margins[{index}]", law) for index, law in enumerate(self.margins)]


def _margin(where: str, law: Distribution) -> Margin:
    """Prefer our own family, which has a quantile function and keeps both tails."""
    if not isinstance(law, Distribution) or law.event_shape:
        raise GmcjaxError(f"{where} must be a law of one number, as dist.Gamma(2, 2), not {law!r}.")
    while isinstance(law, dist.ExpandedDistribution):
        law = law.base_dist
    kind, base = type(law), law
    if kind in (dist.CategoricalProbs, dist.CategoricalLogits):
        logits = jnp.maximum(jnp.asarray(law.logits, float), discrete.NEVER)
        family = discrete.categorical("logits", logits.shape[-1])
        return Margin(family, dict(zip(family.domains, jnp.unstack(logits, axis=-1), strict=True)))
    if kind.__name__ in ("ZeroInflatedProbs", "ZeroInflatedLogits"):
        base = law.base_dist
        kind = getattr(dist, f"ZeroInflated{type(base).__name__}", kind)
    if catalogue.own_name(kind):
        family = catalogue.find_family(where, kind, ())
        params = {key: getattr(law if key == "gate" else base, key) for key in family.domains}
        return Margin(family, {key: jnp.asarray(x, float) for key, x in params.items()})
    # Past the cache, which would keep the law's traced parameters.
    if adapted := from_numpyro.adapt.__wrapped__(lambda validate_args: law, ()):
        return Margin(adapted, {})
    raise GmcjaxError(f"{where}: {kind.__name__} has no CDF, so no quantiles. Use another family.")


class _Supports(constraints.Constraint):
    """A support for each entry of the last axis."""

    event_dim = 1

    def __init__(self, parts: list[constraints.Constraint]) -> None:
        self.parts = parts

    @property
    def is_discrete(self) -> bool:
        return any(part.is_discrete for part in self.parts)

    def __call__(self, x: Vectors) -> Bool[Array, "*batch"]:
        return reduce(and_, (part(x[..., i]) for i, part in enumerate(self.parts)))

    def feasible_like(self, prototype: Vectors) -> Vectors:
        return _stack([p.feasible_like(prototype[..., i]) for i, p in enumerate(self.parts)])

    def tree_flatten(self) -> tuple[object, object]:
        return (self.parts,), (("parts",), {})


@biject_to.register(_Supports)
class _OntoSupports(Transform):
    domain = constraints.real_vector

    def __init__(self, codomain: _Supports) -> None:
        self.parts = codomain.parts

    @property
    def codomain(self) -> _Supports:
        return _Supports(self.parts)

    def __call__(self, x: Vectors) -> Vectors:
        return _stack([biject_to(part)(x[..., i]) for i, part in enumerate(self.parts)])

    def _inverse(self, y: Vectors) -> Vectors:
        return _stack([biject_to(p).inv(y[..., i]) for i, p in enumerate(self.parts)])

    def log_abs_det_jacobian(self, x: Vectors, y: Vectors, intermediates: None = None) -> Rows:
        maps = enumerate(map(biject_to, self.parts))
        return _stack([onto.log_abs_det_jacobian(x[..., i], y[..., i]) for i, onto in maps]).sum(-1)

    def tree_flatten(self) -> tuple[object, object]:
        return (self.parts,), (("parts",), {})


def _stack(columns: Sequence[Rows]) -> Vectors:
    return jnp.stack(jnp.broadcast_arrays(*columns), axis=-1)
