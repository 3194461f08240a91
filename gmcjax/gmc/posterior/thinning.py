"""Which draws of the chains become tables."""

import numpy as np
from jaxtyping import Float, Int

from gmcjax.gmc.run.chains import Chains

Fills = dict[int, tuple[Int[np.ndarray, " cell"], Float[np.ndarray, " cell"]]]  # Rows and numbers.

CANDIDATES = 50
FEWEST_BALANCED = 5


def spread(count: int, shape: tuple[int, int], seed: int | list[int]) -> list[int]:
    """Pick draws of the chains in turn, as far apart in each as can be. Return flat positions."""
    (chains, draws), rng = shape, np.random.default_rng(seed)
    turn, chain = np.divmod(np.arange(count), chains)
    each = np.bincount(chain)[chain]
    draw = ((turn + rng.random(chains)[chain]) * draws / each).astype(int)
    return (rng.permutation(chains)[chain] * draws + draw).tolist()


def kept_fills(chains: Chains, m: int, seed: int) -> list[Fills] | None:
    """Return the chains' own fills for `m` tables, or None if they kept too few.

    Extrapolated fills differ widely between draws, which makes their mean over a few tables noisy.
    So of several picks the one nearest the mean of all draws is taken. That leaves the variance
    between the tables as it is, because a normal sample's mean and variance are independent.
    """
    assert chains.record is not None
    fills = chains.record.fills
    shape = next((x.shape[:2] for x in fills.values()), (0, 0))
    if m > shape[0] * shape[1]:
        return None
    picks = [spread(m, shape, seed)]
    if (far := chains.extrapolated()) and m >= FEWEST_BALANCED:
        picks += [spread(m, shape, [seed, i]) for i in range(1, CANDIDATES)]
    errors = np.zeros(len(picks))
    for j in far:
        means = fills[j].mean(2).ravel()
        errors += (means[picks].mean(1) - means.mean()) ** 2 / max(means.var(), 1e-300)
    return [
        {j: (chains.wanted[j], x[divmod(pick, shape[1])]) for j, x in fills.items()}
        for pick in picks[errors.argmin()]
    ]
