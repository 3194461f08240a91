"""How much the gaps slow the chains.

A sampler that fills gaps and draws parameters in turn forgets its start 1 + B / W times as slowly
as it would without gaps, where B is a statistic's variance between imputations and W its variance
in a complete table (Schafer, 1997, chapter 4). Such a chain can creep too slowly to show a drift.
"""

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.run.chains import Chains
from gmcjax.gmc.run.record import summarised

QUARTILE = ndtri(0.75)


def slowing(chains: Chains) -> dict[int, float]:
    """Return 1 + B / W for each filled column: the largest of its mean and its correlations."""
    assert chains.record is not None
    found, n = dict[int, float](), len(chains.cells.present)
    for j, rows in chains.wanted.items():
        column, summaries = chains.encoding.columns[j], chains.record.summaries[j]
        ratios = [np.zeros(1)]
        if isinstance(column, Margin):
            shares = np.diff(ndtr(column.scores))
            values = (column.values[1:] + column.values[:-1]) / 2 - column.values[0]
            observed = shares @ (values - shares @ values) ** 2
            whole = max(observed, np.median(summaries[..., 1]) ** 2, 1e-300)
            ratios.append(_variance(summaries[..., :1]) / whole)
        if j in chains.record.relations:
            ratios.append(_variance(chains.record.relations[j]).ravel())
        # As in a table just long enough to hold the cells that are traced.
        found[j] = 1 + np.nanmax(np.concatenate(ratios)) * len(summarised(rows)) * len(rows) / n
    return found


def _variance(x: Float[np.ndarray, "chain draw *statistic"]) -> Float[np.ndarray, "*statistic"]:
    """Go by the quartiles, since one wild fill is no sign of a slow chain."""
    low, high = np.quantile(x, [0.25, 0.75], (0, 1))
    return ((high - low) / (2 * QUARTILE)) ** 2
