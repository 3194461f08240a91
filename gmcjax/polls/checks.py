"""What a plain fit of each house's polls shows, before any posterior is drawn."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.special import chdtrc

from gmcjax.polls.likelihoods import Layout
from gmcjax.polls.polls import Polls

Expected = Float[np.ndarray, "house party"]
FEWEST_FOR_NORMAL, FEWEST_FOR_TEST = 10, 50


class Dispersion(NamedTuple):
    """Pearson's test of whether each house's polls agree as well as their sizes imply."""

    p_value: float
    finding: str


def fitted_shares(polls: Polls) -> Expected:
    """Return each house's most likely shares by EM, with a little added to keep them positive."""
    members, listed = np.eye(len(polls.houses))[:, polls.house], polls.listed
    size = np.nan_to_num(polls.size, nan=FEWEST_FOR_TEST)
    counts = size[:, None] * polls.categories
    seen = members @ counts[:, :-1] + 0.1
    p = seen / np.maximum(members @ (size[:, None] * listed), 1)
    for _ in range(1000):
        old = p / p.sum(1, keepdims=True)
        hidden = old[polls.house] * ~listed
        known = np.where(polls.merged, hidden.sum(1), 1 - hidden.sum(1))
        p = seen + members @ (
            hidden * (np.where(polls.merged, counts[:, -1], size) / known)[:, None]
        )
        p /= p.sum(1, keepdims=True)
        if np.abs(p - old).max() < 1e-7:
            break
    return p


def too_few(polls: Polls, p: Expected) -> str | None:
    q, live = Layout.of(polls).probabilities(p)
    counts = np.where(live, polls.size[:, None] * q, np.inf)
    if counts.min() >= FEWEST_FOR_NORMAL:
        return None
    row, party = np.unravel_index(counts.argmin(), counts.shape)
    who = [*map(repr, polls.parties), "its unreported parties"][party]
    return (
        f"The normal likelihood needs expected counts of {FEWEST_FOR_NORMAL} or more, but "
        f"{polls.rows[row]} has {counts.min():.2g} for {who}. Use likelihood='multinomial'."
    )


def pearson_test(polls: Polls, p: Expected) -> Dispersion:
    q, live = Layout.of(polls).probabilities(p)
    live = live & (polls.size >= FEWEST_FOR_TEST)[:, None]
    n, blurred = polls.size[:, None], np.column_stack([polls.listed, polls.listed.sum(1)])
    variance = q / n + blurred * polls.step[:, None] ** 2 / 12
    # A count that is nearly always zero says nothing, and now and then far too much.
    variance = np.maximum(variance, 1 / n**2)
    by_poll = np.where(live, (polls.categories - q) ** 2 / variance, 0).sum(1)
    live, df = live & (n * q >= 0.5), 0
    for own in (live[polls.house == house] for house in range(len(p))):
        fitted = min(own.any(0).sum(), len(polls.parties)) - 1
        df += max(own.sum() - own.any(1).sum() - max(fitted, 0), 0)
    if not df:
        return Dispersion(1.0, "")
    finding = (
        f"The polls vary {by_poll.sum() / df:.1f} times as much as their sizes"
        f"{' and houses' * (len(p) > 1)} explain, most of all {polls.rows[by_poll.argmax()]}"
    )
    return Dispersion(float(chdtrc(df, by_poll.sum())), finding)
