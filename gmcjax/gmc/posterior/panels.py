"""Synthetic rows that come in new entities, each with several rows that resemble one another."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int
from scipy.special import ndtr, ndtri

from gmcjax.gmc.model.encoding import Encoding, Matrix
from gmcjax.gmc.model.latent_mixture import LatentMixture
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.model.state import Cells
from gmcjax.gmc.model.warp import GRID, rewarp

LEAST_WITHIN = 1e-4


class Panel(NamedTuple):
    """How the rows of one entity hang together."""

    size: int  # Rows for each.
    fixed: list[int]  # The columns that they share.
    within: Float[np.ndarray, "latent latent"]  # Their covariance, with all rows' variances as 1.
    time: int | None = None  # A column that never repeats within one,
    visits: Float[np.ndarray, "2 visit"] = np.zeros(
        (2, 0)
    )  # its values, and how often each occurs.

    def draw(
        self,
        rng: np.random.Generator,
        count: int,
        encoding: Encoding,
        law: LatentMixture,
        adjust: bool,
    ) -> Matrix:
        """Return the rows of `count` entities, one entity after another, under the first draw.

        Each entity is a blurred view of one row from the law, and its rows are drawn given that
        view. So every row has the law exactly, and the blur sets how far they differ.
        """
        label = law.draw_labels(rng, count)
        u, group = law.sample_given(rng, label)
        view, blur = self._view(law)
        entity = np.arange(count).repeat(self.size)
        seen = (view @ u + blur * rng.standard_normal(u.shape))[:, entity]
        if self.time is not None:  # Each row is drawn given its visit too.
            entry = list(encoding.margins).index(self.time)
            visit, z = self._visits(rng, count, encoding.margins[self.time], law.knots[0, entry])
            view, seen = np.vstack([view, np.eye(len(u))[entry]]), np.vstack([seen, z])
            blur = np.vstack([blur, LEAST_WITHIN**0.5])

        root = np.asarray(law.loading[0] @ law.root[0], float)
        cross = (root @ root.mT + np.diag(law.noise_sd[0] ** 2)) @ view.T
        precision = np.linalg.inv(view @ cross + np.diag(blur[:, 0] ** 2))
        shared = np.array([own.column in self.fixed for own in encoding.groupings], bool)
        if shared.any():  # Groups depend on the label, so an entity that keeps one keeps both.
            label = label[entity]
        else:
            gaps = seen - (law.mean[0] @ view.T)[..., None]
            logit = (
                np.linalg.slogdet(precision)[1][:, None] - (precision @ gaps * gaps).sum(1)
            ) / 2
            logit = logit + np.log(law.weight[0] + 1e-300)[:, None]
            label = (logit + rng.gumbel(size=logit.shape)).argmax(0)
        u, group = law.sample_given(rng, label, np.where(shared[:, None], group[:, entity], -1))
        error = seen - view @ u - blur * rng.standard_normal(seen.shape)
        for h in np.unique(label):
            u[:, label == h] += cross[h] @ precision[h] @ error[:, label == h]
        numbers = encoding.decode_rows(law.with_terms(u, group), group, law, adjust)
        numbers[:, self.fixed] = numbers[entity * self.size][:, self.fixed]
        if self.time is not None:
            numbers[:, self.time] = visit
        return numbers

    def _visits(
        self,
        rng: np.random.Generator,
        count: int,
        margin: Margin,
        knots: Float[np.ndarray, " knot"],
    ) -> tuple[Float[np.ndarray, " row"], Float[np.ndarray, " row"]]:
        """Draw each entity's visits without replacement. Return them in order, and their z."""
        values, counts = self.visits
        keys = np.log(counts) + rng.gumbel(size=(count, len(values)))
        visit = values[np.sort(np.argsort(-keys)[:, : self.size]).ravel()]
        share = rng.uniform(*ndtr(margin.to_scores(visit, visit))).clip(1e-6, 1 - 1e-6)
        return visit, rewarp(ndtri(share), GRID, knots)

    def _view(
        self, law: LatentMixture
    ) -> tuple[Float[np.ndarray, "axis latent"], Float[np.ndarray, "axis 1"]]:
        """Return uncorrelated axes, and a blur for each that makes rows vary as `within` says."""
        weight, root = law.weight[0], np.asarray(law.loading[0] @ law.root[0], float)
        centred = law.mean[0] - weight @ law.mean[0]
        total = np.tensordot(weight, root @ root.mT, 1) + (weight * centred.T) @ centred
        total += np.diag(law.noise_sd[0] ** 2)
        whiten, sd = np.linalg.inv(np.linalg.cholesky(total)), np.sqrt(total.diagonal())
        share, axes = np.linalg.eigh((whiten * sd) @ self.within @ (whiten * sd).T)
        share = share.clip(LEAST_WITHIN, 1)[:, None]
        return np.sqrt(1 - share) * axes.T @ whiten, np.sqrt(share)


def within_covariance(
    cells: Cells, pairs: Int[np.ndarray, "2 pair"], fixed: Bool[np.ndarray, " latent"]
) -> Float[np.ndarray, "latent latent"]:
    """Estimate `Panel.within` from the normal scores of pairs of rows of the same entity."""
    low, high, outcome, gaps = (
        x[:, pairs] for x in (cells.low, cells.high, cells.outcome, cells.gaps)
    )
    scores = ndtri(((ndtr(low) + ndtr(high)) / 2).clip(1e-6, 1 - 1e-6)) + outcome
    known = (~gaps).all(1)
    count = known.sum(1).clip(1)
    mean = (known * scores.mean(1)).sum(1) / count
    variance = (known[:, None] * (scores - mean[:, None, None]) ** 2).mean(1).sum(1) / count
    steps = (known & ~fixed[:, None]) * (scores[:, 0] - scores[:, 1])
    steps /= np.sqrt(2 * variance.clip(1e-12))[:, None]
    within = steps @ steps.T / (known.astype(float) @ known.T).clip(1)
    return within + np.diag(~fixed & ~known.any(1))  # With no evidence, a column varies freely.
