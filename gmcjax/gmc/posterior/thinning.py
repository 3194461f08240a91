"""Which draws of the chains become tables."""

import numpy as np
from jaxtyping import Float, Int

from gmcjax.gmc.run.chains import Chains

Fills = dict[int, tuple[Int[np.ndarray, " cell"], Float[np.ndarray, " cell"]]]  # Rows and numbers.


def spread(count: int, shape: tuple[int, int], seed: int | list[int]) -> list[int]:
    """Pick draws of the chains in turn, as far apart in each as can be. Return flat positions.

    They are counted back from the last quarter, so a chain's only draw is far from its start.
    """
    (chains, draws), rng = shape, np.random.default_rng(seed)
    turn, chain = np.divmod(np.arange(count), chains)
    apart = draws / np.bincount(chain)[chain]
    back = turn * apart + rng.random(chains)[chain] * np.minimum(apart, draws / 4)
    draw = draws - 1 - back.astype(int)
    return (rng.permutation(chains)[chain] * draws + draw).tolist()


def kept_fills(chains: Chains, m: int, seed: int | list[int]) -> list[Fills] | None:
    """Return the chains' own fills for `m` tables, or None if they kept too few."""
    assert chains.record is not None
    fills = chains.record.fills
    shape = next((x.shape[:2] for x in fills.values()), (0, 0))
    if m > shape[0] * shape[1]:
        return None
    return [
        {j: (chains.wanted[j], x[divmod(pick, shape[1])]) for j, x in fills.items()}
        for pick in spread(m, shape, seed)
    ]
