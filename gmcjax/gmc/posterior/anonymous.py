"""The posterior with all that it knows of single entities taken out.

Their effects are integrated out, components that describe only a few of them are merged, and the
margins of their traits are smoothed. Means and covariances of the whole population are kept.
"""

from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtri

from gmcjax.gmc.model.encoding import Choice, Encoding
from gmcjax.gmc.model.latent_mixture import GroupLaw, LatentMixture
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.model.state import FAR, Base, Components, Groups, Parameters, Spread, Sticks, Terms
from gmcjax.gmc.posterior.draws import Posterior

FEWEST_IN_COMPONENT = 10  # Entities.
ENTITIES_PER_CORNER = 5
MOST_CORNERS = 200
TINY = 1e-30


class EntityCount(NamedTuple):
    """The entities of one kind: their effective number, and the grouping that holds them."""

    number: float
    grouping: int | None


class Normals(NamedTuple):
    weight: Float[np.ndarray, " comp"]
    mean: Float[np.ndarray, "comp latent"]
    covariance: Float[np.ndarray, "comp latent latent"]


def anonymous_posterior(
    posterior: Posterior,
    columns: dict[int, Margin | Choice],
    private: Sequence[bool],
    entities: Sequence[EntityCount],
    group: Int[np.ndarray, "grouping row"],
    occupancy: Int[np.ndarray, "chain draw comp"],
) -> Posterior:
    """Return the posterior of the `columns` that stay, without the `private` groupings.

    `group` holds the table's groups, or -1. They tell best which entity is in which category.
    """
    old, places = posterior.encoding, {j: place for place, j in enumerate(columns)}
    public = [own for own, hidden in zip(old.groupings, private, strict=True) if not hidden]
    groupings = tuple(own._replace(column=places[own.column]) for own in public)
    entries = np.flatnonzero(np.isin(old.owner, list(columns)))
    counts = {}
    for c, own in enumerate(posterior.parameters.groupings):
        if c and (private[c - 1] or private[c]):
            counts[c], pairs = np.zeros(own.log_affinity.shape[2:]), group[c - 1 : c + 1]
            np.add.at(counts[c], tuple(pairs[:, (pairs >= 0).all(0)]), 1)
    draws = [
        _anonymous_draw(posterior.draw(t), entries, private, entities, counts, rows > 0)
        for t, rows in enumerate(np.concatenate(occupancy))
    ]

    def stacked(*arrays: np.ndarray) -> np.ndarray:
        array = np.array(arrays).reshape(*posterior.shape, *np.shape(arrays[0]))
        return array.astype(np.float32) if array.dtype.kind == "f" else array

    return Posterior(Encoding(tuple(columns.values()), groupings), jax.tree.map(stacked, *draws))


def smoothed(margin: Margin, entities: float) -> Margin:
    """Return a quantile function through the means of bins of several entities each."""
    bins = int(np.clip(entities // ENTITIES_PER_CORNER, 2, MOST_CORNERS))
    if len(np.unique(margin.values)) <= bins:
        return margin
    scores = ndtri((np.arange(64 * bins) + 0.5) / (64 * bins)).reshape(bins, -1)
    values = np.maximum.accumulate(np.interp(scores, margin.scores, margin.values).mean(1))
    goes_on = bool(values[0] < values[1]), bool(values[-2] < values[-1])
    return Margin(scores.mean(1), values, goes_on, margin.scale)


def _anonymous_draw(
    parameters: Parameters,
    entries: Int[np.ndarray, " kept"],
    private: Sequence[bool],
    entities: Sequence[EntityCount],
    counts: dict[int, Float[np.ndarray, "context group"]],
    occupied: Bool[np.ndarray, " comp"],
) -> Parameters:
    law = jax.tree.map(
        lambda x: np.asarray(x[0], float),
        LatentMixture.of(jax.tree.map(lambda x: x[None], parameters)),
    )
    chain = list(law.groupings)
    for c, seen in counts.items():
        rows = seen.sum(1, keepdims=True)
        chain[c] = chain[c]._replace(
            chance=np.where(rows > 0, seen / rows.clip(1), chain[c].chance)
        )
    root = law.loading @ law.root
    normals = Normals(law.weight, law.mean, root @ root.mT + np.diag(law.noise_sd**2))
    exposed = np.zeros(len(law.weight), bool)
    for count, grouping in entities:
        inside = law.weight * count
        if grouping is not None:
            inside = 1 / (_reach(chain[: grouping + 1]) ** 2).sum(1)
        exposed |= inside < min(FEWEST_IN_COMPONENT, count if grouping is None else count / 2)
    normals, public = _without_effects(normals, chain, private)
    # The smallest of the others joins them. Empty ones describe nobody, and may lie far out.
    exposed[np.where(exposed | ~occupied, np.inf, normals.weight).argmin()] = True
    normals, public = _merged(normals, public, exposed & occupied)

    layer, scatter = _without_slopes(parameters, private, chain, law.weight)
    normals = normals._replace(covariance=normals.covariance + np.diag(scatter))
    comps, d = normals.mean[:, entries].shape
    covariance = normals.covariance[:, entries[:, None], entries] + 1e-6 * np.eye(d)
    whiten = np.tril(np.linalg.inv(np.linalg.cholesky(covariance)))
    kept = (own for own, hidden in zip(parameters.groupings, private, strict=True) if not hidden)
    groupings = tuple(
        Groups(
            effect[:, entries],
            _spread_among(own.spread, entries, own.effect.shape[1]),
            np.where(own.log_share > -FAR, 0.0, -FAR),
            np.log(chance + TINY),
            own.evenness,
            own.slope,
        )
        for own, (effect, chance) in zip(kept, public, strict=True)
    )
    ordered = entries[entries < len(parameters.knots)]
    return Parameters(
        Base(np.zeros((d, d)), np.zeros(d), 0.0, 0.0),  # No chain runs on, so no prior is needed.
        None,
        Components(normals.mean[:, entries], whiten, np.ones(comps)),
        Sticks(np.log(normals.weight + TINY), parameters.sticks.alpha),
        None,
        groupings,
        parameters.knots[ordered],
        parameters.stretch[ordered],
        layer and _among(layer, entries),
    )


def _spread_among(spread: Spread, entries: Int[np.ndarray, " kept"], latent: int) -> Spread:
    kept = np.r_[entries, latent : len(spread.centre)]
    covariance = np.linalg.inv(np.asarray(spread.precision, float))
    return Spread(spread.centre[kept], np.linalg.inv(covariance[np.ix_(kept, kept)]))


def _without_slopes(
    parameters: Parameters,
    private: Sequence[bool],
    chain: Sequence[GroupLaw],
    weight: Float[np.ndarray, " comp"],
) -> tuple[Terms | None, Float[np.ndarray, " latent"]]:
    """Put the mean of private slopes in their place. Return the variance that this leaves out."""
    layer, scatter = parameters.terms, np.zeros(parameters.regression.intercept.shape)
    for c, slope in enumerate(parameters.slopes):
        if layer is not None and slope is not None and private[c]:
            share, spare = weight @ _reach(chain[: c + 1]), len(layer.target) - slope.shape[1]
            layer = layer._replace(
                coefficient=layer.coefficient + np.pad(share @ slope, (0, spare))
            )
            np.add.at(scatter, layer.target[: slope.shape[1]], share @ (slope - share @ slope) ** 2)
    return layer, scatter


def _among(layer: Terms, entries: Int[np.ndarray, " kept"]) -> Terms:
    """Number the layer by the entries that stay, and empty the slots that need any other."""
    place = np.full(layer.rivals.shape[1], -1, np.int32)
    place[entries] = np.arange(len(entries))
    target, parent = place[layer.target], place[layer.parent]
    whole = (target >= 0) & (parent[layer.factor] >= 0).all(0)
    return layer._replace(
        target=np.where(target < 0, target.max(), target).clip(0),
        parent=parent.clip(0),
        rivals=layer.rivals[:, entries],
        basis=layer.basis * whole,
        centre=layer.centre * whole,
        log_odds=np.where(whole, layer.log_odds, -FAR),
        coefficient=layer.coefficient * whole,
    )


def _reach(groupings: Sequence[GroupLaw]) -> Float[np.ndarray, "context group"]:
    """Return the chance of each group of the last grouping, in each context of the first."""
    return reduce(np.matmul, (own.chance for own in groupings))


def _without_effects(
    normals: Normals, groupings: Sequence[GroupLaw], private: Sequence[bool]
) -> tuple[Normals, list[GroupLaw]]:
    """Fold the private effects into each component's mean and covariance.

    The first public grouping takes over their average in each of its groups, so that a category
    keeps its means even where the entities within it had absorbed them.
    """
    if not any(private):
        return normals, list(groupings)
    terms = [own.effect * hidden for own, hidden in zip(groupings, private, strict=True)]
    shown = [c for c, hidden in enumerate(private) if not hidden]
    public = [
        GroupLaw(groupings[c].effect, _reach(groupings[before + 1 : c + 1]))
        for before, c in zip([-1, *shown], shown, strict=False)
    ]
    if shown:
        p, average = shown[0], np.zeros(())
        for c in np.flatnonzero(private).tolist():
            early, late = sorted([c, p])
            joint = (normals.weight @ _reach(groupings[: early + 1]))[:, None]
            joint = joint * _reach(groupings[early + 1 : late + 1])
            joint = joint if early == p else joint.T
            average = average + joint @ terms[c] / (joint.sum(1, keepdims=True) + TINY)
        terms[p], public[0] = -average, public[0]._replace(effect=public[0].effect + average)

    second, later = np.zeros(()), np.zeros(())  # `later` is the mean of the terms that follow.
    for c in reversed(range(len(groupings))):
        weighted = _reach(groupings[: c + 1])[:, None] * terms[c].T
        half = weighted @ (terms[c] / 2 + later)
        second, later = second + half + half.mT, groupings[c].chance @ (terms[c] + later)
    covariance = normals.covariance + second - later[:, :, None] * later[:, None]
    return Normals(normals.weight, normals.mean + later, covariance), public


def _merged(
    normals: Normals, public: list[GroupLaw], pool: Bool[np.ndarray, " comp"]
) -> tuple[Normals, list[GroupLaw]]:
    """Give the components of the `pool` one law, with their moments."""
    share = (normals.weight[pool] + TINY) / (normals.weight[pool] + TINY).sum()
    weight, mean, covariance = (array.copy() for array in normals)
    centred = mean[pool] - share @ mean[pool]
    covariance[pool] = np.tensordot(share, covariance[pool], 1) + (share * centred.T) @ centred
    weight[pool], mean[pool] = weight[pool].mean(), share @ mean[pool]
    if not public:
        return Normals(weight, mean, covariance), public
    # The groups inherit what the pooled components' means said of them.
    (effect, chance), *rest = public
    joint = normals.weight[:, None] * chance
    inherited = joint[pool].T @ centred / (joint.sum(0)[:, None] + TINY)
    covariance[pool] -= (share @ chance[pool] * inherited.T) @ inherited
    chance = np.where(pool[:, None], share @ chance[pool], chance)
    return Normals(weight, mean, covariance), [GroupLaw(effect + inherited, chance), *rest]
