"""What a fit hands back: completed tables, and a column's distribution function."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from jaxtyping import Float

from gmcjax import pooling
from gmcjax.errors import GmcjaxError

if TYPE_CHECKING:
    from gmcjax.gmc.fit import GMCFit


class Imputations(list[pd.DataFrame]):
    """A list of completed tables, with the `fit` and the `seed` that made them."""

    def __init__(self, tables: Iterable[pd.DataFrame], fit: "GMCFit", seed: int) -> None:
        super().__init__(tables)
        self.fit = fit
        self.seed = seed

    def __repr__(self) -> str:
        shape = " of {:,} rows and {:,} columns".format(*self[0].shape) if self else ""
        return f"<{len(self)} completed tables{shape}>"

    def long(self, name: str = "imputation") -> pd.DataFrame:
        """Stack the tables, each with its own index, behind a column that numbers them from 1."""
        if name in self[0].columns:
            raise GmcjaxError(
                f"The table has a column {name!r}. Choose another with long(name=...)."
            )
        stacked = pd.concat(self)
        stacked.insert(0, name, np.repeat(np.arange(len(self)) + 1, [len(t) for t in self]))
        return stacked

    def pool(self, analysis: Callable[[pd.DataFrame], Any], **options: Any) -> pd.DataFrame:
        """Analyse each table and pool by Rubin's rules. See `gmcjax.pooling.pool`."""
        return pooling.pool([analysis(table) for table in self], **options)


@dataclass(frozen=True, repr=False)
class MarginDraws:
    """Posterior draws of P(column <= value), in the whole population, gaps included.

    `observed` is the same share among the observed cells, which gaps can bias.
    """

    name: str
    values: pd.Index
    draws: Float[np.ndarray, "draw value"]
    observed: Float[np.ndarray, " value"]

    def band(self, prob: float = 0.95) -> pd.DataFrame:
        """Return the `low`, `median` and `high` of each value's central interval."""
        if not 0 < prob < 1:
            raise GmcjaxError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")
        levels = [(1 - prob) / 2, 0.5, (1 + prob) / 2]
        # This convention leaves a further draw outside with exactly the stated probability.
        ends = np.quantile(self.draws, levels, axis=0, method="weibull")
        return pd.DataFrame(ends.T, self.values.rename(self.name), ["low", "median", "high"])

    def __repr__(self) -> str:
        table = self.band().assign(observed=self.observed)
        return f"P({self.name} <= value), with a 95% band:\n{table}"
