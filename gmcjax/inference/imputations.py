"""The completed tables that a fit hands back."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import deepcopy
from numbers import Integral
from typing import Generic, Self, TypeVar, overload

import numpy as np
import pandas as pd

from gmcjax.errors import GmcjaxError
from gmcjax.inference.pooling import pool
from gmcjax.memory import check_memory

MOST_TABLES = 1_000_000
Fit = TypeVar("Fit")


class Imputations(Sequence[pd.DataFrame], Generic[Fit]):
    """Completed tables, with the `fit` and the `seed` that made them.

    Only the filled cells are stored. A table is built when it is first taken, and then kept, so
    that changes to it last. `stream`, `long` and `pool` keep none that they build.
    """

    def __init__(self, build: Callable[[int], pd.DataFrame], m: int, fit: Fit, seed: int) -> None:
        self._build, self._m = build, m
        self._taken: dict[int, pd.DataFrame] = {}
        self.fit = fit
        self.seed = seed

    def __len__(self) -> int:
        return self._m

    @overload
    def __getitem__(self, index: int) -> pd.DataFrame: ...
    @overload
    def __getitem__(self, index: slice) -> list[pd.DataFrame]: ...
    def __getitem__(self, index: int | slice) -> pd.DataFrame | list[pd.DataFrame]:
        if isinstance(index, slice):
            return [self[i] for i in range(self._m)[index]]
        place = self._place(index)
        return self._taken.setdefault(place, self._peek(place))

    def __setitem__(self, index: int, table: pd.DataFrame) -> None:
        self._taken[self._place(index)] = table

    def __add__(self, other: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
        return [*self, *other]

    def __copy__(self) -> Self:
        copy = type(self)(self._build, self._m, self.fit, self.seed)
        copy._taken = dict(self._taken)
        return copy

    def __deepcopy__(self, memo: dict[int, object]) -> Self:
        """Share the fit, which never changes."""
        copy = self.__copy__()
        copy._taken = deepcopy(self._taken, memo)
        return copy

    def _place(self, index: object) -> int:
        if not isinstance(index, Integral):
            raise TypeError(f"Give a table's position, as in tables[0], not {index!r}.")
        if not -self._m <= int(index) < self._m:
            raise IndexError(f"There are {self._m:,} tables, counted from 0, and no table {index}.")
        return int(index) % self._m

    def __repr__(self) -> str:
        return "<{} completed tables of {:,} rows and {:,} columns>".format(
            self._m, *self._peek(0).shape
        )

    def stream(self) -> Iterator[pd.DataFrame]:
        """Yield the tables, holding one at a time."""
        return map(self._peek, range(self._m))

    def _peek(self, index: int) -> pd.DataFrame:
        return self._taken[index] if index in self._taken else self._build(index)

    def long(self, name: str = "imputation") -> pd.DataFrame:
        """Stack the tables, each with its own index, behind a column that numbers them from 1."""
        first = self._peek(0)
        check_memory(16 * self._m * first.size, f"{self._m:,} stacked tables", "Use stream().")
        if name in first.columns:
            raise GmcjaxError(
                f"The table has a column {name!r}. Choose another with long(name=...)."
            )
        stacked = pd.concat(tables := [first, *map(self._peek, range(1, self._m))])
        stacked.insert(0, name, np.repeat(np.arange(self._m) + 1, [len(t) for t in tables]))
        return stacked

    def pool(
        self,
        analysis: Callable[[pd.DataFrame], object],
        *,
        variances: Iterable[object] | None = None,
        synthetic: bool = False,
        df_complete: float | None = None,
        prob: float = 0.95,
    ) -> pd.DataFrame:
        """Analyse each table, and pool by Rubin's rules.

        Args:
            analysis: Returns a fitted statsmodels model, or a pair (estimate, variance).
            variances, synthetic, df_complete, prob: As for `gmcjax.pooling.pool`.
        """
        results = map(analysis, self.stream())
        return pool(results, variances, synthetic=synthetic, df_complete=df_complete, prob=prob)
