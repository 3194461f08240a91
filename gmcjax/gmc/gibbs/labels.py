"""The Gibbs block for the labels, with a few gaps of each row integrated out."""

import math
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.model.density import ComponentLaws, Labels, Latent, pulls
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import pick, to_normal
from gmcjax.numerics.gather import look_up, take
from gmcjax.numerics.noise import Noise

SLOTS = 3  # The most gaps of one row that the label step integrates out.


class LabelUniforms(NamedTuple):
    gaps: Float[Array, "slot row"]
    label: Float[Array, " row"]
    choice: Float[Array, " row"]  # Which gaps to integrate out.

    @classmethod
    def draw(cls, noise: Noise, rows: int) -> "LabelUniforms":
        return cls(noise.uniform(SLOTS, rows), noise.uniform(rows), noise.uniform(rows))


def choose_gaps(
    uniforms: Float[Array, " row"], gaps: Bool[Array, "latent row"]
) -> Int[Array, "slot row"]:
    """Return up to `SLOTS` gaps of each row, in a cyclic run from a random one.

    An unused slot points to a spare entry of its own, after the latent ones.
    """
    d, slot = len(gaps), np.arange(SLOTS)[:, None]
    so_far = np.tri(d) @ gaps.astype(float)
    count = so_far[-1]
    rank = jnp.floor(uniforms * count) + slot
    rank = jnp.where(rank < count, rank, rank - count)
    cell = sum((so_far[j] <= rank).astype(jnp.int32) for j in range(d))
    return barrier(jnp.where(slot < count, cell, d + slot))


def draw_labels(
    uniforms: LabelUniforms,
    u: Latent,
    gaps: Bool[Array, "latent row"],
    laws: ComponentLaws,
    log_prior: Float[ArrayLike, "*row_comp"] = 0,
) -> tuple[Labels, Latent]:
    """Draw labels with eta and a few gaps M integrated out, then u[M] given the label.

    With P a component's precision and r = P (u - mean), integrating adds
    r[M]' P[M, M]^-1 r[M] / 2 - logdet P[M, M] / 2 to its log weight, and
    u[M] ~ N(u[M] - P[M, M]^-1 r[M], P[M, M]^-1). Without this a bad fill pins its row.
    """
    (d, n), comps = u.shape, len(laws.mean)
    cell, size = choose_gaps(uniforms.choice, gaps), d + SLOTS
    spare = np.diag(np.arange(size) >= d)
    precision = jnp.pad(laws.precision, ((0, 0), (0, SLOTS), (0, SLOTS))) + spare
    pull, logit = pulls(u, precision[..., :d], laws)

    pairs = jnp.stack(
        [cell[a] * size + cell[b] for a, b in zip(*np.tril_indices(SLOTS), strict=True)]
    )
    block = barrier(look_up(barrier(precision.reshape(comps, -1).T), barrier(pairs)))
    r = barrier(look_up(barrier(pull.reshape(-1, comps)), barrier(cell + size * jnp.arange(n))))
    tril, white = _eliminate(block, r)
    logit += log_prior + sum(w * w for w in white) / 2
    logit = barrier(logit + jnp.log(math.prod(tril[a, a] for a in range(SLOTS))))
    label = pick(uniforms.label, barrier(logit.T))

    own = (barrier(take(x, label[None, :, None], 2)[..., 0]) for x in (block, r))
    (tril, white), normal = _eliminate(*own), barrier(to_normal(uniforms.gaps))
    move: dict[int, Array] = {}
    for a in reversed(range(SLOTS)):
        later = sum(tril[c, a] * move[c] for c in range(a + 1, SLOTS))
        move[a] = (normal[a] - white[a] - later) * tril[a, a]
    for a, step in barrier(move).items():
        u += jnp.where(cell[a] == np.arange(d)[:, None], step, 0)
    return label, barrier(u)


def _eliminate(
    block: Float[Array, "entry *batch"], r: Float[Array, "slot *batch"]
) -> tuple[dict[tuple[int, int], Array], list[Array]]:
    """Return the Cholesky factor L of packed matrices, with its diagonal inverted, and L^-1 r."""
    tril: dict[tuple[int, int], Array] = {}
    white: list[Array] = []
    for entry, (a, b) in enumerate((i, j) for i in range(SLOTS) for j in range(i + 1)):
        rest = block[entry] - sum(tril[a, c] * tril[b, c] for c in range(b))
        tril[a, b] = lax.rsqrt(rest) if a == b else rest * tril[b, b]
        if a == b:
            white.append((r[a] - sum(tril[a, c] * white[c] for c in range(a))) * tril[a, a])
    return tril, white
