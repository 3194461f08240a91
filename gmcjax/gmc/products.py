"""The completed tables that a fit hands back."""

from collections.abc import Callable, Iterable
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from gmcjax import pooling
from gmcjax.errors import GmcjaxError
from gmcjax.memory import check_memory

if TYPE_CHECKING:
    from gmcjax.gmc.fit import GMCFit


def check_tables(m: int, cells: int) -> None:
    check_memory(8 * m * cells, f"{m:,} completed tables", "Ask for a smaller m.")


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
