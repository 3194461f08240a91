"""Rows that share a group that the fit has not seen, such as the visits of a new patient.

A short Gibbs sampler draws the rows given their groups' effects, and the effects given the rows.
The gaps are integrated out of that step, or they would hold the effects where they began.
"""

from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import logsumexp, softmax

from gmcjax.gmc.model import terms
from gmcjax.gmc.model.encoding import NEW, Encoding, Matrix
from gmcjax.gmc.model.latent_mixture import LatentMixture
from gmcjax.gmc.model.state import FAR, Cells, Groups, Parameters
from gmcjax.gmc.posterior.conditional import Drawn, draw_labelled, with_new_groups
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import WorkerPool

ROUNDS = 4  # Draws of the effects.
# A group's chi-square may reach this multiple of its cells, and this much more.
MOST_MISFIT, SLACK = 3.0, 20.0
FEWEST_SLOTS = 64  # For new groups. A power of two, so that tables share compiled programs.

Members = Int[np.ndarray, "grouping row"]  # Each row's number among the new groups, or -1.


class Residuals(NamedTuple):
    """Of u, in the entries that are `seen`. The others are independent zeros."""

    seen: Bool[np.ndarray, "row latent"]
    residual: Float[np.ndarray, "row latent"]
    covariance: Float[np.ndarray, "row latent latent"]


def new_members(encoding: Encoding, low: Matrix, high: Matrix) -> Members:
    """Number the rows' new groups. A row that has no key is a group of its own."""
    member = np.full((len(encoding.groupings), len(low)), -1)
    for own, grouping in zip(member, encoding.groupings, strict=True):
        if not len(rows := np.flatnonzero(grouping.is_new(low, high))):
            continue
        key = low[rows, grouping.column]
        alone = (key == NEW) & (grouping.column not in encoding.margins)
        own[rows] = np.unique([key, alone * rows], axis=1, return_inverse=True)[1].ravel()
    return member


def rows_together(member: Members, gappy: Bool[np.ndarray, " row"]) -> Int[np.ndarray, " row"]:
    """Return the rows of the new groups that have several rows and a gap, group by group."""
    shared = np.zeros(len(gappy), bool)
    for own in member + 1:
        shared |= (own > 0) & ((np.bincount(own) > 1) & (np.bincount(own, gappy) > 0))[own]
    if not len(rows := np.flatnonzero(shared)):
        return rows
    return rows[np.lexsort(member[np.argsort(-member.max(1), kind="stable")][:, rows])]


def draw_together(
    seeds: list[int], cells: Cells, member: Members, parameters: Parameters
) -> tuple[Drawn, Bool[np.ndarray, " row"]]:
    """Return the rows with all effects in z, and which lie in groups that cannot be one group.

    Those are too unlike: a label such as "other" may cover schools with different fees.
    """
    rng, sizes = np.random.default_rng(seeds), [len(own.effect) for own in parameters.groupings]
    group = np.where(member < 0, cells.group, member + np.array(sizes)[:, None])
    cells, counts = cells._replace(group=group.astype(np.int32)), member.max(1) + 1
    # The larger groups go first, or the groups within them would take up their effects.
    fresh = [c for c in np.argsort(counts, kind="stable").tolist() if counts[c]]
    parameters = _with_slots(parameters, counts)

    def rows_under(now: Parameters, turn: int) -> Drawn:
        u, group, label = draw_labelled(new_key(*seeds, turn), cells, now, WorkerPool())
        return Drawn(u + _shift(now, group), group, label)

    rows = rows_under(with_new_groups(parameters, fresh), 0)
    for turn in range(ROUNDS):
        for c in fresh:
            parameters = _draw_groups(rng, parameters, c, sizes[c], cells, rows)
        rows = rows_under(parameters, turn + 1)
    misfit, unlike = _residuals(parameters, cells.gaps, rows), np.zeros(len(rows.label), bool)
    white = np.linalg.solve(np.linalg.cholesky(misfit.covariance), misfit.residual[..., None])
    excess = (white[..., 0] ** 2 - MOST_MISFIT * misfit.seen).sum(1)
    for own in member + 1:
        unlike |= (own > 0) & (np.bincount(own, excess) > SLACK)[own]
    return rows, unlike


def _shift(parameters: Parameters, group: Members) -> Float[np.ndarray, "latent row"]:
    return np.sum([own.effect[g].T for own, g in zip(parameters.groupings, group, strict=True)], 0)


def _with_slots(parameters: Parameters, counts: Int[np.ndarray, " grouping"]) -> Parameters:
    """Add groups at the centre of their law. No row whose group is unknown can join them."""
    groupings, contexts = [], 0
    for own, count in zip(parameters.groupings, counts.tolist(), strict=True):
        added = count and max(FEWEST_SLOTS, 1 << (count - 1).bit_length())
        effect, slope = np.split(np.tile(own.spread.centre, (added, 1)), [own.effect.shape[1]], 1)
        # The same chance in every context, so that a new group favours no component.
        total = logsumexp(own.log_share + own.log_affinity, 1, keepdims=True)
        groupings.append(
            own._replace(
                effect=np.vstack([own.effect, effect]),
                slope=None if own.slope is None else np.vstack([own.slope, slope]),
                log_share=np.pad(own.log_share, (0, added), constant_values=-FAR),
                log_affinity=np.pad(own.log_affinity - total, ((0, contexts), (0, added))),
            )
        )
        contexts = added
    return parameters._replace(groupings=tuple(groupings))


def _residuals(
    parameters: Parameters, gaps: Bool[np.ndarray, "latent row"], rows: Drawn
) -> Residuals:
    law = LatentMixture.of(jax.tree.map(lambda x: x[None], parameters))
    residual, seen = rows.z - _shift(parameters, rows.group) - law.mean[0, rows.label].T, ~gaps.T
    if (layer := parameters.terms) is not None:
        x = terms.features(layer, rows.z, parameters.knots)
        residual -= terms.offset(layer, x, parameters.slopes, rows.group)
        seen |= terms.feeding(layer, parameters.varying)
    root = np.asarray(law.loading[0] @ law.root[0], float)
    covariance = (root @ root.mT + np.diag(law.noise_sd[0] ** 2))[rows.label]
    both = seen[:, None] & seen[..., None]
    return Residuals(seen, residual.T * seen, np.where(both, covariance, np.eye(len(residual))))


def _draw_groups(
    rng: np.random.Generator, parameters: Parameters, c: int, first: int, cells: Cells, rows: Drawn
) -> Parameters:
    """Draw the effects, slopes and affinities of grouping c's groups from the `first` on."""
    groups, own = parameters.groupings[c], rows.group[c] >= first
    rows = Drawn(*(x[..., own] for x in rows))
    seen, residual, covariance = _residuals(parameters, cells.gaps[:, own], rows)
    member, d = rows.group[c] - first, len(rows.z)
    design = seen[..., None] * np.eye(d)
    if (layer := parameters.terms) is not None and groups.slope is not None:
        x = terms.features(layer, rows.z, parameters.knots)[: parameters.varying]
        reach = design[..., layer.target[: parameters.varying]]
        design = np.concatenate([design, reach * x.T[:, None]], 2)
    weighted = np.linalg.solve(covariance, design)

    every = (
        groups.effect.copy() if groups.slope is None else np.hstack([groups.effect, groups.slope])
    )
    old, prior = every[first:][: member.max() + 1], np.asarray(groups.spread.precision, float)
    precision, pull = np.tile(prior, (len(old), 1, 1)), (groups.spread.centre - old) @ prior
    np.add.at(precision, member, design.mT @ weighted)
    np.add.at(pull, member, np.einsum("ra,rab->rb", residual, weighted))
    noise = np.linalg.cholesky(precision) @ rng.standard_normal((*old.shape, 1))
    old += np.linalg.solve(precision, pull[..., None] + noise)[..., 0]
    groups = groups._replace(
        effect=every[:, :d], slope=None if groups.slope is None else every[:, d:]
    )
    if c == 0:
        groups = _draw_affinities(
            rng, groups, parameters.sticks.log_weight, first, member, rows.label
        )
    return parameters._replace(
        groupings=(*parameters.groupings[:c], groups, *parameters.groupings[c + 1 :])
    )


def _draw_affinities(
    rng: np.random.Generator,
    groups: Groups,
    log_weight: Float[np.ndarray, " comp"],
    first: int,
    member: Int[np.ndarray, " row"],
    label: Int[np.ndarray, " row"],
) -> Groups:
    """A group's rows tend to share components. See `gibbs.groups.draw_chances`."""
    weight, log_affinity = softmax(log_weight), groups.log_affinity.copy()
    count = np.zeros((len(weight), member.max() + 1))
    np.add.at(count, (label, member), 1)
    new = log_affinity[:, first : first + count.shape[1]]
    exposure = rng.standard_gamma(count.sum(0)) / (weight @ np.exp(new, dtype=float))
    unit = rng.standard_gamma(groups.evenness + count).clip(1e-30)
    new[:] = np.log(unit / (groups.evenness + weight[:, None] * exposure))
    return groups._replace(log_affinity=log_affinity)
