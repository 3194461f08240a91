"""The density of a row's own part u, in each component."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float, Int

from gmcjax.gmc.model.state import Parameters
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.gather import look_up, take
from gmcjax.numerics.linalg import apply, diagonal, invert, log_det, whitener

Latent = Float[Array, "latent row"]
Labels = Int[Array, " row"]


class ComponentLaws(NamedTuple):
    """In each component: the law of u, with eta integrated out."""

    log_weight: Float[Array, " comp"]
    mean: Float[Array, "comp latent"]
    whiten: Float[Array, "comp latent latent"]
    precision: Float[Array, "comp latent latent"]
    log_peak: Float[Array, " comp"]  # The log weight, plus the log density at the mean.
    variance: Float[Array, "comp latent"]


def component_laws(parameters: Parameters) -> ComponentLaws:
    mean, whiten = parameters.components.mean, parameters.components.whiten
    if parameters.factors is not None:
        loading, intercept, noise_var = parameters.regression
        half = invert(whiten).mT @ loading.T
        mean, whiten = mean @ loading.T + intercept, whitener(half.mT @ half + diagonal(noise_var))
    log_weight, variance = parameters.sticks.log_weight, (invert(whiten) ** 2).sum(2)
    log_peak = log_weight + log_det(whiten)
    return ComponentLaws(log_weight, mean, whiten, whiten.mT @ whiten, log_peak, variance)


def pulls(
    u: Latent, precision: Float[Array, "comp entry latent"], laws: ComponentLaws
) -> tuple[Float[Array, "row entry comp"], Float[Array, "row comp"]]:
    """Return P (u - mean), and the log of each component's weight times its density.

    Components lie on the last axis, so that what a row gathers for all of them is contiguous.
    """
    (d, n), (comps, size, _) = u.shape, precision.shape
    table = jnp.concatenate([precision, -apply(precision, laws.mean)[..., None]], 2).T
    rows = barrier(jnp.pad(u.T, ((0, 0), (0, 1)), constant_values=1))
    pull = (rows @ table.reshape(d + 1, -1)).reshape(n, size, comps)
    # Sums over a short axis are written out: XLA vectorises those, and not a reduction's.
    mean = barrier(laws.mean.T)
    square = sum(pull[:, j] * (rows[:, j, None] - mean[j]) for j in range(d))
    return pull, barrier(laws.log_peak - square / 2)


def log_joint(u: Latent, label: Labels, laws: ComponentLaws) -> Float[Array, " row"]:
    """Return the log of the weight times the density, in each row's own component."""
    if len(u) > 4 * len(laws.mean):  # A product for all components beats gathering large matrices.
        return take(pulls(u, laws.precision, laws)[1], label[:, None], 1)[:, 0]
    d, centred = len(u), barrier(u.T - look_up(laws.mean, label))
    # Each gather is of one contiguous run, padded to whole vector registers.
    columns = barrier(jnp.pad(laws.whiten.transpose(2, 0, 1), ((0, 0), (0, 0), (0, -d % 8))))
    gather = jax.jit(look_up)  # So that it is traced only once.
    white = barrier(sum(gather(columns[j], label) * centred[:, j, None] for j in range(d)))
    return look_up(laws.log_peak, label) - white**2 @ np.full(white.shape[1], 0.5, np.float32)
