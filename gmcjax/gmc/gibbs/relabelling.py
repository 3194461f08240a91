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
from gmcjax.gmc.model.density import ComponentLaws, Latent, log_joint
from gmcjax.gmc.model.state import Cells, Parameters, Rows
from gmcjax.gmc.model.terms import offset_at
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import log_total, pick
from gmcjax.numerics.gather import look_up, take

WIDE = 0.15


def move_labels(
    uniforms: Float[Array, "2 row"],
    rows: Rows,
    effects: Float[ArrayLike, "*latent_row"],
    cells: Cells,
    parameters: Parameters,
    laws: ComponentLaws,
    log_prior: Float[ArrayLike, "*row_comp"],
) -> Rows:
    """Propose labels from the narrow cells, as if those were independent.

    The other entries keep their distance from the component's mean, in its sds.
    """
    u, label, offset = rows.u, rows.label, rows.offset
    (d, n), held = u.shape, barrier(widths(cells) < WIDE)
    precision = barrier(1 / (1.5 * laws.variance))
    log_sd, pull = -jnp.log(precision) / 2, precision * laws.mean
    table = jnp.hstack([-pull * laws.mean / 2 - log_sd, pull, -precision / 2])

    def fit_of(u: Latent) -> Float[Array, "comp row"]:
        power = np.arange(3)[:, None, None]  # Selecting is vectorised, and stacking is not.
        powers = jnp.where(held, jnp.where(power > 0, u, 1) * jnp.where(power > 1, u, 1), 0)
        return table @ barrier(powers).reshape(-1, n) + laws.log_weight[:, None]

    fit = back = fit_of(u)
    new = pick(uniforms[0], barrier(fit + jnp.transpose(log_prior)))

    both = barrier(jnp.concatenate([label, new]))
    own = barrier(look_up(barrier(jnp.hstack([laws.mean, log_sd])), both).T)
    growth = barrier(jnp.where(held, 0, own[d:, n:] - own[d:, :n]))
    moved = barrier(jnp.where(held, u, own[:d, n:] + (u - own[:d, :n]) * jnp.exp(growth)))
    gain, z = sum(growth), moved + effects
    if rows.offset is not None:  # A held target keeps its z, which changes the way back.
        offset = barrier(offset_at(parameters, z, rows.group))
        moved = barrier(moved - held * (offset - rows.offset))
        back, z = fit_of(moved), moved + effects + offset
        totals = log_total(barrier(jnp.hstack([x + jnp.transpose(log_prior) for x in (fit, back)])))
        gain += totals[:n] - totals[n:]
    before, after = log_joint(jnp.hstack([u, moved]), both, laws).reshape(2, n)
    gain += after - take(fit, new[None], 0)[0] - before + take(back, label[None], 0)[0]
    accept = barrier((jnp.log(uniforms[1]) < gain) & agrees(z, held, cells, parameters.knots))
    return rows._replace(
        u=jnp.where(accept, moved, u),
        label=jnp.where(accept, new, label),
        offset=None if offset is None else jnp.where(accept, offset, rows.offset),
    )
