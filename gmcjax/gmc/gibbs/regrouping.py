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
from gmcjax.gmc.gibbs.rows import Labels, Latent, Laws, look_up, pulls, take
from gmcjax.gmc.gibbs.warps import GRID, rewarp
from gmcjax.gmc.model.state import FAR, Cells, Groups, Parameters
from gmcjax.numerics.compiling import settle
from gmcjax.numerics.draws import pick

BUCKET = 16  # Groups are picked by bucket first, so they are padded to a multiple of this.
NARROW = 0.03  # A cell with less probability is always held, and a wider one at random.
LEAST_BREADTH = 1e-4  # Of the effects' variance. Float32 would lose a tighter square.
OPEN = 1.5  # A guess takes a half-line of scores to be this long.
WINNER = 1.5  # It takes a winning utility to lie this many sds above its mean.

Group = Int[Array, "grouping row"]
Logits = Float[Array, "group row"]


class Guide(NamedTuple):
    """What proposals need to know of a grouping."""

    log_chance: Float[Array, "context group"]
    centre: Float[Array, " latent"]
    effect: Float[Array, "group latent"]  # Less the centre.
    variance: Float[Array, " latent"]


def guides_of(parameters: Parameters) -> tuple[Guide, ...]:
    return tuple(map(_guide_of, parameters.groupings))


def _guide_of(groups: Groups) -> Guide:
    centre = groups.effect.mean(0)
    log_chance = jax.nn.log_softmax(groups.log_share + groups.log_affinity)
    return settle(Guide(log_chance, centre, groups.effect - centre, groups.effect.var(0)))


def uniforms_needed(groupings: int) -> int:
    return 2 * groupings + 4 if groupings else 0


def leanings(guides: tuple[Guide, ...], group: Group) -> Float[Array, "row comp"]:
    """Return the log chance of each row's first group in each component."""
    return settle(look_up(settle(guides[0].log_chance.T), group[0]))


def guesses(
    cells: Cells, knots: Float[Array, "ordered knot"], guides: tuple[Guide, ...], laws: Laws
) -> tuple[Latent, Latent]:
    """Return a rough z from the cells alone, and its variance about the true z."""
    mean, variance = _overall(guides, laws)
    variance, ordered = variance + sum(guide.variance for guide in guides), len(knots)
    low, high = cells.low[:ordered], cells.high[:ordered]
    scores = jnp.stack(
        [jnp.where(low > -FAR, low, high - OPEN), jnp.where(high < FAR, high, low + OPEN)]
    )
    ends = settle(rewarp(settle(scores), GRID, knots, settle))
    won = (mean + WINNER * jnp.sqrt(variance))[ordered:, None] + jnp.zeros(low.shape[1])
    guess = jnp.vstack([(ends[0] + ends[1]) / 2, won])
    blur = jnp.vstack([(ends[1] - ends[0]) ** 2 / 8, variance[ordered:, None] / 2 + 0 * won])
    telling = cells.bounded | (cells.outcome > 0)
    return settle((jnp.where(telling, guess, 0), jnp.where(telling, blur, jnp.inf)))


def _overall(
    guides: tuple[Guide, ...], laws: Laws
) -> tuple[Float[Array, " latent"], Float[Array, " latent"]]:
    """Return the mean of z, and the variance of u."""
    weight = jax.nn.softmax(laws.log_weight)
    mean = weight @ laws.mean
    variance = weight @ (laws.variance + (laws.mean - mean) ** 2)
    return settle((mean + sum(guide.centre for guide in guides), variance))


def propose(
    uniforms: Float[Array, "uniform row"],
    z: Latent,
    blur: Latent,
    known: Group,
    old: Group,
    guides: tuple[Guide, ...],
    laws: Laws,
) -> tuple[Group, Float[Array, "2 row"]]:
    """Pick each unknown group in turn, as if z's entries were independent and this blurred.

    Return the groups, and the log of chance / proposal for the `old` ones and for them. The chance
    of the first grouping is left out, since it depends on the label.
    """
    mean, variance = _overall(guides, laws)
    # Some proposals must be broad, or a row that fits its group badly could never leave it.
    breadth = settle(LEAST_BREADTH ** jnp.sqrt(uniforms[2 * len(guides)]))
    own = 1.5 * variance[:, None] + blur + breadth * sum(own.variance[:, None] for own in guides)
    rest = z - mean[:, None]
    for guide, seen in zip(guides, known, strict=True):
        rest -= (seen >= 0) * look_up(guide.effect, seen.clip(0)).T
    doubts = [
        guide.variance[:, None] * (seen < 0) for guide, seen in zip(guides, known, strict=True)
    ]

    both: list[Int[Array, "2 row"]] = []  # The old groups and the new.

    def draw(c: int, guide: Guide) -> tuple[Int[Array, "2 row"], Float[Array, "2 row"]]:
        precision = 1 / sum(doubts[:c] + doubts[c + 1 :], own)
        terms = settle(precision * jnp.where(np.array([[[True]], [[False]]]), rest, -0.5))
        fit = jnp.hstack([guide.effect, guide.effect**2]) @ terms.reshape(-1, z.shape[1])
        if c + 1 < len(guides):
            child = known[c + 1]
            fit += (child >= 0) * take(guides[c + 1].log_chance, child.clip(0)[None], 1)
        if c:
            priors = take(settle(guide.log_chance.T)[None], both[-1][:, None], 2)
        else:
            priors = jax.nn.logsumexp(laws.log_weight[:, None] + guide.log_chance, 0)[None, :, None]
        logit = settle(fit + priors)
        top = settle(logit.max(1, keepdims=True))
        mass = settle(jnp.exp(logit - top)).reshape(len(logit), -1, BUCKET, logit.shape[2])
        buckets = settle(sum(mass[:, :, a] for a in range(BUCKET)))
        first = BUCKET * pick(uniforms[2 * c], settle(jnp.log(buckets[-1])))
        inside = settle(take(logit[-1], first + np.arange(BUCKET)[:, None], 0))
        new = jnp.where(known[c] < 0, first + pick(uniforms[2 * c + 1], inside), known[c])
        pair = settle(jnp.stack([old[c], new]))
        log_proposal = (take(logit, pair[:, None], 1) - top)[:, 0] - jnp.log(buckets.sum(1))
        return pair, jnp.where(known[c] < 0, log_proposal, 0)

    def keep(c: int) -> tuple[Int[Array, "2 row"], Float[Array, "2 row"]]:
        return jnp.stack([old[c], old[c]]), jnp.zeros((2, z.shape[1]))

    ratio = jnp.zeros((2, z.shape[1]))
    for c, guide in enumerate(guides):
        unknown = (known[c] < 0).any()
        pair, log_proposal = lax.cond(unknown, partial(draw, c, guide), partial(keep, c))
        ratio -= log_proposal - (guide.log_chance[both[-1], pair] if c else 0)
        both.append(pair)
    return jnp.stack([pair[1] for pair in both]), ratio


def move_groups(
    uniforms: Float[Array, "uniform row"],
    u: Latent,
    shift: Latent,
    group: Group,
    cells: Cells,
    parameters: Parameters,
    guides: tuple[Guide, ...],
    laws: Laws,
) -> tuple[Latent, Labels, Group]:
    """Move each row's unknown groups together, with its label integrated out, then redraw that.

    Entries in narrow cells keep their z, and so tell the groups apart. The others keep their u and
    move with the effects, as long as they stay in their cells: held, they would pin the groups.
    """
    held = settle((widths(cells) < settle(NARROW ** uniforms[-1])) & cells.bounded)
    guess, blur = guesses(cells, parameters.knots, guides, laws)
    guess, blur = jnp.where(held, u + shift, guess), jnp.where(held, 0, blur)
    new, ratio = propose(uniforms, guess, blur, cells.group, group, guides, laws)
    new_shift = shift_of(parameters.groupings, new)
    moved = settle(u - held * (new_shift - shift))

    joint = pulls(jnp.hstack([u, moved]), laws.precision, laws)[1]
    joint += leanings(guides, jnp.hstack([group, new]))
    joint = settle(joint.T).reshape(-1, *ratio.shape)
    ratio += jax.nn.logsumexp(joint, 0)
    fits = agrees(moved + new_shift, held, cells, parameters.knots)
    accept = settle(fits & (jnp.log(uniforms[-2]) < ratio[1] - ratio[0]))
    label = pick(uniforms[-3], settle(jnp.where(accept, joint[:, 1], joint[:, 0])))
    return jnp.where(accept, moved, u), label, jnp.where(accept, new, group)
