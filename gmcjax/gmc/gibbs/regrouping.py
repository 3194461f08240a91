"""The Metropolis step for the groups that a row does not show."""

from functools import partial
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jaxtyping import Float, Int

from gmcjax.gmc.gibbs.bounds import agrees, widths
from gmcjax.gmc.gibbs.groups import shift_of
from gmcjax.gmc.model import terms
from gmcjax.gmc.model.density import ComponentLaws, Latent, pulls
from gmcjax.gmc.model.state import FAR, Cells, Groups, Parameters, Rows
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.draws import log_total, pick
from gmcjax.numerics.gather import look_up, take
from gmcjax.numerics.noise import Noise

BUCKET = 16  # Groups are picked by bucket first, so they are padded to a multiple of this.
NARROW = 0.03  # A cell with less probability is always held, and a wider one at random.
LEAST_BREADTH = 1e-4  # Of the effects' variance. Float32 would lose a tighter square.
OPEN = 1.5  # A guess takes a half-line of scores to be this long.
WINNER = 1.5  # It takes a winning utility to lie this many sds above its mean.

Group = Int[Array, "grouping row"]
Logits = Float[Array, "group row"]


class GroupProposal(NamedTuple):
    """What proposals need to know of a grouping."""

    log_chance: Float[Array, "context group"]
    centre: Float[Array, " latent"]
    effect: Float[Array, "group latent"]  # Less the centre.
    variance: Float[Array, " latent"]


class GroupUniforms(NamedTuple):
    """The random numbers of one move of the groups."""

    bucket: Float[Array, "grouping row"]
    member: Float[Array, "grouping row"]
    breadth: Float[Array, " row"]
    label: Float[Array, " row"]
    accept: Float[Array, " row"]
    held: Float[Array, " row"]

    @classmethod
    def draw(cls, noise: Noise, groupings: int, rows: int) -> "GroupUniforms":
        return cls(*noise.uniform(groupings, 2, rows).swapaxes(0, 1), *noise.uniform(4, rows))


def proposals_of(parameters: Parameters) -> tuple[GroupProposal, ...]:
    return tuple(map(_proposal_of, parameters.groupings))


def _proposal_of(groups: Groups) -> GroupProposal:
    centre = groups.effect.mean(0)
    log_chance = jax.nn.log_softmax(groups.log_share + groups.log_affinity)
    return barrier(GroupProposal(log_chance, centre, groups.effect - centre, groups.effect.var(0)))


def log_group_prior(proposals: tuple[GroupProposal, ...], group: Group) -> Float[Array, "row comp"]:
    """Return the log chance of each row's first group in each component."""
    return barrier(look_up(barrier(proposals[0].log_chance.T), group[0]))


def guesses(
    cells: Cells,
    knots: Float[Array, "ordered knot"],
    proposals: tuple[GroupProposal, ...],
    laws: ComponentLaws,
) -> tuple[Latent, Latent]:
    """Return a rough z from the cells alone, and its variance about the true z."""
    mean, variance = _overall(proposals, laws)
    variance, ordered = variance + sum(proposal.variance for proposal in proposals), len(knots)
    low, high = cells.low[:ordered], cells.high[:ordered]
    scores = jnp.stack(
        [jnp.where(low > -FAR, low, high - OPEN), jnp.where(high < FAR, high, low + OPEN)]
    )
    ends = barrier(rewarp(barrier(scores), GRID, knots, barrier))
    won = (mean + WINNER * jnp.sqrt(variance))[ordered:, None] + jnp.zeros(low.shape[1])
    guess = jnp.vstack([(ends[0] + ends[1]) / 2, won])
    blur = jnp.vstack([(ends[1] - ends[0]) ** 2 / 8, variance[ordered:, None] / 2 + 0 * won])
    telling = cells.bounded | (cells.outcome > 0)
    return barrier((jnp.where(telling, guess, 0), jnp.where(telling, blur, jnp.inf)))


def _overall(
    proposals: tuple[GroupProposal, ...], laws: ComponentLaws
) -> tuple[Float[Array, " latent"], Float[Array, " latent"]]:
    """Return the mean of z, and the variance of u."""
    weight = jax.nn.softmax(laws.log_weight)
    mean = weight @ laws.mean
    variance = weight @ (laws.variance + (laws.mean - mean) ** 2)
    return barrier((mean + sum(proposal.centre for proposal in proposals), variance))


def propose(
    uniforms: GroupUniforms,
    z: Latent,
    blur: Latent,
    known: Group,
    old: Group,
    proposals: tuple[GroupProposal, ...],
    laws: ComponentLaws,
) -> tuple[Group, Float[Array, "2 row"]]:
    """Pick each unknown group in turn, as if z's entries were independent and this blurred.

    Return the groups, and the log of chance / proposal for the `old` ones and for them. The chance
    of the first grouping is left out, since it depends on the label.
    """
    mean, variance = _overall(proposals, laws)
    # Some proposals must be broad, or a row that fits its group badly could never leave it.
    breadth = barrier(LEAST_BREADTH ** jnp.sqrt(uniforms.breadth))
    own = 1.5 * variance[:, None] + blur + breadth * sum(own.variance[:, None] for own in proposals)
    rest = z - mean[:, None]
    for proposal, seen in zip(proposals, known, strict=True):
        rest -= (seen >= 0) * look_up(proposal.effect, seen.clip(0)).T
    doubts = [
        proposal.variance[:, None] * (seen < 0)
        for proposal, seen in zip(proposals, known, strict=True)
    ]

    both: list[Int[Array, "2 row"]] = []  # The old groups and the new.

    def draw(c: int, proposal: GroupProposal) -> tuple[Int[Array, "2 row"], Float[Array, "2 row"]]:
        precision = 1 / sum(doubts[:c] + doubts[c + 1 :], own)
        terms = barrier(precision * jnp.where(np.array([[[True]], [[False]]]), rest, -0.5))
        fit = jnp.hstack([proposal.effect, proposal.effect**2]) @ terms.reshape(-1, z.shape[1])
        if c + 1 < len(proposals):
            child = known[c + 1]
            fit += (child >= 0) * take(proposals[c + 1].log_chance, child.clip(0)[None], 1)
        if c:
            priors = take(barrier(proposal.log_chance.T)[None], both[-1][:, None], 2)
        else:
            priors = jax.nn.logsumexp(laws.log_weight[:, None] + proposal.log_chance, 0)[
                None, :, None
            ]
        logit = barrier(fit + priors)
        top = barrier(logit.max(1, keepdims=True))
        mass = barrier(jnp.exp(logit - top)).reshape(len(logit), -1, BUCKET, logit.shape[2])
        buckets = barrier(sum(mass[:, :, a] for a in range(BUCKET)))
        first = BUCKET * pick(uniforms.bucket[c], barrier(jnp.log(buckets[-1])))
        inside = barrier(take(logit[-1], first + np.arange(BUCKET)[:, None], 0))
        new = jnp.where(known[c] < 0, first + pick(uniforms.member[c], inside), known[c])
        pair = barrier(jnp.stack([old[c], new]))
        log_proposal = (take(logit, pair[:, None], 1) - top)[:, 0] - jnp.log(buckets.sum(1))
        return pair, jnp.where(known[c] < 0, log_proposal, 0)

    def keep(c: int) -> tuple[Int[Array, "2 row"], Float[Array, "2 row"]]:
        return jnp.stack([old[c], old[c]]), jnp.zeros((2, z.shape[1]))

    ratio = jnp.zeros((2, z.shape[1]))
    for c, proposal in enumerate(proposals):
        unknown = (known[c] < 0).any()
        pair, log_proposal = lax.cond(unknown, partial(draw, c, proposal), partial(keep, c))
        ratio -= log_proposal - (proposal.log_chance[both[-1], pair] if c else 0)
        both.append(pair)
    return jnp.stack([pair[1] for pair in both]), ratio


def move_groups(
    uniforms: GroupUniforms,
    rows: Rows,
    cells: Cells,
    parameters: Parameters,
    proposals: tuple[GroupProposal, ...],
    laws: ComponentLaws,
) -> Rows:
    """Move each row's unknown groups together, with its label integrated out, then redraw that.

    Entries in narrow cells keep their z, and so tell the groups apart. The others keep their u and
    move with the effects, as long as they stay in their cells: held, they would pin the groups.
    """
    u, group, offset = rows.u, rows.group, rows.offset
    held = (widths(cells) < barrier(NARROW**uniforms.held)) & cells.bounded
    shift = shift_of(parameters.groupings, group)
    if parameters.terms is not None:  # The parents stay, so that only random slopes move the terms.
        held |= terms.feeding(parameters.terms, parameters.varying)[:, None]
        shift += offset
    held = barrier(held)
    guess, blur = guesses(cells, parameters.knots, proposals, laws)
    guess, blur = jnp.where(held, u + shift, guess), jnp.where(held, 0, blur)
    new, ratio = propose(uniforms, guess, blur, cells.group, group, proposals, laws)
    new_shift = shift_of(parameters.groupings, new)
    if parameters.terms is not None:
        offset = terms.offset_at(parameters, u + shift, new) if parameters.varying else offset
        new_shift += offset
    moved = barrier(u - held * (new_shift - shift))

    joint = pulls(jnp.hstack([u, moved]), laws.precision, laws)[1]
    joint += log_group_prior(proposals, jnp.hstack([group, new]))
    joint = barrier(joint.T).reshape(-1, *ratio.shape)
    ratio += log_total(joint)
    fits = agrees(moved + new_shift, held, cells, parameters.knots)
    accept = barrier(fits & (jnp.log(uniforms.accept) < ratio[1] - ratio[0]))
    label = pick(uniforms.label, barrier(jnp.where(accept, joint[:, 1], joint[:, 0])))
    return rows._replace(
        u=jnp.where(accept, moved, u),
        label=label,
        group=jnp.where(accept, new, group),
        offset=None if offset is None else jnp.where(accept, offset, rows.offset),
    )
