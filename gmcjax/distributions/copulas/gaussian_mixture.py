"""The copula of a Gaussian mixture whose weights, means and covariances are given."""

from dataclasses import dataclass
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.nn import log_softmax, logsumexp
from jaxtyping import Float

from gmcjax.distributions.copulas.base import Copula, Params, Step
from gmcjax.errors import SpecError
from gmcjax.numerics.roots import find_quantile
from gmcjax.numerics.scores import (
    Rows,
    Tails,
    normal_log_cdf,
    normal_log_density,
    score_from_tails,
)
from gmcjax.numerics.tabulate import tabulated

ByComponent = Float[Array, "*#row component"]


class Normals(NamedTuple):
    """A mixture of univariate normal laws."""

    log_weight: ByComponent
    mean: ByComponent
    sd: ByComponent


class State(NamedTuple):
    members: tuple[int, ...]
    latents: tuple[Rows, ...]
    log_weight: ByComponent  # Given the latents.


@dataclass(frozen=True)
class GaussianMixture(Copula):
    """Dependence of any shape. With learned margins, a fit learns the mixture too."""

    weights: tuple[float, ...] = ()
    means: tuple[tuple[float, ...], ...] = ()
    covariances: tuple[tuple[tuple[float, ...], ...], ...] = ()

    name = "gaussian_mixture"
    settings = ("weights", "means", "covariances")

    def __post_init__(self) -> None:
        weights, means, covariances = (_numbers(key, getattr(self, key)) for key in self.settings)
        count, size = weights.size, self.size
        shapes = {"weights": (count,), "means": (count, size), "covariances": (count, size, size)}
        for (key, shape), array in zip(shapes.items(), (weights, means, covariances), strict=True):
            if array.shape != shape or not count:
                raise SpecError(
                    f"copula: {key!r} has shape {array.shape}, but {count} components of {size} "
                    f"members need {shape}. Give weights, means and covariances for each component."
                )
            object.__setattr__(self, key, _frozen(array.tolist()))
        if (weights <= 0).any() or abs(weights.sum() - 1) > 1e-6:
            raise SpecError(f"copula: 'weights' must be above 0 and sum to 1, not {self.weights}.")
        for index, matrix in enumerate(covariances):
            if not np.allclose(matrix, matrix.T) or np.linalg.eigvalsh(matrix)[0] <= 0:
                raise SpecError(
                    f"copula: covariances[{index}] is not symmetric and positive definite. "
                    "Mirror it across the diagonal, and move the other entries toward 0."
                )

    def begin(self, member: int, score: Rows, params: Params) -> State:
        margin = self._law(None, member)
        latent = self._latent(margin, score)
        return State((member,), (latent,), log_softmax(_joint(latent, margin)))

    def observe(self, state: State, member: int, score: Rows, params: Params) -> Step:
        margin, law = self._law(None, member), self._law(state, member)
        latent = self._latent(margin, score)
        log_density = _log_density(latent, law) - _log_density(latent, margin)
        noise = score_from_tails(_tails(latent, law))
        return Step(noise, log_density, _extend(state, member, latent, law))

    def draw(self, state: State, member: int, noise: Rows, params: Params) -> tuple[Rows, State]:
        margin, law = self._law(None, member), self._law(state, member)
        latent = _quantile(noise, law)
        score = tabulated(lambda y: score_from_tails(_tails(y, margin)), latent)
        return score, _extend(state, member, latent, law)

    @staticmethod
    def _latent(margin: Normals, score: Rows) -> Rows:
        return tabulated(lambda z: _quantile(z, margin), score)

    def _law(self, state: State | None, member: int) -> Normals:
        """Return a member's law given the state, on a scale where its margin has variance 1."""
        weights, means, covariances = (np.array(getattr(self, key)) for key in self.settings)
        means = means - weights @ means
        sd = np.sqrt(weights @ (means**2 + np.diagonal(covariances, axis1=1, axis2=2)))
        means, covariances = means / sd, covariances / np.outer(sd, sd)
        mean, variance = means[:, member], covariances[:, member, member]
        if state is None:  # In NumPy, so that `tabulated` may close over it.
            return Normals(np.log(weights / weights.sum()), mean, np.sqrt(variance))
        seen = list(state.members)
        cross = covariances[:, seen, member]
        slopes = np.linalg.solve(covariances[:, seen][:, :, seen], cross[..., None])[..., 0]
        for other, latent, slope in zip(seen, state.latents, slopes.T, strict=True):
            mean = mean + slope * (latent[..., None] - means[:, other])
        return Normals(state.log_weight, mean, jnp.sqrt(variance - (slopes * cross).sum(1)))


def _numbers(key: str, value: object) -> np.ndarray:
    try:
        array = np.asarray(value, float)
    except (TypeError, ValueError, OverflowError):
        array = np.array(np.nan)
    if not np.isfinite(array).all():
        raise SpecError(f"copula: {key!r} must be finite numbers, in lists of equal length.")
    return array


def _frozen(nested: object) -> object:
    return tuple(map(_frozen, nested)) if isinstance(nested, list) else nested


def _joint(y: Rows, law: Normals) -> ByComponent:
    return law.log_weight + normal_log_density((y[..., None] - law.mean) / law.sd) - jnp.log(law.sd)


def _log_density(y: Rows, law: Normals) -> Rows:
    return logsumexp(_joint(y, law), axis=-1)


def _tails(y: Rows, law: Normals) -> Tails:
    z = (y[..., None] - law.mean) / law.sd
    return Tails(*(logsumexp(law.log_weight + normal_log_cdf(x), axis=-1) for x in (z, -z)))


def _quantile(z: Rows, law: Normals) -> Rows:
    weight = jnp.exp(law.log_weight)
    mean = (weight * law.mean).sum(-1)
    variance = (weight * ((law.mean - mean[..., None]) ** 2 + law.sd**2)).sum(-1)
    return find_quantile(_tails, _log_density, z, mean + jnp.sqrt(variance) * z, law)


def _extend(state: State, member: int, latent: Rows, law: Normals) -> State:
    log_weight = log_softmax(_joint(latent, law))
    return State((*state.members, member), (*state.latents, latent), log_weight)
