"""Pooled polls: the posterior of each party's support, and its chance of leading."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd

from gmcjax.arguments import check_prob
from gmcjax.atomic import PathLike
from gmcjax.inference.diagnostics import Diagnosis, judge
from gmcjax.inference.results import Draws, Result, read_groups, write_groups
from gmcjax.inference.storage import Saved
from gmcjax.polls.polls import OTHER, Cells


class PollFit(Result):
    """The trace has "support", by party, and whichever of "house_effect", "house_sd", "extra_sd"
    and "concentration" the model has. `log_evidence` is None unless it has a closed form.
    """

    def __init__(
        self,
        groups: Mapping[str, Draws],
        seed: int,
        shares: Cells,
        notes: Sequence[str],
        log_evidence: float | None,
    ) -> None:
        super().__init__(groups, seed)
        self.parties = list(groups["posterior"].coords["party"])
        self.shares = pd.DataFrame(shares, columns=self.parties)  # As read, in fractions.
        self.notes, self.log_evidence = tuple(notes), log_evidence

    @property
    def exact(self) -> bool:
        """Whether the draws are independent ones from the posterior itself, with no MCMC."""
        return "sample_stats" not in self.groups

    @property
    def support(self) -> pd.DataFrame:
        """The draws, chain after chain, with a column for each party."""
        draws = self.groups["posterior"].values["support"].reshape(-1, len(self.parties))
        return pd.DataFrame(draws, columns=pd.Index(self.parties, name="party"), copy=True)

    def leading(self) -> pd.Series:
        """Return each party's probability of having the most support. "(other)" is no party."""
        support = self.support.drop(columns=OTHER, errors="ignore")
        wins = np.bincount(support.to_numpy().argmax(1), minlength=support.shape[1])
        chances = wins / len(support) if len(wins) > 1 else np.nan  # A lone party has no rival.
        return pd.Series(chances, support.columns, name="leading")

    def standings(self, prob: float = 0.95) -> pd.DataFrame:
        """Return each party's mean, sd, central interval and probability of leading."""
        prob, support = check_prob(prob), self.support
        low, high = support.quantile((1 - prob) / 2), support.quantile((1 + prob) / 2)
        table = pd.DataFrame({"mean": support.mean(), "sd": support.std()})
        return table.assign(low=low, high=high, leading=self.leading())

    def __repr__(self) -> str:
        method = "exact" if self.exact else "by NUTS"
        title = f"PollFit of {len(self.shares)} polls, {method}, with 95% intervals"
        table = self.standings().to_string(float_format="{:.4f}".format, na_rep="")
        return "\n".join([title, table, *(f"Note: {note}" for note in self.notes)])

    def diagnose(self) -> Diagnosis:
        verdict = judge(self.groups["posterior"].scalars(), "Run again with more draws and warmup.")
        if self.exact:
            note = "The draws are exact and independent, so they need no convergence."
            return replace(verdict, problems=(), notes=(note, *self.notes))
        diverging = self.groups["sample_stats"].values["diverging"]
        remedy = "Run again with target_accept=0.99."
        return verdict.with_divergences(diverging, remedy).with_notes(*self.notes)

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `gx.load` reads. It holds the draws and the polls' shares."""
        settings = {"notes": self.notes, "log_evidence": self.log_evidence, "seed": self.seed}
        write_groups(path, "polls", self.groups, shares=self.shares.to_numpy().tolist(), **settings)


def from_saved(saved: Saved) -> PollFit:
    return PollFit(read_groups(saved), **saved.settings)
