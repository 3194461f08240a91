"""Convergence of chains: the rank R-hat and bulk ESS of Vehtari and others (2021).

They equal ArviZ's. They are computed here, for all quantities at once, because samplers stop by
them and must run where ArviZ is not installed.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float
from scipy.special import ndtri

from gmcjax.arguments import listing
from gmcjax.errors import GmcjaxError

if TYPE_CHECKING:
    from numpyro.infer import MCMC

Chains = Float[np.ndarray, "quantity chain draw"]
FEWEST_DRAWS = 8
LARGEST_SHOWN = 100
MOST_DIVERGING = 0.002


@dataclass(frozen=True, repr=False)
class Diagnosis:
    """A verdict. `table` has `r_hat` and `ess` by quantity; `notes` do not affect `ok`."""

    table: pd.DataFrame
    problems: tuple[str, ...]
    remedy: str
    notes: tuple[str, ...] = ()

    @property
    def ok(self) -> bool:
        return not self.problems

    def with_divergences(
        self, diverging: Bool[np.ndarray, "chain draw"], remedy: str
    ) -> "Diagnosis":
        """Add NUTS's divergent steps: a few are a note, and more a problem with this `remedy`."""
        finding = f"{diverging.sum()} of {diverging.size} steps diverged."
        if diverging.mean() > MOST_DIVERGING:
            return replace(self, problems=(*self.problems, finding), remedy=remedy)
        return self.with_notes(finding) if diverging.any() else self

    def with_notes(self, *notes: str) -> "Diagnosis":
        return replace(self, notes=(*self.notes, *notes))

    @staticmethod
    def ratio_text(ratio: float, decimals: int = 2) -> str:
        """Only rounding keeps R-hat finite when chains stand still at different values."""
        return f"over {LARGEST_SHOWN}" if ratio > LARGEST_SHOWN else f"{ratio:.{decimals}f}"

    def __repr__(self) -> str:
        lines = [self._finding(), *(f"- {p}" for p in self.problems)]
        lines += [self.remedy] if self.problems else []
        return "\n".join([*lines, *(f"Note: {note}" for note in self.notes)])

    def _finding(self) -> str:
        if self.problems:
            return "Not converged."
        r_hat, ess = self.table["r_hat"].max(), self.table["ess"].min()
        found = (
            f"over {len(self.table):,} quantities, the largest R-hat is {r_hat:.3f} and the "
            f"smallest effective sample size is {ess:.0f}"
            if len(self.table) > 1
            else f"the R-hat of {self.table.index[0]} is {r_hat:.3f} and its effective "
            f"sample size is {ess:.0f}"
        )
        return f"Converged: {found}. The results are ready to use."


def judge(
    draws: Mapping[str, Float[np.ndarray, "chain draw"]],
    remedy: str,
    max_r_hat: float = 1.01,
    min_ess: float = 400,
) -> Diagnosis:
    """Return a verdict on named quantities.

    Args:
        draws: The quantities. One that never moves counts as stuck, so leave true constants out.
        remedy: The advice to print if the verdict is bad.
        max_r_hat: The largest rank R-hat that passes.
        min_ess: The smallest bulk effective sample size that passes.
    """
    table = pd.DataFrame({"r_hat": np.nan, "ess": np.nan}, index=pd.Index(list(draws)))
    if not draws:
        return Diagnosis(table, ("The trace holds no quantity to judge by.",), remedy)
    chains = np.stack(list(draws.values())).astype(float)
    if chains.shape[1] < 2 or chains.shape[2] < FEWEST_DRAWS:
        problem = f"Judging needs at least 2 chains of {FEWEST_DRAWS} draws."
        return Diagnosis(table, (problem,), remedy)

    usable = np.isfinite(chains).all((1, 2)) & (chains != chains[:, :1, :1]).any((1, 2))
    if usable.any():
        table.loc[usable, "r_hat"] = rank_r_hat(chains[usable])
        table.loc[usable, "ess"] = bulk_ess(chains[usable])
    apart = table["r_hat"][table["r_hat"] > max_r_hat].sort_values(ascending=False)
    few = table["ess"][table["ess"] < min_ess].sort_values()
    findings = {
        "The draws never move, or are not finite": list(table.index[~usable]),
        f"The chains disagree (R-hat above {max_r_hat})": [
            f"{q} {Diagnosis.ratio_text(r)}" for q, r in apart.items()
        ],
        f"The effective sample size is below {min_ess}": [f"{q} {n:.0f}" for q, n in few.items()],
    }
    problems = tuple(f"{what}: {listing(names)}." for what, names in findings.items() if names)
    return Diagnosis(table, problems, remedy)


def rank_r_hat(chains: Chains) -> Float[np.ndarray, " quantity"]:
    """Return the larger of the split R-hats of the ranks and of the distances from the median."""
    halves = _split(chains)
    folded = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
    return np.fmax(_r_hat(_normal_scores(halves)), _r_hat(_normal_scores(folded)))


def bulk_ess(chains: Chains) -> Float[np.ndarray, " quantity"]:
    """Return the effective sample size of the ranks, by Geyer's initial monotone sequence."""
    scores = _normal_scores(_split(chains))
    count, length = scores.shape[1:]
    spectrum = np.fft.rfft(scores - scores.mean(2, keepdims=True), 2 * length)
    covariance = np.fft.irfft(np.abs(spectrum) ** 2)[..., :length].mean(1) / length
    within = covariance[:, :1] * length / (length - 1)
    total = covariance[:, :1] + scores.mean(2).var(1, ddof=1, keepdims=True)
    correlation = 1 - (within - covariance) / total
    correlation[:, 0] = 1

    lags = 2 * ((length - 1) // 2)
    even = correlation[:, :lags:2]
    pairs = even + correlation[:, 1:lags:2]
    summed = np.logical_and.accumulate(pairs > 0, axis=1)
    summed[:, -1] = False
    # The even lag of the first pair that is left out steadies the estimate for antithetic chains.
    after = np.take_along_axis(even, summed.sum(1, keepdims=True), axis=1)[:, 0]
    time = 2 * (np.minimum.accumulate(pairs, axis=1) * summed).sum(1) - 1 + np.maximum(after, 0)
    return count * length / np.maximum(time, 1 / np.log10(count * length))


def _split(chains: Chains) -> Chains:
    half = chains.shape[2] // 2
    return np.concatenate([chains[..., :half], chains[..., -half:]], axis=1)


def _normal_scores(chains: Chains) -> Chains:
    ranks = pd.DataFrame(chains.reshape(len(chains), -1)).rank(axis=1).to_numpy()
    return ndtri((ranks - 3 / 8) / (ranks.shape[1] + 1 / 4)).reshape(chains.shape)


def _r_hat(chains: Chains) -> Float[np.ndarray, " quantity"]:
    within, between = chains.var(2, ddof=1).mean(1), chains.mean(2).var(1, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt(1 - 1 / chains.shape[2] + between / within)


def check_rhat(mcmc: "MCMC") -> float:
    """Return the largest unsplit R-hat of a NumPyro `MCMC`'s sites, as frugalCopyla does.

    A site that never moves, such as a constant correlation, is passed over unless it is a quantile.
    """
    draws = mcmc.get_samples(group_by_chain=True)
    sites = [np.asarray(a, float) for name, a in draws.items() if np.ptp(a) or name[:2] == "q_"]
    if not sites or min(sites[0].shape[:2]) < 2:
        raise GmcjaxError("R-hat needs at least 2 chains of 2 draws that move. Run more of them.")
    flat = (np.moveaxis(site.reshape(*site.shape[:2], -1), 2, 0) for site in sites)
    return float(np.max([_r_hat(chains).max() for chains in flat]))


def check_ess(mcmc: "MCMC") -> float:
    """Return the smallest effective sample size of a NumPyro `MCMC`'s quantile sites, q_*."""
    from numpyro.diagnostics import effective_sample_size

    draws = mcmc.get_samples(group_by_chain=True)
    sites = [np.asarray(array, float) for name, array in draws.items() if name[:2] == "q_"]
    if not sites:
        raise GmcjaxError("The run has no q_ sites. Pass the 'model' that simulate_data returns.")
    return float(np.min([effective_sample_size(site).min() for site in sites]))
