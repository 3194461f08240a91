"""Examine a long column by way of the few shapes that its cells take.

A cell's shape has a 1 for each digit but a leading zero: -0.25 and -0.73 are both -0.11.
"""

from collections.abc import Callable, Mapping
from functools import wraps
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int, UInt8

from gmcjax.arguments import Output

_ZERO, _ONE = np.frombuffer(b"01", np.uint8)


def once(method: Callable[[Any], Output]) -> Callable[[Any], Output]:
    """Keep a method's result. Python 3.11's `cached_property` makes all threads take turns."""

    @wraps(method)
    def kept(self: object) -> Output:
        if method.__name__ not in (results := vars(self)):
            results[method.__name__] = method(self)
        return results[method.__name__]

    return kept


class Shapes:
    """Texts, for questions that tell no digits apart but for a zero that leads."""

    def __init__(self, texts: pa.ChunkedArray) -> None:
        self.texts = texts

    @property
    @once
    def _coded(self) -> tuple[pa.Array, Int[np.ndarray, " text"]]:
        return encoded(pa.chunked_array(map(_shapes, self.texts.chunks), pa.large_string()))

    @property
    def distinct(self) -> pa.Array:
        """The shapes, in the order of their first texts."""
        return self._coded[0].drop_null()

    def counts(self) -> dict[str, int]:
        """Return how many texts have each shape."""
        shapes, codes = self._coded
        pairs = zip(shapes.to_pylist(), np.bincount(codes).tolist(), strict=True)
        return {shape: count for shape, count in pairs if shape is not None}

    def all(self, pattern: str) -> bool:
        """Tell whether every text that is not missing matches as a whole."""
        found = pc.match_substring_regex(self._coded[0], f"^(?:{pattern})$")
        return not found.false_count

    def where(self, test: Callable[[str], object]) -> Bool[np.ndarray, " text"]:
        shapes, codes = self._coded
        return np.array([s is not None and bool(test(s)) for s in shapes.to_pylist()], bool)[codes]

    def example(self, shape: str) -> str:
        """Return the first text of a shape."""
        return self.texts[int(self.where(shape.__eq__).argmax())].as_py()

    def respelled(self, changes: Mapping[str, str]) -> pa.ChunkedArray:
        """Return the texts with their digits, in the same order, set in other shapes."""
        old, codes = self._coded
        new = pa.array([changes.get(shape, shape) for shape in old.to_pylist()], old.type)
        chunks, start = [], 0
        for texts in self.texts.chunks:
            shapes = new.take(codes[start : (start := start + len(texts))])
            # A missing text may have bytes of its own.
            (bounds, blank), text = buffers(shapes), buffers(texts.drop_null())[1]
            filled = blank.copy()
            filled[_are_digits(blank)] = text[_are_digits(text)]
            chunks.append(_like(shapes, bounds, filled))
        return pa.chunked_array(chunks, old.type)


def encoded(texts: pa.ChunkedArray) -> tuple[pa.Array, Int[np.ndarray, " text"]]:
    """Return the distinct texts, a gap among them, and the position there of each text."""
    if not (chunks := texts.dictionary_encode(null_encoding="encode").chunks):
        return pa.array([], texts.type), np.zeros(0, np.uint8)
    distinct, codes = chunks[-1].dictionary, [chunk.indices.to_numpy() for chunk in chunks]
    narrow = np.min_scalar_type(len(distinct))
    return distinct, np.concatenate(codes, dtype=narrow, casting="unsafe")


def starting(cells: pd.Series, starts: tuple[str, ...]) -> Bool[np.ndarray, " row"]:
    """Tell which cells start with one of these. Most columns lack even their first bytes."""
    texts = cells.astype("string[pyarrow]")
    chunks = (buffers(chunk)[1].tobytes() for chunk in pa.chunked_array(pa.array(texts)).chunks)
    if not any(ord(start[0]) in chunk for chunk in chunks for start in starts):
        return np.zeros(len(cells), bool)
    return texts.str.startswith(starts).to_numpy(bool, copy=True, na_value=False)


def buffers(texts: pa.Array) -> tuple[Int[np.ndarray, " bound"], UInt8[np.ndarray, " byte"]]:
    """Return the bounds of large strings, counted from 0, and their bytes."""
    _, offsets, data = texts.buffers()
    bounds = np.frombuffer(offsets, np.int64)[texts.offset :][: len(texts) + 1]
    text = np.frombuffer(data or b"", np.uint8)[bounds[0] : bounds[-1]]
    return bounds - bounds[0] if bounds[0] else bounds, text


def _are_digits(text: UInt8[np.ndarray, " byte"]) -> Bool[np.ndarray, " byte"]:
    return text - _ZERO < 10


def _shapes(texts: pa.Array) -> pa.Array:
    bounds, text = buffers(texts)
    digit = _are_digits(text)
    later = np.append(False, digit)
    later[bounds] = False
    changed = digit & (later[:-1] | (text != _ZERO))
    return _like(texts, bounds, text + (_ONE - text) * changed.view(np.uint8))


def _like(
    texts: pa.Array, bounds: Int[np.ndarray, " bound"], text: UInt8[np.ndarray, " byte"]
) -> pa.Array:
    """Return new texts with the gaps of `texts`."""
    parts = [texts.is_valid().buffers()[1], pa.py_buffer(bounds), pa.py_buffer(text)]
    return pa.Array.from_buffers(pa.large_string(), len(texts), parts)
