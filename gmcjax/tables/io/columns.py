"""A column as its distinct values, so that each is examined, changed and parsed once."""

from collections.abc import Callable, Collection, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from jaxtyping import Bool, Float, Int

from gmcjax.arguments import Output
from gmcjax.tables.io.shapes import Shapes, encoded, once
from gmcjax.tables.notation import HEAD_ROWS, holds_text
from gmcjax.tables.spelling import is_number, looks_dated

# No leading zero, and no more digits than a spreadsheet keeps of a whole number.
_WHOLE = r"-?(0|[1-9]\d{0,14})"
_NUMBER = rf"({_WHOLE}(\.\d*)?|-?\.\d+)([eE][-+]?\d{{1,2}})?"


class Column:
    """`codes` gives each row's position in `values`. Without codes, the values are the rows."""

    def __init__(self, values: pd.Series, codes: Int[np.ndarray, " row"] | None = None) -> None:
        self.values, self.codes = values, codes

    def distinct(self) -> "Column":
        """Return the column with each value once, in the order of their first rows."""
        if holds_text(self.values.dtype):
            texts, codes = encoded(self.texts)
            return Column(self._as_values(texts), self.by_row(codes))
        # A workbook's TRUE and 1 are equal to Python.
        codes = pd.factorize(self.values.map(repr))[0]
        firsts = np.unique(codes, return_index=True)[1]
        return Column(self.values.iloc[firsts].reset_index(drop=True), self.by_row(codes))

    @property
    @once
    def texts(self) -> pa.ChunkedArray:
        """The values, with gaps for a workbook's numbers and dates."""
        texts = self.values
        if not holds_text(texts.dtype):
            texts = texts.where([isinstance(value, str) for value in texts])
        return pa.chunked_array(pa.array(texts.astype("string[pyarrow]"))).cast(pa.large_string())

    @property
    @once
    def shapes(self) -> Shapes:
        return Shapes(self.texts)

    @property
    @once
    def first_texts(self) -> list[str]:
        """The first 50 distinct texts."""
        found: dict[str, None] = {}
        for start in range(0, len(self.texts), HEAD_ROWS):
            texts = self.texts[start : start + HEAD_ROWS].unique().drop_null()
            found |= dict.fromkeys(texts[:50].to_pylist())
            if len(found) >= 50:
                break
        return list(found)[:50]

    def specimens(self) -> pa.Array | pa.ChunkedArray:
        """Return texts that show all that the column holds but for its digits, few if possible."""
        if self.codes is None and any(is_number(t) or looks_dated(t) for t in self.first_texts):
            return self.shapes.distinct
        return self.texts

    def with_values(self, values: pd.Series) -> "Column":
        return Column(values, self.codes)

    def with_texts(self, texts: pa.ChunkedArray) -> "Column":
        values = self._as_values(texts).set_axis(self.values.index)
        return self.with_values(values if holds_text(values.dtype) else values.fillna(self.values))

    def replaced(self, changes: dict[str, str]) -> "Column":
        values = self.values
        return self.with_values(
            values.mask(values.isin(changes), values.map(changes)).astype(values.dtype)
        )

    def without(self, gaps: Collection[str]) -> "Column":
        if gaps and (found := self.values.isin(gaps)).any():
            return self.with_values(self.values.mask(found))
        return self

    def as_text(self) -> "Column":
        """Return the column with a workbook's numbers and dates spelled out."""
        if holds_text(self.values.dtype):
            return self
        return self.with_values(self.values.astype("string[pyarrow]"))

    def rows(self, rows: slice) -> pd.Series:
        return self.values.iloc[rows if self.codes is None else self.codes[rows]]

    def by_row(self, by_value: np.ndarray) -> np.ndarray:
        return by_value if self.codes is None else by_value.take(self.codes)

    def cells(self) -> pd.api.extensions.ExtensionArray:
        return self.values.array if self.codes is None else self.values.array.take(self.codes)

    @property
    @once
    def numbers(self) -> tuple[Float[np.ndarray, " row"], Bool[np.ndarray, " row"]]:
        """The rows of a column of plain numbers, with 0 for a gap, and which are gaps."""
        parts = [chunk.cast(pa.float64()).fill_null(0).to_numpy() for chunk in self.texts.chunks]
        gaps = self.values.isna().to_numpy(copy=True)
        return self.by_row(np.concatenate([np.zeros(0), *parts])), self.by_row(gaps)

    def typed(self) -> pd.api.extensions.ExtensionArray | None:
        """Return the rows as whole numbers or floats, if all are plain numbers."""
        if not (Shapes(self.texts[:5]).all(_NUMBER) and self.shapes.all(_NUMBER)):
            return None
        numbers, gaps = self.numbers
        if self.shapes.all(_WHOLE):
            return pd.arrays.IntegerArray(numbers.astype(np.int64), gaps)
        return pd.arrays.FloatingArray(numbers, gaps)

    def _as_values(self, texts: pa.Array) -> pd.Series:
        values = pd.Series(pd.arrays.ArrowStringArray(texts), name=self.values.name)
        return values.astype(self.values.dtype)


def in_parallel(function: Callable[..., Output], *arguments: Iterable[Any]) -> list[Output]:
    """Map `function` on several cores: Arrow and NumPy release Python's lock."""
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        return list(pool.map(function, *arguments))
