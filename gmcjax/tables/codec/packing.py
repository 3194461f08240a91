"""A whole DataFrame as arrays of bytes and back, with its dtypes, index and labels."""

import json
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import UInt8

from gmcjax.tables.codec.serial import from_plain, to_plain

Packed = dict[str, UInt8[np.ndarray, " byte"]]


def pack(table: pd.DataFrame) -> Packed:
    """Plain NumPy columns go as their bytes, and all else as JSON."""
    raw, parts = bytearray(), []
    levels = [axis.get_level_values(i) for axis in table.axes for i in range(axis.nlevels)]
    for cells in [*levels, *(column for _, column in table.items())]:
        part: dict[str, Any] = {"dtype": to_plain(cells.dtype), "size": len(cells)}
        if isinstance(cells.dtype, np.dtype) and cells.dtype.kind != "O":
            part["offset"] = len(raw)
            raw += cells.to_numpy().tobytes()
        else:
            pairs = zip(cells.tolist(), cells.isna(), strict=True)
            part["cells"] = [None if gap else to_plain(cell) for cell, gap in pairs]
        parts.append(part)
    layout = {"names": [to_plain(tuple(axis.names)) for axis in table.axes], "parts": parts}
    texts = {"layout": json.dumps(layout).encode(), "raw": bytes(raw) or b" "}
    return {name: np.frombuffer(text, np.uint8) for name, text in texts.items()}


def unpack(packed: Packed) -> pd.DataFrame:
    layout = json.loads(packed["layout"].tobytes())

    def cells(part: dict[str, Any]) -> pd.Series:
        dtype = from_plain(part["dtype"])
        if "offset" in part:
            return pd.Series(np.frombuffer(packed["raw"], dtype, part["size"], part["offset"]))
        values = np.fromiter(map(from_plain, part["cells"]), object, part["size"])
        return pd.Series(values, dtype=object).astype(dtype)

    parts, axes = map(cells, layout["parts"]), []
    for names in map(from_plain, layout["names"]):
        levels = [pd.Index(next(parts), name=name, tupleize_cols=False) for name in names]
        axes.append(levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels))
    return pd.DataFrame(dict(enumerate(parts))).set_axis(axes[0]).set_axis(axes[1], axis=1)
