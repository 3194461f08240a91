"""One sweep of the Gibbs sampler. Rows meet the parameters only through sums over blocks."""

from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Int

from gmcjax.gmc.gibbs import entries, groups, hierarchy, regrouping, warps
from gmcjax.gmc.gibbs.blocks import Blocks
from gmcjax.gmc.gibbs.components import (
    draw_mean_moves,
    draw_published_whitens,
    draw_whitens,
    sum_members,
)
from gmcjax.gmc.gibbs.covariance_prior import draw_scale, draw_scale_df, draw_sizes
from gmcjax.gmc.gibbs.factors import draw_factors, draw_regression, draw_shrinkage, sum_regression
from gmcjax.gmc.gibbs.labels import LABEL_UNIFORMS, draw_labels
from gmcjax.gmc.gibbs.relabelling import move_labels
from gmcjax.gmc.gibbs.sticks import draw_order, draw_sticks
from gmcjax.gmc.model.density import ComponentLaws, component_laws
from gmcjax.gmc.model.state import (
    FAR,
    Cells,
    Components,
    Factors,
    Groups,
    Parameters,
    Prior,
    Rows,
    Scalar,
    Schedule,
    Spread,
    State,
)
from gmcjax.gmc.model.warp import rewarp
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import Key, open_uniform, substream
from gmcjax.numerics.gather import look_up
from gmcjax.numerics.noise import PER_GAMMA, Noise


class Model(NamedTuple):
    """The parameters, in the forms that the steps for rows use."""

    parameters: Parameters
    laws: ComponentLaws
    given: entries.Conditional
    proposals: tuple[regrouping.GroupProposal, ...]

    @classmethod
    def of(cls, parameters: Parameters) -> "Model":
        laws = component_laws(parameters)
        return cls(
            parameters, laws, entries.conditionals(laws), regrouping.proposals_of(parameters)
        )


def sweep(
    key: Key, turn: Int[Array, ""], state: State, blocks: Blocks, prior: Prior, schedule: Schedule
) -> State:
    """Run the sweep numbered `turn` of a chain. The order keeps the collapsed steps valid."""
    noise = Noise(substream(key, turn), _numbers_needed(state.parameters))
    # GPUs round float32 products by default, and these carry counts and select values.
    with jax.default_matmul_precision("highest"):
        state = draw_mixture(noise, state, blocks, prior)
        favour = schedule.favour * (turn < schedule.early)
        laws = component_laws(_favour_large(state.parameters, favour))
        given = entries.conditionals(laws)
        if state.parameters.groupings:
            step = partial(draw_groupings, substream(key, turn, 1), blocks, laws)
            state = lax.cond(turn % schedule.period == 0, step, lambda same: same, state)
        if len(state.parameters.knots):
            state = draw_warps(noise, turn * schedule.warps, schedule.warps, state, blocks, given)
        model = Model(state.parameters, laws, given, regrouping.proposals_of(state.parameters))

        def in_block(cells: Cells, block: Rows, number: Array) -> Rows:
            return draw_rows(substream(key, turn, 2 + number), turn, block, cells, model)

        return state._replace(rows=blocks.map(in_block, state.rows, blocks.numbers))


def draw_rows(key: Key, turn: Int[Array, ""], block: Rows, cells: Cells, model: Model) -> Rows:
    """Update one block of rows, given the parameters. The two steps for labels take turns."""
    (u, eta, label, group), (parameters, laws, given, proposals) = block, model
    counts = [len(u), LABEL_UNIFORMS, len(eta), regrouping.uniforms_needed(len(group))]
    uniforms = jnp.split(open_uniform(key, (sum(counts), len(label))), np.cumsum(counts[:-1]))
    shift: Any = groups.shift_of(parameters.groupings, group) if proposals else None
    u = entries.draw_entries(uniforms[0], u, shift, label, cells, given, parameters.knots)
    if proposals:
        now = uniforms[3], u, shift, group, cells, parameters, proposals, laws
        unknown, same = ((cells.group < 0) & cells.present).any(), (u, label, group)
        u, label, group = lax.cond(unknown, lambda: regrouping.move_groups(*now), lambda: same)
    shift = groups.shift_of(parameters.groupings, group) if proposals else 0
    log_prior = regrouping.log_group_prior(proposals, group) if proposals else 0
    label, u = lax.cond(
        turn % 2 == 0,
        lambda: draw_labels(uniforms[1], u, cells.gaps, laws, log_prior),
        lambda: move_labels(uniforms[1], u, shift, label, cells, parameters.knots, laws, log_prior),
    )
    if len(eta):
        eta = draw_factors(uniforms[2], u, label, parameters)
    return Rows(u, eta, label, group)


def draw_mixture(noise: Noise, state: State, blocks: Blocks, prior: Prior) -> State:
    """Update the components, their priors and weights, and the factors' regression."""
    base, spread, old, sticks, factors, groupings, knots, _ = state.parameters

    def in_block(cells: Cells, block: Rows) -> Any:
        label = jnp.where(cells.present, block.label, -1)
        return (
            sum_members(block.eta if factors else block.u, label, old.mean),
            factors and sum_regression(block, cells.present, factors.regression),
        )

    members, moments = blocks.sum(in_block, state.rows)
    count, precision, size = members.rows, old.precision, old.size
    if spread is None:
        on_means = Spread(jnp.zeros_like(old.mean), base.kappa * precision)
    else:
        base = draw_scale(noise, count > 0, old, draw_scale_df(noise, base))
        size = draw_sizes(noise, count > 0, old.whiten, base)
        on_means = spread = hierarchy.draw_spread(noise, old.mean, count > 0, spread)
    move = draw_mean_moves(noise, members, old.mean, precision, on_means)
    mean, scatter = old.mean + move, members.scatter_after(move)
    if spread is None:  # There a mean is one more observation of its covariance.
        scatter += base.kappa * mean[:, :, None] * mean[:, None]
        whiten = draw_published_whitens(noise, count + 1, scatter, base)
    else:
        whiten, base = draw_whitens(noise, count, scatter, size, base)

    order = draw_order(noise, count, sticks.alpha)
    components = Components(*(look_up(x, order) for x in (mean, whiten, size)))
    sticks = draw_sticks(noise, look_up(count, order), sticks.alpha, prior)
    if groupings:
        first, *later = groupings
        groupings = first._replace(log_affinity=first.log_affinity[order]), *later

    if factors is not None:
        regression = draw_regression(noise, moments, *factors, prior)
        decay = factors.shrinkage.decay
        shrinkage = draw_shrinkage(noise, regression.loading, decay, prior)
        factors = Factors(regression, shrinkage)
    stretch = warps.draw_stretch(noise, len(knots))
    new = Parameters(base, spread, components, sticks, factors, groupings, knots, stretch)
    return State(new, state.rows._replace(label=look_up(order, state.rows.label)))


def draw_groupings(key: Key, blocks: Blocks, laws: ComponentLaws, state: State) -> State:
    """Update each grouping's effects and chances in turn, with z held fixed."""
    (u, _, label, group), groupings = state.rows, state.parameters.groupings
    noise, drawn = Noise(key, sum(map(groups.numbers_needed, groupings))), []

    def in_block(c: int, old: Groups, cells: Cells, u: Array, label: Array, group: Array) -> Any:
        context = group[c - 1] if c else None
        return groups.sum_groups(u, label, context, group[c], cells.present, old, laws)

    for c, old in enumerate(groupings):
        sums = blocks.sum(partial(in_block, c, old), u, label, group)
        new = groups.draw_effects(noise, sums, old, laws)
        u -= look_up(barrier(new.effect - old.effect), group[:, c]).mT
        drawn.append(groups.draw_chances(noise, sums.in_context, new))
    return State(state.parameters._replace(groupings=tuple(drawn)), state.rows._replace(u=u))


def draw_warps(
    noise: Noise,
    first: Int[Array, ""],
    count: Int[Array, ""],
    state: State,
    blocks: Blocks,
    given: entries.Conditional,
) -> State:
    """Update the warps of `count` columns in a cyclic run. Observed cells keep their scores."""
    (u, _, label, group), knots = state.rows, state.parameters.knots
    normal, log_uniform = noise.normal(*knots.shape), noise.log_uniform(len(knots))

    def step(turn: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        (u, knots), j = now, turn % len(now[1])
        own, old = partial(lax.dynamic_index_in_dim, index=j, axis=1, keepdims=False), knots[j]
        effects = (own(groups.effect) for groups in state.parameters.groupings)
        shift = sum(map(look_up, effects, group.swapaxes(0, 1)), jnp.zeros(label.shape))
        seen = (own(blocks.cells.low) > -FAR) | (own(blocks.cells.high) < FAR)

        def in_block(_: Cells, u: Array, label: Array, z: Array, shift: Array, seen: Array) -> Any:
            mean, sd = given.of_rows(j, u, label)
            return warps.sum_ramps(z, mean + shift, sd, seen, old)

        z = barrier(own(u) + shift)
        sums = blocks.sum(in_block, u, label, z, shift, seen)
        new = warps.draw_knots(normal[j], log_uniform[j], sums, old)
        entry = barrier(jnp.where(seen, rewarp(z, old, new, barrier), z) - shift)
        return lax.dynamic_update_index_in_dim(u, entry, j, 1), knots.at[j].set(new)

    u, knots = lax.fori_loop(first, first + count, step, (u, knots))
    return State(state.parameters._replace(knots=knots), state.rows._replace(u=u))


def _favour_large(parameters: Parameters, favour: Scalar) -> Parameters:
    """Raise the weights to the power 1 + favour. Only a warm-up may, as it changes the target.

    The start has clusters to spare. Those that overlap others would only drift, and bias the fills
    for thousands of sweeps. This empties them, while those that the rows call for hold their own.
    """
    log_weight = (1 + favour) * parameters.sticks.log_weight
    return parameters._replace(sticks=parameters.sticks._replace(log_weight=log_weight))


def _numbers_needed(parameters: Parameters) -> int:
    (d, k), comps = parameters.regression.loading.shape, len(parameters.components.mean)
    gammas = (comps + 4) * (k + 3) + (parameters.factors is not None) * (d + 1) * (k + 1)
    return gammas * PER_GAMMA + (comps + 2) * (k + 1) ** 2 + d * (k + 14)
