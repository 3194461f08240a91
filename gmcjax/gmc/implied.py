"""What draws of the parameters imply for the table's own scale, whatever the labels' order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr, ndtri

from gmcjax.gmc.margins import Adjustment, Margin
from gmcjax.gmc.state import Parameters
from gmcjax.gmc.warps import GRID, rewarp

BINS = 16  # Ranks are grouped into this many bins, which moves a correlation by under 0.005.
TERMS = 24


class LatentMixture(NamedTuple):
    """The law of z in each draw: in a component, z = mean + loading @ root @ normals + noise."""

    weight: Float[np.ndarray, "draw comp"]
    mean: Float[np.ndarray, "draw comp latent"]
    loading: Float[np.ndarray, "draw latent factor"]
    root: Float[np.ndarray, "draw comp factor factor"]
    sd: Float[np.ndarray, "draw comp latent"]
    noise_sd: Float[np.ndarray, "draw latent"]
    knots: Float[np.ndarray, "draw ordered knot"]
    stretch: Float[np.ndarray, "draw ordered side"]

    @classmethod
    def of(cls, parameters: Parameters) -> "LatentMixture":
        """Take NumPy parameters with a leading axis of draws."""
        loading, intercept, noise_var = map(np.asarray, parameters.regression)
        weight = np.exp(np.asarray(parameters.sticks.log_weight, float))
        root = np.linalg.inv(parameters.components.whiten)
        shared = np.stack([((loading @ own) ** 2).sum(2) for own in root.swapaxes(0, 1)], 1)
        return cls(
            weight / weight.sum(1, keepdims=True),
            np.asarray(parameters.components.mean) @ loading.mT + intercept[:, None],
            loading,
            root,
            np.sqrt(shared + noise_var[:, None]),
            np.sqrt(noise_var),
            np.asarray(parameters.knots),
            np.asarray(parameters.stretch),
        )

    def at(self, draws: np.ndarray | list[int]) -> "LatentMixture":
        return LatentMixture(*(array[draws] for array in self))

    def adjustment(self, i: int) -> Adjustment:
        """Return the law of ordered column i."""
        return Adjustment(
            self.knots[:, i], self.stretch[:, i], self.weight, self.mean[..., i], self.sd[..., i]
        )

    def sample(self, rng: np.random.Generator, n: int) -> Float[np.ndarray, "latent row"]:
        """Draw independent latent vectors under the first draw."""
        label = rng.choice(len(self.weight[0]), n, p=self.weight[0])
        d, k = self.loading.shape[1:]
        eta, noise = np.split(rng.standard_normal((k + d, n), np.float32), [k])
        for h in np.unique(label):
            own = np.flatnonzero(label == h)
            eta[:, own] = self.root[0, h] @ eta[:, own]
        return self.mean[0].T[:, label] + self.loading[0] @ eta + self.noise_sd[0, :, None] * noise

    def rank_correlation(
        self, cuts: Float[np.ndarray, "ordered cut"], pairs: Int[np.ndarray, "2 pair"]
    ) -> Float[np.ndarray, "draw pair"]:
        """Return Spearman's correlation, with mid-ranks for ties, of columns binned at `cuts`."""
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
        mean, sd = self.mean[draw, comp, :ordered], self.sd[draw, comp, :ordered]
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


def bin_cuts(margins: Sequence[Margin]) -> Float[np.ndarray, "ordered cut"]:
    """Return each column's scores above its observed sixteenths, or below its largest value."""
    shares, cuts = np.arange(1, BINS) / BINS, np.empty((len(margins), BINS - 1))
    for own, margin in zip(cuts, margins, strict=True):
        # Censored cells share one interval, but the model spreads them over its tail.
        in_tail = (ndtri(shares) < margin.scores[0]) | (ndtri(shares) > margin.scores[-1])
        own[:] = np.sort(np.where(in_tail, ndtri(shares), margin.upto(margin.quantiles(shares))))
    return cuts.clip(-8, 8)
