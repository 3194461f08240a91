"""One sweep of the Gibbs sampler. Rows meet the parameters only through sums over blocks."""

from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jaxtyping import Bool, Float, Int

from gmcjax.gmc.gibbs import entries, groups, hierarchy, regrouping, warps
from gmcjax.gmc.gibbs.blocks import Blocks
from gmcjax.gmc.gibbs.coefficients import TermSums, draw_coefficients, sum_terms
from gmcjax.gmc.gibbs.components import (
    Members,
    draw_mean_moves,
    draw_published_whitens,
    draw_whitens,
    sum_members,
)
from gmcjax.gmc.gibbs.covariance_prior import draw_scale, draw_scale_df, draw_sizes
from gmcjax.gmc.gibbs.factors import (
    RegressionSums,
    draw_regression,
    draw_shrinkage,
    sum_regression,
)
from gmcjax.gmc.gibbs.rows import Model, draw_rows, effects_of
from gmcjax.gmc.gibbs.sticks import draw_order, draw_sticks
from gmcjax.gmc.model import terms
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
from gmcjax.numerics.draws import Key, substream
from gmcjax.numerics.gather import look_up
from gmcjax.numerics.noise import Noise, with_noise

GROWING = 20  # The last early sweeps, in which a sample of the rows grows into the whole table.
CATCHING_UP = 8  # Sweeps for which rows follow the parameters, before they inform them.


def sweep(
    key: Key, turn: Int[Array, ""], state: State, blocks: Blocks, prior: Prior, schedule: Schedule
) -> State:
    """Run the sweep numbered `turn` of a chain. The order keeps the collapsed steps valid."""
    moving = blocks._replace(share=_share(schedule, turn + CATCHING_UP))
    blocks = blocks._replace(share=_share(schedule, turn))

    def draw_parameters(noise: Noise) -> tuple[State, Model]:
        new = _unless(schedule.frozen, state, draw_mixture(noise, state, blocks, prior))
        favour = schedule.favour * (turn < schedule.early)
        laws = component_laws(_favour_large(new.parameters, favour))
        given = entries.conditionals(laws)
        if new.parameters.groupings:
            new = _when(turn % schedule.period == 0, partial(of_groups, laws), new)
        if new.parameters.terms is not None:
            due = (turn >= schedule.wait) & (turn % schedule.terms == 0)
            new = draw_terms(noise, new, blocks, laws, due)
        if len(new.parameters.knots):
            new = draw_warps(noise, turn * schedule.warps, schedule.warps, new, blocks, given)
        proposals, optimism = regrouping.proposals_of(new.parameters), None
        if schedule.fitted_rows is not None:
            optimism = (turn < schedule.early) * _optimism(new.parameters, schedule.fitted_rows)
        return new, Model(new.parameters, laws, given, proposals, optimism)

    def of_groups(laws: ComponentLaws, now: State) -> State:
        return with_noise(substream(key, turn, 1), lambda x: draw_groupings(x, now, blocks, laws))

    def in_block(cells: Cells, block: Rows, number: Array) -> Rows:
        return draw_rows(
            substream(key, turn, 2 + number), turn, block, cells, model, schedule.parents
        )

    # GPUs round float32 products by default, and these carry counts and select values.
    with jax.default_matmul_precision("highest"):
        drawn, model = with_noise(substream(key, turn), draw_parameters)
        return drawn._replace(rows=moving.update(in_block, drawn.rows, blocks.numbers))


def draw_mixture(noise: Noise, state: State, blocks: Blocks, prior: Prior) -> State:
    """Update the components, their priors and weights, and the factors' regression."""
    now, old, factors = state.parameters, state.parameters.components, state.parameters.factors

    def in_block(cells: Cells, rows: Rows) -> tuple[Members, RegressionSums | None]:
        label = jnp.where(cells.present, rows.label, -1)
        return (
            sum_members(rows.eta if factors else rows.u, label, old.mean),
            factors and sum_regression(rows, cells.present, factors.regression),
        )

    members, moments = blocks.sum(in_block, state.rows)
    count, base, spread, size = members.rows, now.base, now.spread, old.size
    precision = old.precision
    if spread is None:
        on_means = Spread(jnp.zeros_like(old.mean), base.kappa * precision)
    else:
        base = draw_scale(noise, count > 0, old, draw_scale_df(noise, base, prior.most_scale_df))
        size = draw_sizes(noise, count > 0, old.whiten, base)
        on_means = spread = hierarchy.draw_spread(noise, old.mean, count > 0, spread)
    move = draw_mean_moves(noise, members, old.mean, precision, on_means)
    mean, scatter = old.mean + move, members.scatter_after(move)
    if spread is None:  # There a mean is one more observation of its covariance.
        scatter += base.kappa * mean[:, :, None] * mean[:, None]
        whiten = draw_published_whitens(noise, count + 1, scatter, base)
    else:
        whiten, base = draw_whitens(noise, count, scatter, size, base)

    order = draw_order(noise, count, now.sticks.alpha)
    components = Components(*(look_up(x, order) for x in (mean, whiten, size)))
    sticks = draw_sticks(noise, look_up(count, order), now.sticks.alpha, prior)
    new = now._replace(base=base, spread=spread, components=components, sticks=sticks)
    if now.groupings:
        first, *later = now.groupings
        first = first._replace(log_affinity=first.log_affinity[order])
        new = new._replace(groupings=(first, *later))
    if factors is not None:
        regression = draw_regression(noise, moments, factors.regression, factors.shrinkage, prior)
        shrinkage = draw_shrinkage(noise, regression.loading, factors.shrinkage.decay, prior)
        new = new._replace(factors=Factors(regression, shrinkage))
    new = new._replace(stretch=warps.draw_stretch(noise, len(now.knots)))
    return State(new, state.rows._replace(label=look_up(order, state.rows.label)))


def draw_groupings(noise: Noise, state: State, blocks: Blocks, laws: ComponentLaws) -> State:
    """Update each grouping's effects and chances in turn, with z held fixed."""
    now, rows, drawn = state.parameters, state.rows, []
    x: Any = _features(state, blocks) if now.varying else None

    def of_slopes(c: int, old: Groups, cells: Cells, rows: Rows, x: Array) -> groups.SlopeSums:
        assert now.terms is not None
        x, target = x[: now.varying] * cells.present, now.terms.target[: now.varying]
        return groups.sum_slopes(x, target, rows, rows.group[c], len(old.effect), laws)

    def in_block(c: int, old: Groups, cells: Cells, rows: Rows) -> groups.GroupSums:
        context = rows.group[c - 1] if c else None
        return groups.sum_groups(
            rows.u, rows.label, context, rows.group[c], cells.present, old, laws
        )

    def cells_seen(c: int, old: Groups, cells: Cells, rows: Rows) -> Float[Array, "group latent"]:
        return jax.ops.segment_sum((~cells.gaps).T.astype(float), rows.group[c], len(old.effect))

    for c, old in enumerate(now.groupings):
        sums = blocks.sum(partial(in_block, c, old), rows)
        slopes = None if old.slope is None else blocks.sum(partial(of_slopes, c, old), rows, x)
        new = groups.draw_effects(noise, sums, old, laws, slopes)
        moves = look_up(barrier(new.effect - old.effect), rows.group[:, c])
        rows = rows._replace(u=rows.u - moves.mT)
        seen = blocks.sum(partial(cells_seen, c, old), rows)
        unseen = (seen == 0) & (sums.rows.sum(0) > 0)[:, None]
        if now.terms is not None:
            unseen &= ~terms.feeding(now.terms, now.varying)
        new = groups.redraw_unseen(noise, unseen, new)
        drawn.append(groups.draw_chances(noise, sums.in_context, new))
        if slopes is not None:
            so_far = (*drawn, *now.groupings[c + 1 :])
            rows = _with_offset(now._replace(groupings=so_far), rows, blocks, x)
    return State(now._replace(groupings=tuple(drawn)), rows)


def draw_terms(
    noise: Noise, state: State, blocks: Blocks, laws: ComponentLaws, due: Bool[Array, ""]
) -> State:
    """Update the coefficients of the regression layer if that is `due`, with z held fixed."""
    layer = state.parameters.terms
    assert layer is not None
    uniform, normal = noise.uniform(*layer.target.shape), noise.normal(*layer.target.shape)

    def in_block(cells: Cells, rows: Rows, x: terms.Features) -> TermSums:
        return sum_terms(x * cells.present, layer.target, rows.u, rows.label, laws)

    def update(state: State) -> State:
        x = _features(state, blocks)
        new = draw_coefficients(uniform, normal, blocks.sum(in_block, state.rows, x), layer)
        parameters = state.parameters._replace(terms=new)
        return State(parameters, _with_offset(parameters, state.rows, blocks, x))

    return _when(due, update, state)


def _features(state: State, blocks: Blocks) -> Float[Array, "block slot row"]:
    parameters = state.parameters

    def in_block(_: Cells, rows: Rows) -> terms.Features:
        assert parameters.terms is not None
        effects = effects_of(parameters, rows)
        z = rows.u if effects is None else rows.u + effects
        return terms.features(parameters.terms, z, parameters.knots)

    return blocks.map(in_block, state.rows)


def _with_offset(
    parameters: Parameters, rows: Rows, blocks: Blocks, x: Float[Array, "block slot row"]
) -> Rows:
    """Return the rows with the same z, under new coefficients or slopes."""

    def in_block(_: Cells, old: Rows, x: terms.Features) -> Rows:
        assert parameters.terms is not None
        new = terms.offset(parameters.terms, x, parameters.slopes, old.group)
        return old._replace(u=old.ungrouped - new, offset=new)

    return blocks._replace(share=None).update(in_block, rows, x)


def draw_warps(
    noise: Noise,
    first: Int[Array, ""],
    count: Int[Array, ""],
    state: State,
    blocks: Blocks,
    given: entries.Conditional,
) -> State:
    """Update the warps of `count` columns in a cyclic run. Observed cells keep their scores."""
    label, group, knots = state.rows.label, state.rows.group, state.parameters.knots
    normal, log_uniform = noise.normal(*knots.shape), noise.log_uniform(len(knots))

    def step(turn: Array, now: tuple[Array, Array]) -> tuple[Array, Array]:
        (u, knots), j = now, turn % len(now[1])
        entry_of, old = partial(lax.dynamic_index_in_dim, index=j, axis=1, keepdims=False), knots[j]
        effects = (entry_of(groups.effect) for groups in state.parameters.groupings)
        shift = sum(map(look_up, effects, group.swapaxes(0, 1)), jnp.zeros(label.shape))
        seen = (entry_of(blocks.cells.low) > -FAR) | (entry_of(blocks.cells.high) < FAR)
        if (layer := state.parameters.terms) is not None:  # Features follow the gaps' scores too.
            shift += entry_of(state.rows.offset)
            seen |= terms.feeding(layer, state.parameters.varying)[j] & blocks.cells.present

        def in_block(
            _: Cells, u: Array, label: Array, z: Array, shift: Array, seen: Array
        ) -> warps.WarpSums:
            mean, sd = given.of_rows(j, u, label)
            return warps.sum_ramps(z, mean + shift, sd, seen, old)

        z = barrier(entry_of(u) + shift)
        sums = blocks.sum(in_block, u, label, z, shift, seen)
        new = warps.draw_knots(normal[j], log_uniform[j], sums, old)
        entry = barrier(jnp.where(seen, rewarp(z, old, new, barrier), z) - shift)
        return lax.dynamic_update_index_in_dim(u, entry, j, 1), knots.at[j].set(new)

    u, knots = lax.fori_loop(first, first + count, step, (state.rows.u, knots))
    return State(state.parameters._replace(knots=knots), state.rows._replace(u=u))


def _when(due: Bool[Array, ""], step: Callable[[State], State], state: State) -> State:
    """Take a step if it is due. A loop of one turn works in place, where a branch copies rows."""
    return lax.fori_loop(0, due.astype(int), lambda _, now: step(now), state)


def _unless(frozen: Bool[Array, ""], old: State, new: State) -> State:
    """Undo the mixture's step, of which the rows have only their labels."""
    both = ((state.parameters, state.rows.label) for state in (old, new))
    parameters, label = jax.tree.map(lambda a, b: a if a is b else jnp.where(frozen, a, b), *both)
    return State(parameters, new.rows._replace(label=label))


def _share(schedule: Schedule, turn: Int[Array, ""]) -> Scalar | None:
    """Return the share of the rows in use. Far from the posterior, a sample will do."""
    if schedule.sample is None:
        return None
    return schedule.sample ** jnp.clip((schedule.early - turn) / GROWING, 0, 1)


def _optimism(parameters: Parameters, rows: Scalar) -> Float[Array, " comp"]:
    """Return how much better a row fits its component for having helped to shape it, in logs.

    That is the sum of its leverages in the entries' regressions. In a wide table it holds every
    row in its first cluster. A warm-up takes it off, much as if the parameters were integrated out.
    """
    members = rows * jnp.exp(parameters.sticks.log_weight)[:, None] + parameters.base.df
    return (jnp.arange(1, members.shape[1] + 1) / members).sum(1)


def _favour_large(parameters: Parameters, favour: Scalar) -> Parameters:
    """Raise the weights to the power 1 + favour. Only a warm-up may, as it changes the target.

    The start has clusters to spare. Those that overlap others would only drift, and bias the fills
    for thousands of sweeps. This empties them, while those that the rows call for hold their own.
    """
    log_weight = (1 + favour) * parameters.sticks.log_weight
    return parameters._replace(sticks=parameters.sticks._replace(log_weight=log_weight))
