"""One sweep of the Gibbs sampler. Rows meet the parameters only through sums over blocks."""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from gmcjax.gmc import loadings, mixture, rows, warps
from gmcjax.gmc.state import Base, Cells, Parameters, Prior, Rows, State
from gmcjax.numerics.compiling import settle
from gmcjax.numerics.draws import Key, open_uniform
from gmcjax.numerics.noise import TRIES, Noise


def sweep(key: Key, state: State, cells: Cells, prior: Prior) -> State:
    """Update everything once. The order keeps the collapsed steps valid."""
    for_parameters, for_rows = jax.random.split(key)
    noise = Noise(for_parameters, _numbers_needed(state.parameters))
    (blocks, d, n), k = state.rows.z.shape, state.rows.eta.shape[1]
    first, second = rows.uniform_cuts(cells)
    u = open_uniform(for_rows, (blocks, second + k, n))
    # GPUs round float32 products by default, and these carry counts and select values.
    with jax.default_matmul_precision("highest"):
        parameters = draw_parameters(noise, state, cells, prior)
        ordered, knots = len(parameters.knots), parameters.knots

        def latent_step(u: Array, block: Rows, cells: Cells) -> tuple[Array, warps.WarpSums]:
            fitted = parameters.regression.fitted(block.eta)
            z = rows.draw_latent(u[:first], block.z, fitted, cells, parameters)
            seen = cells.bounded[:ordered]
            return z, warps.sum_ramps(z[:ordered], (z - fitted)[:ordered], seen, knots)

        z, sums = over_blocks(latent_step, u, state.rows, cells)
        sums = jax.tree.map(lambda parts: parts.sum(0), sums)
        moved = warps.draw_knots(noise, sums, knots, parameters.regression.noise_var[:ordered])
        both_knots = warps.all_knots(knots, d), warps.all_knots(moved, d)
        laws = rows.component_laws(parameters)

        def label_step(u: Array, z: Array, cells: Cells) -> Rows:
            z = settle(jnp.where(cells.bounded, warps.rewarp(z, *both_knots), z))
            label, z = rows.draw_labels(u[first:second], z, cells.gaps, laws)
            return Rows(
                z, rows.draw_factors(u[second:], z, label, parameters.regression, laws), label
            )

        return State(parameters._replace(knots=moved), over_blocks(label_step, u, z, cells))


def draw_parameters(noise: Noise, state: State, cells: Cells, prior: Prior) -> Parameters:
    """Update all parameters but the warps, given the rows."""
    old = state.parameters

    def sum_block(block: Rows, present: Array) -> Any:
        return (
            mixture.sum_members(block, present, old.components),
            loadings.sum_regression(block, present, old.regression),
        )

    members, moments = sum_blocks(sum_block, state.rows, cells.present)

    def if_learned(base: Base) -> Base:
        return jax.tree.map(lambda a, b: jnp.where(prior.learn_base, a, b), base, old.base)

    base = if_learned(mixture.draw_base(noise, members.count > 0, old.components, old.base))
    evidence = mixture.weigh_members(members, old.components, base.kappa)
    base = if_learned(mixture.draw_df(noise, evidence, base))
    components = mixture.draw_components(noise, evidence, base)
    sticks = mixture.draw_sticks(noise, members.count, old.sticks.alpha, prior)
    regression = loadings.draw_regression(noise, moments, old.regression, old.shrinkage, prior)
    shrinkage = loadings.draw_shrinkage(noise, regression.loading, old.shrinkage.decay, prior)
    stretch = warps.draw_stretch(noise, len(old.knots))
    return Parameters(base, components, sticks, regression, shrinkage, old.knots, stretch)


def over_blocks(step: Callable[..., Any], *blocked: Any) -> Any:
    return lax.map(lambda block: step(*block), blocked)


def sum_blocks(step: Callable[..., Any], *blocked: Any) -> Any:
    return jax.tree.map(lambda parts: parts.sum(0), over_blocks(step, *blocked))


def _numbers_needed(parameters: Parameters) -> int:
    (d, k), comps = parameters.regression.loading.shape, len(parameters.components.mean)
    gammas = (comps + d + 2) * (k + 2)
    return gammas * (2 * TRIES + 1) + (comps + d + 1) * (k + 1) + (comps + 1) * k * k + 12 * d
