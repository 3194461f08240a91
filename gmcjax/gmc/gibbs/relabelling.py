"""A Metropolis step for labels, in which gaps and entries in wide cells move with the component.

A category says only that z lies in a half-line, so components that agree on it can still be far
apart there. Given z, a row could then never pass between them, and nor could one of many gaps.
"""

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from jaxtyping import Float

from gmcjax.gmc.gibbs.bounds import agrees, widths
from gmcjax.gmc.model.density import ComponentLaws, Labels, Latent, log_joint
from gmcjax.gmc.model.state import Cells
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import pick
from gmcjax.numerics.gather import look_up, take

WIDE = 0.15


def move_labels(
    uniforms: Float[Array, "2 row"],
    u: Latent,
    shift: Float[ArrayLike, "*latent_row"],
    label: Labels,
    cells: Cells,
    knots: Float[Array, "ordered knot"],
    laws: ComponentLaws,
    log_prior: Float[ArrayLike, "*row_comp"],
) -> tuple[Labels, Latent]:
    """Propose labels from the narrow cells, as if those were independent.

    The other entries keep their distance from the component's mean, in its sds.
    """
    (d, n), held = u.shape, barrier(widths(cells) < WIDE)
    precision = barrier(1 / (1.5 * laws.variance))
    log_sd, pull = -jnp.log(precision) / 2, precision * laws.mean
    table = jnp.hstack([-pull * laws.mean / 2 - log_sd, pull, -precision / 2])
    power = np.arange(3)[:, None, None]  # Selecting is vectorised, and stacking is not.
    powers = jnp.where(held, jnp.where(power > 0, u, 1) * jnp.where(power > 1, u, 1), 0)
    fit = table @ barrier(powers).reshape(-1, n) + laws.log_weight[:, None]
    new = pick(uniforms[0], barrier(fit + jnp.transpose(log_prior)))

    both = barrier(jnp.concatenate([label, new]))
    own = barrier(look_up(barrier(jnp.hstack([laws.mean, log_sd])), both).T)
    growth = barrier(jnp.where(held, 0, own[d:, n:] - own[d:, :n]))
    moved = barrier(jnp.where(held, u, own[:d, n:] + (u - own[:d, :n]) * jnp.exp(growth)))
    joint = log_joint(jnp.hstack([u, moved]), both, laws)
    before, after = joint.reshape(2, n) - take(fit, both.reshape(2, n), 0)
    accept = jnp.log(uniforms[1]) < after - before + sum(growth)
    accept = barrier(accept & agrees(moved + shift, held, cells, knots))
    return jnp.where(accept, new, label), jnp.where(accept, moved, u)
