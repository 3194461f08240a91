"""What draws of the parameters imply for the table's own scale, whatever the labels' order."""

from collections.abc import Sequence
from functools import lru_cache
from typing import NamedTuple

import jax
import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri, softmax

from gmcjax.gmc.model import terms
from gmcjax.gmc.model.margins import Adjustment, Margin
from gmcjax.gmc.model.state import FAR, Parameters, Terms
from gmcjax.gmc.model.warp import GRID, rewarp
from gmcjax.parallel import WorkerPool

BINS = 16  # Ranks are grouped into this many bins, which moves a correlation by under 0.005.
TERMS = 24
SLICES = 128
GOLDEN = (5**0.5 - 1) / 2


class GroupLaw(NamedTuple):
    effect: Float[np.ndarray, "draw group latent"]
    chance: Float[np.ndarray, "draw context group"]


class Marginal(NamedTuple):
    """Each entry of z as a normal mixture."""

    weight: Float[np.ndarray, "draw part"]
    mean: Float[np.ndarray, "draw part latent"]
    sd: Float[np.ndarray, "draw part latent"]


class LatentMixture(NamedTuple):
    """The law of z in each draw. In a component, u = mean + loading @ root @ normals + noise.

    With groupings or terms, `marginal` has only the means and variances within components. That is
    enough to extend a tail, and `cdfs` and `tabulated` serve the rest.
    """

    weight: Float[np.ndarray, "draw comp"]
    mean: Float[np.ndarray, "draw comp latent"]
    loading: Float[np.ndarray, "draw latent factor"]
    root: Float[np.ndarray, "draw comp factor factor"]
    noise_sd: Float[np.ndarray, "draw latent"]
    groupings: tuple[GroupLaw, ...]
    marginal: Marginal
    knots: Float[np.ndarray, "draw ordered knot"]
    stretch: Float[np.ndarray, "draw ordered side"]
    terms: Terms | None  # Each array has the axis of draws.
    slopes: list[Float[np.ndarray, "draw group varying"] | None]

    @classmethod
    def of(cls, parameters: Parameters) -> "LatentMixture":
        """Take NumPy parameters with a leading axis of draws."""
        loading, intercept, noise_var = parameters.regression
        weight = softmax(np.asarray(parameters.sticks.log_weight, float), 1)
        mean = parameters.components.mean @ loading.mT + intercept[:, None]
        root = _invert_triangles(parameters.components.whiten)
        shared = np.stack([((loading @ own) ** 2).sum(2) for own in root.swapaxes(0, 1)], 1)
        groupings = group_laws(parameters)
        first = second = np.zeros((), np.float32)  # Moments of the later effects, by context.
        for effect, chance in reversed(groupings):
            first, second = (
                chance @ (effect + first),
                chance @ (effect * (effect + 2 * first) + second),
            )
        variance = noise_var
        if (layer := parameters.terms) is not None:
            reach = layer.target[:, None] == np.arange(mean.shape[2])[:, None]
            variance = variance + (reach * layer.coefficient[:, None] ** 2).sum(2)
        sd = np.sqrt(shared + variance[:, None] + (second - first**2).clip(0))
        marginal, warps = Marginal(weight, mean + first, sd), (parameters.knots, parameters.stretch)
        return cls(
            weight,
            mean,
            loading,
            root,
            np.sqrt(noise_var),
            groupings,
            marginal,
            *warps,
            layer,
            parameters.slopes,
        )

    def at(self, draws: np.ndarray | list[int]) -> "LatentMixture":
        return jax.tree.map(lambda array: array[draws], self)

    def adjustment(self, i: int) -> Adjustment:
        """Return the law of ordered column i."""
        weight, mean, sd = self.marginal
        return Adjustment(self.knots[:, i], self.stretch[:, i], weight, mean[..., i], sd[..., i])

    def shift(
        self, group: Int[np.ndarray, "draw grouping cell"], entries: Int[np.ndarray, " own"]
    ) -> Float[np.ndarray, "*draw_own_cell"]:
        """Return the groups' summed effects on these entries."""
        draw, total = np.arange(len(group))[:, None, None], np.zeros((), np.float32)
        for c, (effect, _) in enumerate(self.groupings):
            total = total + effect[draw, group[:, None, c], entries[:, None]]
        return total

    def sample(
        self, rng: np.random.Generator, n: int
    ) -> tuple[Float[np.ndarray, "latent row"], Int[np.ndarray, "grouping row"]]:
        """Draw independent rows under the first draw: z less the effects, and the groups."""
        u, group = self.sample_given(rng, self.draw_labels(rng, n))
        return self.with_terms(u, group), group

    def with_terms(
        self, u: Float[np.ndarray, "latent row"], group: Int[np.ndarray, "grouping row"]
    ) -> Float[np.ndarray, "latent row"]:
        if self.terms is None:
            return u
        layer, slopes = jax.tree.map(lambda x: x[0], (self.terms, self.slopes))
        z = u + self.shift(group[None], np.arange(len(u)))[0] if self.groupings else u
        return u + terms.offset(layer, terms.features(layer, z, self.knots[0]), slopes, group)

    @property
    def targets(self) -> Int[np.ndarray, " entry"]:
        """The entries that the layer shifts in most draws. They have no law in closed form."""
        if self.terms is None:
            return np.zeros(0, int)
        varying = sum(slope.shape[-1] for slope in self.slopes if slope is not None)
        used = ((self.terms.coefficient != 0).mean(0) > 0.5) | (
            np.arange(self.terms.target.shape[1]) < varying
        )
        return np.unique(self.terms.target[0, used])

    def draw_labels(self, rng: np.random.Generator, n: int) -> Int[np.ndarray, " row"]:
        return rng.choice(len(self.weight[0]), n, p=self.weight[0])

    def sample_given(
        self,
        rng: np.random.Generator,
        label: Int[np.ndarray, " row"],
        known: Int[np.ndarray, "grouping row"] | None = None,
    ) -> tuple[Float[np.ndarray, "latent row"], Int[np.ndarray, "grouping row"]]:
        """Draw u, and the groups that are not `known` (-1), given the labels."""
        (d, k), context, n = self.loading.shape[1:], label, len(label)
        group = np.full((len(self.groupings), n), -1) if known is None else known.copy()
        eta, noise = np.split(rng.standard_normal((k + d, n), np.float32), [k])
        for h in np.unique(label):
            own = np.flatnonzero(label == h)
            eta[:, own] = self.root[0, h] @ eta[:, own]
        for drawn, (_, chance) in zip(group, self.groupings, strict=True):
            context = drawn[:] = np.where(
                drawn < 0, _pick(chance[0], context, rng.random(n))[0], drawn
            )
        u = self.mean[0].T[:, label] + self.loading[0] @ eta + self.noise_sd[0, :, None] * noise
        return u, group

    def cdfs(
        self, entries: Int[np.ndarray, " own"], scores: Float[np.ndarray, "draw own cut"], rows: int
    ) -> Float[np.ndarray, "draw own cut"]:
        """Return the population's shares below `scores`. With groupings, `rows` rows count them."""
        joint = bool(np.isin(entries, self.targets).any())
        if not self.groupings and not joint:
            return np.stack(
                [self.adjustment(i).cdf(scores[:, a]) for a, i in enumerate(entries)], 1
            )
        cuts = rewarp(scores.clip(-FAR, FAR), GRID, self.knots[:, entries])

        def count(t: int) -> list[Int[np.ndarray, " cut"]]:
            drawn = self.at([t])._sorted_entries(entries, rows, joint, t)
            return list(map(np.searchsorted, drawn, cuts[t]))

        return np.array(WorkerPool().map(count, range(len(cuts)))) / rows

    def _sorted_entries(
        self, entries: Int[np.ndarray, " own"], n: int, joint: bool, seed: int = 0
    ) -> Float[np.ndarray, "own row"]:
        """Return n values of each entry of z under the first draw, far more even than a sample.

        Each combination of component and groups gets its share of the rows, to within one. Targets
        need whole rows, which are a `joint` sample.
        """
        if joint:
            u, group = self.sample(np.random.default_rng(seed), n)
            return np.sort((u[None, entries] + self.shift(group[None], entries))[0])
        place, path = (np.arange(n) + 0.5) / n, [np.zeros(n, int)]
        for chance in [self.weight[:1], *(own.chance[0] for own in self.groupings)]:
            index, place = _pick(chance, path[-1], place)
            path.append(index)
        label, group = path[1], np.array(path[2:])
        shared = ((self.loading[0, entries] @ self.root[0]) ** 2).sum(2)
        sd = np.sqrt(shared + self.noise_sd[0, entries] ** 2)
        u = self.mean[0].T[entries][:, label] + sd.T[:, label] * _even_normals(n)
        return np.sort(u + self.shift(group[None], entries)[0])

    def tabulated(self) -> "LatentMixture":
        """Take one draw, and tabulate a `marginal` that is right with groupings too."""
        if not self.groupings and not len(self.targets):
            return self
        z = self._sorted_entries(
            np.arange(self.mean.shape[2]), SLICES * SLICES, len(self.targets) > 0
        )
        z = z.reshape(-1, SLICES, SLICES).T
        weight = np.full((1, SLICES), 1 / SLICES)
        return self._replace(marginal=Marginal(weight, z.mean(0)[None], z.std(0)[None] + 1e-6))

    def rank_correlation(
        self, cuts: Float[np.ndarray, "ordered cut"], pairs: Int[np.ndarray, "2 pair"]
    ) -> Float[np.ndarray, "draw pair"]:
        """Return Spearman's correlation, with mid-ranks for ties, of columns binned at `cuts`.

        It holds only without groupings.
        """
        draws, comps = self.weight.shape
        size = max(1, 2**18 // (comps * len(cuts) * max(len(cuts), BINS)))
        parts = np.split(np.arange(draws), range(size, draws, size))
        return np.concatenate([self.at(part)._by_mehler(cuts, pairs) for part in parts])

    def _by_mehler(
        self, cuts: Float[np.ndarray, "ordered cut"], pairs: Int[np.ndarray, "2 pair"]
    ) -> Float[np.ndarray, "draw pair"]:
        """Sum a series for the covariance of mid-ranks.

        A mid-rank is a sum of steps in z. Within a component, Mehler's formula gives the
        covariance of two such functions as sum_m rho^m a_m b_m, over their Hermite coefficients.
        """
        (i, j), ordered = pairs, len(cuts)
        # Components that are all but empty add nothing but time.
        draw, comp = np.nonzero(self.weight > 1e-4)
        mix = (draw == np.arange(len(self.weight))[:, None]) * self.weight[draw, comp]
        mix = (mix / mix.sum(1, keepdims=True)).astype(np.float32)
        mean, sd = self.mean[draw, comp, :ordered], self.marginal.sd[draw, comp, :ordered]
        root = self.loading[draw, :ordered] @ self.root[draw, comp]
        t = (rewarp(cuts.astype(np.float32), GRID, self.knots)[draw] - mean[..., None]) / sd[
            ..., None
        ]
        above = ndtr(-t)
        share = -np.diff(np.tensordot(mix, above, 1), prepend=1, append=0).astype(np.float32)
        step = ((share[..., 1:] + share[..., :-1]) / 2)[draw]

        rank = (step * above).sum(2) + share[draw, :, 0] / 2 - 0.5
        covariance = rank[:, i] * rank[:, j]
        rho = power = (root @ root.mT)[:, i, j] / (sd[:, i] * sd[:, j])
        before, hermite = np.zeros_like(t), step * np.exp(-(t**2) / 2) / (2 * np.pi) ** 0.5
        for m in range(1, TERMS + 1):
            a = hermite.sum(2) / m**0.5
            covariance += power * a[:, i] * a[:, j]
            before, hermite = hermite, (t * hermite - (m - 1) ** 0.5 * before) / m**0.5
            power = power * rho
        spread = np.sqrt((1 - (share.astype(float) ** 3).sum(2)).clip(1e-12) / 12)
        return (mix @ covariance / (spread[:, i] * spread[:, j])).clip(-1, 1)


def group_laws(parameters: Parameters) -> tuple[GroupLaw, ...]:
    return tuple(
        GroupLaw(own.effect, softmax(own.log_share[:, None] + own.log_affinity, 2))
        for own in parameters.groupings
    )


def _pick(
    chance: Float[np.ndarray, "context option"],
    context: Int[np.ndarray, " row"],
    uniform: Float[np.ndarray, " row"],
) -> tuple[Int[np.ndarray, " row"], Float[np.ndarray, " row"]]:
    """Return the option that each uniform picks in its context, and its place within that one."""
    # Context c's chances are laid end to end over (c, c + 1).
    running = chance.cumsum(1, float)
    ends = np.r_[0, (running / running[:, -1:] + np.arange(len(running))[:, None]).ravel()]
    point = context + uniform.clip(1e-12, 1 - 1e-12)
    place = np.searchsorted(ends, point) - 1
    return place % chance.shape[1], (point - ends[place]) / (ends[place + 1] - ends[place])


@lru_cache(2)
def _even_normals(n: int) -> Float[np.ndarray, " row"]:
    """Return normal scores of which every run of neighbours is evenly spread."""
    return ndtri((np.arange(n) * GOLDEN + 0.5) % 1).astype(np.float32)


def _invert_triangles(
    tril: Float[np.ndarray, "*batch dim dim"],
) -> Float[np.ndarray, "*batch dim dim"]:
    """Substitute forwards, which for many small matrices is several times faster than `inv`."""
    inverse = np.zeros_like(tril)
    for j in range(tril.shape[-1]):
        inverse[..., j, :j] = -(tril[..., j, None, :j] @ inverse[..., :j, :j])[..., 0, :]
        inverse[..., j, j] = 1
        inverse[..., j, :] /= tril[..., j, j, None]
    return inverse


def bin_cuts(margins: Sequence[Margin]) -> Float[np.ndarray, "ordered cut"]:
    """Return each column's scores above its observed sixteenths, or below its largest value."""
    shares, cuts = np.arange(1, BINS) / BINS, np.empty((len(margins), BINS - 1))
    for own, margin in zip(cuts, margins, strict=True):
        # Censored cells share one interval, but the model spreads them over its tail.
        in_tail = (ndtri(shares) < margin.scores[0]) | (ndtri(shares) > margin.scores[-1])
        own[:] = np.sort(np.where(in_tail, ndtri(shares), margin.upto(margin.quantiles(shares))))
    return cuts.clip(-8, 8)
