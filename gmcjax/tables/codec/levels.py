"""Match cells to a column's levels by value, so that 1, 1.0 and "1" are the same answer."""

import unicodedata
from collections.abc import Hashable, Sequence
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Bool, Int

from gmcjax.tables import spelling
from gmcjax.tables.notation import (
    Dtype,
    Numbers,
    distinct,
    form_of,
    holds_numbers,
    holds_text,
)

UNSEEN = -2


def key_of(value: Any) -> Hashable:  # noqa: ANN401
    """Return what a value has in common with its other spellings."""
    form = form_of(value)
    if form == "text":
        text = unicodedata.normalize("NFC", value.strip())
        if text.lower() in ("true", "false"):
            return int(text.lower() == "true")
        if not spelling.PLAIN_NUMBER.fullmatch(text) or spelling.is_padded(text):
            return text
        return float(text) if "." in text else int(Decimal(text))
    if form in ("date", "datetime"):
        return str(pd.Timestamp(value)).removesuffix(" 00:00:00")
    if form == "float" and float(np.float32(min(abs(value), 1e38))) == abs(value) and value % 1:
        return float(str(np.float32(value)))
    return float(value) if form == "decimal" else value


def locate(values: Sequence[Any], levels: Sequence[Any]) -> Int[np.ndarray, " value"]:
    """Return each value's position in `levels`, or UNSEEN. An exact match comes first."""
    exact = {level: i for i, level in enumerate(levels)}
    alike = {key_of(level): i for i, level in enumerate(levels)}
    found = [exact[v] if v in exact else alike.get(key_of(v), UNSEEN) for v in values]
    return np.array(found, dtype=np.int64)


def among(cells: pd.Series, levels: Sequence[Any]) -> Bool[np.ndarray, " row"]:
    """Tell which cells hold one of `levels`, in any spelling."""
    codes, values = distinct(cells)
    return np.append(locate(values, levels) != UNSEEN, False)[codes]


def by_level(numbers: Sequence[float], positions: Numbers) -> Numbers:
    """Return the number of each cell's level, and NaN where its position is NaN."""
    return np.array([*numbers, np.nan])[np.nan_to_num(positions, nan=-1).astype(int)]


def spelled_like(levels: Sequence[Any], cells: pd.Series) -> list[Any]:
    """Return the levels as `cells` spell them, or would."""
    if isinstance(cells.dtype, pd.CategoricalDtype):
        values, dtype = cells.cat.categories.tolist(), cells.cat.categories.dtype
    else:
        values, dtype = distinct(cells)[1], cells.dtype
    own = dict(zip(locate(values, levels).tolist()[::-1], values[::-1], strict=True))
    text = holds_text(dtype) or pd.api.types.infer_dtype(values) == "string"
    return [own[i] if i in own else _converted(v, dtype, text) for i, v in enumerate(levels)]


def _converted(level: object, dtype: Dtype, text: bool) -> object:
    if text:
        return str(int(level) if isinstance(level, float) and level.is_integer() else level)
    if holds_numbers(dtype) or dtype.kind == "b":
        key = key_of(level)
        return bool(key) if dtype.kind == "b" and key in (0, 1) else key
    return level
