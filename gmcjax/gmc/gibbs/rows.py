"""The half of a sweep that updates one block of rows, given the parameters."""

from typing import NamedTuple

import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike
from jaxtyping import Float, Int

from gmcjax.gmc.gibbs import entries, groups, regrouping
from gmcjax.gmc.gibbs.factors import (
    draw_factors,
)
from gmcjax.gmc.gibbs.labels import LabelUniforms, draw_labels
from gmcjax.gmc.gibbs.relabelling import move_labels
from gmcjax.gmc.model import terms
from gmcjax.gmc.model.density import ComponentLaws, component_laws, log_joint
from gmcjax.gmc.model.state import (
    FAR,
    Cells,
    Parameters,
    Rows,
)
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import Key
from gmcjax.numerics.noise import with_noise


class Model(NamedTuple):
    """The parameters, in the forms that the steps for rows use."""

    parameters: Parameters
    laws: ComponentLaws
    given: entries.Conditional
    proposals: tuple[regrouping.GroupProposal, ...]
    optimism: Float[Array, " comp"] | None = None  # To take off a row's fit to its own component.

    @classmethod
    def of(cls, parameters: Parameters) -> "Model":
        laws = component_laws(parameters)
        return cls(
            parameters, laws, entries.conditionals(laws), regrouping.proposals_of(parameters)
        )


def draw_rows(
    key: Key, turn: Int[Array, ""], rows: Rows, cells: Cells, model: Model, moved: ArrayLike = 8
) -> Rows:
    """Update one block of rows, given the parameters.

    The two steps for labels take turns, and so share their random numbers. The layer's parents
    take turns too: so many are `moved`.
    """
    parameters, laws, proposals, n = model.parameters, model.laws, model.proposals, len(rows.label)
    layer = parameters.terms
    for_entries, for_labels, for_factors, for_groups, for_parents = with_noise(
        key,
        lambda noise: (
            noise.uniform(*rows.u.shape),
            LabelUniforms.draw(noise, n),
            noise.uniform(*rows.eta.shape),
            proposals and regrouping.GroupUniforms.draw(noise, len(rows.group), n),
            noise.uniform(len(rows.u) * (layer is not None), n),
        ),
    )
    effects, parents, free = effects_of(parameters, rows), None, cells.gaps
    if layer is not None:
        label, group, shift = rows.label, rows.group, 0 if effects is None else effects
        feeds = terms.feeding(layer, parameters.varying)
        parents = entries.Parents(
            feeds,
            jnp.argsort(
                jnp.where(feeds, (feeds.cumsum() + turn * moved) % feeds.sum().clip(1), FAR)
            ),
            jnp.minimum(moved, feeds.sum()),
            lambda u: terms.offset_at(parameters, u + shift, group),
            lambda both: log_joint(both, jnp.tile(label, 2), laws),
            barrier(jnp.log(for_parents)),
        )
        free &= ~parents.feeds[:, None]
    u, offset = entries.draw_entries(
        for_entries,
        (rows.u, rows.offset),
        effects,
        rows.label,
        cells,
        model.given,
        parameters.knots,
        parents,
    )
    rows = rows._replace(u=u, offset=offset)
    if for_groups:
        rows = lax.cond(
            ((cells.group < 0) & cells.present).any(),
            lambda now: regrouping.move_groups(for_groups, now, cells, parameters, proposals, laws),
            lambda now: now,
            rows,
        )
    log_prior = regrouping.log_group_prior(proposals, rows.group) if proposals else 0

    def collapsed(now: Rows) -> Rows:
        log_odds = log_prior
        if model.optimism is not None:
            log_odds -= (now.label[:, None] == jnp.arange(len(laws.mean))) * model.optimism
        label, u = draw_labels(for_labels, now.u, free, laws, log_odds)
        return now._replace(u=u, label=label)

    def carried(now: Rows) -> Rows:
        shift = groups.shift_of(parameters.groupings, now.group) if proposals else 0
        return move_labels(for_labels.gaps[:2], now, shift, cells, parameters, laws, log_prior)

    rows = lax.cond(turn % 2 == 0, collapsed, carried, rows)
    if len(rows.eta):
        rows = rows._replace(eta=draw_factors(for_factors, rows.u, rows.label, parameters))
    return rows


def effects_of(parameters: Parameters, rows: Rows) -> Float[Array, "latent row"] | None:
    return groups.shift_of(parameters.groupings, rows.group) if parameters.groupings else None
