"""Gibbs blocks for the truncated Dirichlet process mixture of the factors."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.state import Base, Components, Prior, Rows, Scalar, Sticks
from gmcjax.numerics.linalg import apply, cholesky, diagonal, divide, invert, log_det
from gmcjax.numerics.noise import Noise

# The learned prior, for k factors: scale / df ~ Wishart(k + 2, SPREAD I / (k + 2)),
# log(df - k - 1) ~ N(log k, DF_SD^2) and kappa ~ Gamma(1, 1).
SPREAD = 0.3
DF_SD = 1.5
DF_STEP = 0.15


class MemberSums(NamedTuple):
    """Sums over each component's rows of 1, e and e e', where e = eta - its current mean."""

    size: Float[Array, " comp"]
    first: Float[Array, "comp factor"]
    second: Float[Array, "comp factor factor"]


class Evidence(NamedTuple):
    """What the rows add to the base in each component's normal-inverse-Wishart posterior."""

    size: Float[Array, " comp"]
    total: Float[Array, "comp factor"]
    scatter: Float[Array, "comp factor factor"]


def sum_members(rows: Rows, present: Bool[Array, " row"], components: Components) -> MemberSums:
    comps, k = components.mean.shape
    member = ((rows.label == np.arange(comps)[:, None]) & present).astype(float)
    # Centring first keeps float32 from cancelling in the scatter matrices.
    e = rows.eta - components.mean.T @ member
    second = (member[:, None] * e).reshape(comps * k, -1) @ e.T
    return MemberSums(member.sum(1), member @ e.T, second.reshape(comps, k, k))


def weigh_members(sums: MemberSums, components: Components, kappa: Scalar) -> Evidence:
    count = sums.size[:, None]
    shift = sums.first / jnp.maximum(count, 1)
    centre = components.mean + shift
    pulled = kappa * count / (kappa + count) * centre
    scatter = sums.second - sums.first[:, :, None] * shift[:, None]
    return Evidence(sums.size, count * centre, scatter + pulled[:, :, None] * centre[:, None])


def draw_bartlett(noise: Noise, df: Float[Array, "*batch"], k: int) -> Float[Array, "*batch k k"]:
    """Draw lower triangles B for which B' B ~ Wishart(df, I)."""
    chi = jnp.exp(noise.log_gamma((df[..., None] - np.arange(k)[::-1]) / 2) / 2) * 2**0.5
    return jnp.where(np.tri(k, k, -1, dtype=bool), noise.normal(*df.shape, k, k), diagonal(chi))


def draw_base(noise: Noise, used: Bool[Array, " comp"], components: Components, base: Base) -> Base:
    """Draw the scale (Wishart) and kappa (gamma) given the occupied components only."""
    k, count = len(base.scale), used.sum()
    whiten = jnp.where(used[:, None, None], components.whiten, 0)
    stacked = whiten.reshape(-1, k)
    tril = cholesky(stacked.T @ stacked + (k + 2) / (SPREAD * base.df) * np.eye(k))
    root = divide(draw_bartlett(noise, k + 2 + count * base.df, k), tril)
    distance = (apply(whiten, components.mean) ** 2).sum()
    return Base(root.T @ root, base.df, noise.gamma(1 + count * k / 2) / (1 + distance / 2))


def draw_df(noise: Noise, evidence: Evidence, base: Base) -> Base:
    """Move df by a Metropolis step, with scale / df fixed and the components integrated out."""
    k = len(base.scale)
    log_excess = jnp.log(base.df - k - 1) + np.array([0, DF_STEP]) * noise.normal()
    df = k + 1 + jnp.exp(log_excess)  # The current value and the proposal.
    # An extra, empty component supplies the prior's normalising constant.
    count = jnp.pad(evidence.size, (1, 0))
    scatter = jnp.pad(evidence.scatter, ((1, 0), (0, 0), (0, 0)))
    after = df[:, None] + count
    tril = cholesky(base.scale * (df / base.df)[:, None, None, None] + scatter)
    constant = lax.lgamma((after[..., None] - np.arange(k)) / 2).sum(-1) - after * log_det(tril)
    target = (constant - constant[:, :1]).sum(1) - ((log_excess - np.log(k)) / DF_SD) ** 2 / 2
    new = jnp.where(noise.log_uniform() < target[1] - target[0], df[1], base.df)
    return Base(base.scale * (new / base.df), new, base.kappa)


def draw_components(noise: Noise, evidence: Evidence, base: Base) -> Components:
    """Draw every component from its normal-inverse-Wishart conditional."""
    weight = (base.kappa + evidence.size)[:, None]
    tril = cholesky(base.scale + evidence.scatter)
    whiten = divide(draw_bartlett(noise, base.df + evidence.size, len(base.scale)), tril)
    spread = apply(invert(whiten), noise.normal(*evidence.total.shape))
    return Components((evidence.total + jnp.sqrt(weight) * spread) / weight, whiten)


def draw_order(noise: Noise, count: Float[Array, " comp"], alpha: Scalar) -> Int[Array, " comp"]:
    """Swap neighbouring components by Metropolis steps, with the sticks integrated out.

    Otherwise a large component that is stranded late in the order holds alpha up, and with it the
    number of small components. The last stays put. The permutation is its own inverse.
    """
    place = np.arange(len(count))
    later = alpha + count @ np.tri(len(count), k=-1)
    gain = jnp.log(later / (jnp.roll(later, -1) + count))
    leads = (place % 2 == (noise.uniform() < 0.5)) & (place < len(count) - 2)
    swaps = leads & (noise.log_uniform(len(count)) < gain)
    return place + swaps - jnp.roll(swaps, 1)


def draw_sticks(noise: Noise, count: Float[Array, " comp"], alpha: Scalar, prior: Prior) -> Sticks:
    """Draw V[h] ~ Beta(1 + count[h], alpha + later counts), then alpha given V (gamma)."""
    comps = len(count)
    before = np.tri(comps, comps - 1, -1)
    shapes = [1 + count[:-1], alpha + count @ before, prior.a_alpha[None] + (comps - 1)]
    taken, left, for_alpha = jnp.split(
        noise.log_gamma(jnp.concatenate(shapes)), [comps - 1, 2 * comps - 2]
    )
    whole = jnp.logaddexp(taken, left)
    log_weight = jnp.pad(taken - whole, (0, 1)) + before @ (left - whole)
    return Sticks(log_weight, jnp.exp(for_alpha[0]) / (prior.b_alpha - (left - whole).sum()))
