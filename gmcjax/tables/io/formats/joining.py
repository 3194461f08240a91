"""Join cells into delimited lines as `DataFrame.to_csv` does, but a column at a time."""

import re

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from gmcjax.tables.io.columns import in_parallel
from gmcjax.tables.io.formulas import escape
from gmcjax.tables.io.shapes import buffers
from gmcjax.tables.notation import holds_text

# Between these sizes, neither Arrow nor Python spells a float with an exponent.
_SMALL, _LARGE = 1e-4, 1e10


def header(names: pd.Index, separator: str) -> str:
    texts = _cells(pd.Series(list(map(str, names)), dtype=object), separator).to_pylist()
    return ('""' if texts == [""] else separator.join(texts)) + "\n"


def lines(table: pd.DataFrame, separator: str, gap: str = "") -> str:
    """Return a line for each row, in which no cell would run as a formula."""
    if table.empty:
        return "\n" * len(table)
    columns = [cells for _, cells in table.items()]
    texts = in_parallel(lambda cells: _cells(cells, separator).fill_null(gap), columns)
    if len(texts) == 1:  # Readers skip a blank line.
        texts = [pc.if_else(pc.equal(texts[0], ""), '""', texts[0])]
    texts[-1] = _joined(texts[-1], "\n")
    return str(buffers(_joined(*texts, between=separator))[1].data, "utf-8")


def _cells(cells: pd.Series, separator: str) -> pa.Array:
    if isinstance(cells.dtype, pd.CategoricalDtype):
        codes, used = pd.factorize(cells)
        texts = _cells(pd.Series(used.categories.take(used.codes)), separator)
        return texts.take(pa.array(codes, mask=codes < 0))
    if cells.dtype.kind in "iu" and not isinstance(cells.dtype, pd.SparseDtype):
        return _as_text(pa.array(cells))
    if getattr(cells.dtype, "numpy_dtype", cells.dtype) == np.float64:
        return _floats(cells.to_numpy(float, na_value=np.nan))
    texts = _spelled(escape(cells))
    special = pc.match_substring_regex(texts, f'["\r\n{re.escape(separator)}]')
    if not special.true_count:
        return texts
    return pc.if_else(special, _joined('"', pc.replace_substring(texts, '"', '""'), '"'), texts)


def _floats(numbers: np.ndarray) -> pa.Array:
    sizes = np.abs(numbers)
    texts = _as_text(pa.array(numbers, from_pandas=True))
    if (whole := numbers == np.trunc(numbers)).any():
        texts = pc.if_else(whole, _joined(texts, ".0"), texts)
    if (extreme := (sizes >= _LARGE) | ((sizes < _SMALL) & (sizes > 0))).any():
        by_python = pa.array(map(repr, numbers[extreme].tolist()), texts.type)
        texts = pc.replace_with_mask(texts, extreme, by_python)
    return texts


def _spelled(cells: pd.Series) -> pa.Array:
    if holds_text(cells.dtype):
        return _as_text(pa.array(cells))
    # pandas spells all times alike, and narrow floats with the digits that they hold.
    alike = cells.dtype.kind in "mMf" and not isinstance(cells.dtype, pd.ArrowDtype)
    texts = cells.astype(str).to_numpy(object) if alike else [*map(str, cells.to_numpy(object))]
    return pa.array(texts, pa.large_string(), mask=cells.isna().to_numpy(bool))


def _as_text(cells: pa.Array | pa.ChunkedArray) -> pa.Array:
    texts = cells.cast(pa.large_string())
    return texts.combine_chunks() if isinstance(texts, pa.ChunkedArray) else texts


def _joined(*parts: pa.Array | str, between: str = "") -> pa.Array:
    typed = [
        pa.scalar(p, pa.large_string()) if isinstance(p, str) else p for p in (*parts, between)
    ]
    return pc.binary_join_element_wise(*typed)
