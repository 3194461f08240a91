"""One sweep of the Gibbs sampler. Rows meet the parameters only through sums over blocks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gmcjax.gmc import entries, loadings, mixture, rows, warps
from gmcjax.gmc.state import Base, Cells, Parameters, Prior, Rows, State
from gmcjax.numerics.draws import Key, open_uniform
from gmcjax.numerics.noise import TRIES, Noise


def sweep(key: Key, state: State, cells: Cells, prior: Prior) -> State:
    """Update everything once. The order keeps the collapsed steps valid."""
    for_parameters, for_entries, for_labels = jax.random.split(key, 3)
    noise = Noise(for_parameters, _numbers_needed(state.parameters))
    (blocks, d, n), k = state.rows.z.shape, state.rows.eta.shape[1]
    u = open_uniform(for_entries, (d, blocks * n))
    later = open_uniform(for_labels, (blocks, rows.LABEL_UNIFORMS + k, n))
    # GPUs round float32 products by default, and these carry counts and select values.
    with jax.default_matmul_precision("highest"):
        parameters, label = draw_parameters(noise, state, cells, prior)
        laws, ordered = rows.component_laws(parameters), len(parameters.knots)
        proposals = warps.Proposals(noise.normal(ordered, warps.KNOTS), noise.log_uniform(ordered))

        whole = Cells._make([*map(_join, cells[:3]), cells.owns[0], cells.present.ravel()])
        joined = u, _join(state.rows.z), label.ravel(), whole
        z, knots = entries.draw_entries(*joined, laws, parameters.knots, proposals)

        def label_step(u: Array, z: Array, gaps: Array) -> Rows:
            label, z = rows.draw_labels(u[:-k], z, gaps, laws)
            return Rows(z, rows.draw_factors(u[-k:], z, label, parameters.regression, laws), label)

        blocked = later, z.reshape(d, blocks, n).swapaxes(0, 1), cells.gaps
        return State(parameters._replace(knots=knots), over_blocks(label_step, *blocked))


def _join(blocked: Array) -> Array:
    return blocked.swapaxes(0, 1).reshape(blocked.shape[1], -1)


def draw_parameters(
    noise: Noise, state: State, cells: Cells, prior: Prior
) -> tuple[Parameters, Array]:
    """Update all parameters but the warps, given the rows. Return the renumbered labels too."""
    old = state.parameters

    def sum_block(block: Rows, present: Array) -> Any:
        return (
            mixture.sum_members(block, present, old.components),
            loadings.sum_regression(block, present, old.regression),
        )

    members, moments = sum_blocks(sum_block, state.rows, cells.present)

    def if_learned(base: Base) -> Base:
        return jax.tree.map(lambda a, b: jnp.where(prior.learn_base, a, b), base, old.base)

    base = if_learned(mixture.draw_base(noise, members.size > 0, old.components, old.base))
    evidence = mixture.weigh_members(members, old.components, base.kappa)
    base = if_learned(mixture.draw_df(noise, evidence, base))
    order = mixture.draw_order(noise, evidence.size, old.sticks.alpha)
    evidence = jax.tree.map(lambda x: x[order], evidence)
    components = mixture.draw_components(noise, evidence, base)
    sticks = mixture.draw_sticks(noise, evidence.size, old.sticks.alpha, prior)
    regression = loadings.draw_regression(noise, moments, old.regression, old.shrinkage, prior)
    shrinkage = loadings.draw_shrinkage(noise, regression.loading, old.shrinkage.decay, prior)
    stretch = warps.draw_stretch(noise, len(old.knots))
    new = Parameters(base, components, sticks, regression, shrinkage, old.knots, stretch)
    return new, order[state.rows.label]


def over_blocks(step: Callable[..., Any], *blocked: Any) -> Any:
    return lax.map(lambda block: step(*block), blocked)


def sum_blocks(step: Callable[..., Any], *blocked: Any) -> Any:
    return jax.tree.map(lambda parts: parts.sum(0), over_blocks(step, *blocked))


def _numbers_needed(parameters: Parameters) -> int:
    (d, k), comps = parameters.regression.loading.shape, len(parameters.components.mean)
    gammas = (comps + d + 2) * (k + 2)
    return (
        gammas * (2 * TRIES + 1) + (comps + d + 1) * (k + 1) + (comps + 1) * k * k + 12 * d + comps
    )
