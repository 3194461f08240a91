"""What draws of the parameters imply for the table's own scale, whatever the labels' order."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int
from scipy.special import ndtr

from gmcjax.gmc.margins import Margin
from gmcjax.gmc.state import FAR, Parameters
from gmcjax.gmc.warps import GRID, rewarp

BINS = 16  # Ranks are grouped into this many bins, which moves a correlation by under 0.005.
TERMS = 24


class LatentMixture(NamedTuple):
    """The law of z in each draw: in a component, z = mean + root @ normals + noise."""

    weight: Float[np.ndarray, "draw comp"]
    mean: Float[np.ndarray, "draw comp latent"]
    root: Float[np.ndarray, "draw comp latent factor"]
    sd: Float[np.ndarray, "draw comp latent"]
    noise_sd: Float[np.ndarray, "draw latent"]
    knots: Float[np.ndarray, "draw ordered knot"]

    @classmethod
    def of(cls, parameters: Parameters) -> "LatentMixture":
        """Take NumPy parameters with a leading axis of draws."""
        loading, intercept, noise_var = map(np.asarray, parameters.regression)
        weight = np.exp(np.asarray(parameters.sticks.log_weight, float))
        root = loading[:, None] @ np.linalg.inv(parameters.components.whiten)
        return cls(
            weight / weight.sum(1, keepdims=True),
            np.asarray(parameters.components.mean) @ loading.mT + intercept[:, None],
            root,
            np.sqrt((root**2).sum(3) + noise_var[:, None]),
            np.sqrt(noise_var),
            np.asarray(parameters.knots),
        )

    def cdf(self, i: int, z: Float[np.ndarray, "draw point"]) -> Float[np.ndarray, "draw point"]:
        """Return the distribution function of latent entry i."""
        inside = ndtr((z[:, None] - self.mean[..., i, None]) / self.sd[..., i, None])
        return (self.weight[..., None] * inside).sum(1).clip(0, 1)

    def margin_cdf(
        self, i: int, margin: Margin, values: Float[np.ndarray, " point"]
    ) -> Float[np.ndarray, "draw point"]:
        """Return P(Y <= value) for ordered column i: the margin adjustment."""
        knots = self.knots[:, i]
        scores = np.stack([margin.upto(values, own) for own in knots])
        return self.cdf(i, rewarp(scores.clip(-FAR, FAR), GRID, knots))

    def rank_correlation(
        self, cuts: Float[np.ndarray, "ordered cut"], pairs: Int[np.ndarray, "2 pair"]
    ) -> Float[np.ndarray, "draw pair"]:
        """Return Spearman's correlation, with mid-ranks for ties, of columns binned at `cuts`.

        A mid-rank is a sum of steps in z. Within a component, Mehler's formula gives the
        covariance of two such functions as sum_m rho^m a_m b_m, over their Hermite coefficients.
        """
        (i, j), ordered = pairs, len(cuts)
        # Components that are all but empty add nothing but time.
        draw, comp = np.nonzero(self.weight > 1e-4)
        mix = (draw == np.arange(len(self.weight))[:, None]) * self.weight[draw, comp]
        mix = (mix / mix.sum(1, keepdims=True)).astype(np.float32)
        mean, sd, root = (x[draw, comp, :ordered] for x in (self.mean, self.sd, self.root))
        t = (rewarp(cuts.astype(np.float32), GRID, self.knots)[draw] - mean[..., None]) / sd[..., None]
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
    shares = np.arange(1, BINS) / BINS
    return np.array([m.upto(m.quantiles(shares)) for m in margins]).reshape(-1, BINS - 1).clip(-8, 8)
