"""The Gibbs block for the regression layer's coefficients, under a spike-and-slab prior."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Float, Int

from gmcjax.gmc.model.density import ComponentLaws, Labels, Latent
from gmcjax.gmc.model.state import FAR, Terms
from gmcjax.gmc.model.terms import SLAB_SD, Features
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.gather import look_up


class TermSums(NamedTuple):
    """The log likelihood of a move m of the coefficients is pull' m - m' precision m / 2."""

    precision: Float[Array, "*group slot slot"]
    pull: Float[Array, "*group slot"]


def by_row(
    x: Features, target: Int[Array, " slot"], u: Latent, label: Labels, laws: ComponentLaws
) -> tuple[Float[Array, "row slot latent"], Float[Array, "row slot"]]:
    """Return each feature times its target's row of the precision, and times the row's pull."""
    weighted = barrier(look_up(barrier(laws.precision[:, target]), label) * x.T[..., None])
    return weighted, (weighted * barrier(u.T - look_up(laws.mean, label))[:, None]).sum(2)


def sum_terms(
    x: Features, target: Int[Array, " slot"], u: Latent, label: Labels, laws: ComponentLaws
) -> TermSums:
    """Padding rows must have features of 0."""
    weighted, pull = by_row(x, target, u, label, laws)
    moments = (x @ weighted.reshape(len(label), -1)).reshape(len(x), len(x), -1)
    return TermSums(jnp.take_along_axis(moments, target[:, None, None], 2)[..., 0], pull.sum(0))


def draw_coefficients(
    uniform: Float[Array, " slot"], normal: Float[Array, " slot"], sums: TermSums, terms: Terms
) -> Terms:
    """Draw each coefficient given the rest: 0, or else normal."""
    logistic = barrier(jnp.log(uniform / (1 - uniform)))

    def step(s: Array, now: Float[Array, " slot"]) -> Float[Array, " slot"]:
        row = sums.precision[s]
        pull = sums.pull[s] - row @ (now - terms.coefficient) + row[s] * now[s]
        precision = row[s] + SLAB_SD**-2
        evidence = (pull**2 / precision - jnp.log(precision * SLAB_SD**2)) / 2
        drawn = pull / precision + normal[s] * lax.rsqrt(precision)
        # A slot that is barred stays so, whatever the evidence.
        included = (terms.log_odds[s] > -FAR) & (logistic[s] < terms.log_odds[s] + evidence)
        return now.at[s].set(jnp.where(included, drawn, 0))

    return terms._replace(coefficient=lax.fori_loop(0, len(normal), step, terms.coefficient))
