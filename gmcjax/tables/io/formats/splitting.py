"""Split delimited text into cells as Python's strict `csv.reader` does, but an array at a time.

That reader takes ten times as long as `pandas.read_csv`. The readers of pandas and Arrow tell
neither a row's line nor its number of cells, and pass over a stray quotation mark in silence.
"""

import csv
import io
import re
from collections.abc import Iterator
from functools import reduce
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from jaxtyping import Bool, Int, UInt8

from gmcjax.tables.io.shapes import buffers

BLOCK = 2**20  # Bytes at a time, which stay in the processor's cache.
_QUOTE, _SPACE, _RETURN, _FEED = b'" \r\n'
_WIDE_SEPARATOR = b"\xff"  # Stands in for one of several bytes. UTF-8 never holds it.
_BREAK = re.compile(rb"\r\n?|\n|\Z")
Bytes = UInt8[np.ndarray, " byte"]
Places = Int[np.ndarray, " place"]


class QuotingError(Exception):
    """Holds the line on which a faulty row starts, and the fault."""


class Rows(NamedTuple):
    """Some rows of a file. `bounds` has each cell's start and stop in `data`, then an empty one."""

    data: bytes
    bounds: Places
    quoted: Bool[np.ndarray, " cell"]
    firsts: Int[np.ndarray, " row"]  # Each row's first cell.
    widths: Int[np.ndarray, " row"]
    lines: Int[np.ndarray, " row"]
    next_line: int

    def table(self, separator: str, bare: tuple[str, str] | None = None) -> pa.Table:
        """Return the stripped cells, with nulls for empty ones and at the end of short rows.

        `bare` has a text, and what replaces it where it stands without quotation marks.
        """
        rows, column = len(self.widths), np.arange(max(self.widths.max(), 1))[:, None]
        order = 2 * self.firsts + 2 * column
        if self.widths.min() < len(column):
            order[column >= self.widths] = len(self.bounds) - 2
        order = order.ravel()
        parts = [None, pa.py_buffer(self.bounds), pa.py_buffer(self.data)]
        spans = pa.Array.from_buffers(pa.large_binary(), len(self.bounds) - 1, parts)
        cells = pc.take(spans, order, boundscheck=False)
        if not separator.isascii():
            cells = pc.replace_substring(cells, _WIDE_SEPARATOR, separator.encode())
        cells = cells.view(pa.large_string())
        if self.quoted.any() and b'"' in buffers(cells)[1].tobytes():
            undoubled = pc.replace_substring(cells, '""', '"')
            cells = pc.if_else(_bits(self.quoted.take(order >> 1)), undoubled, cells)
        stripped = _stripped(cells)
        if bare:
            found = pc.equal(stripped, bare[0])
            exact = found if stripped is cells else pc.equal(cells, bare[0])
            meant = pc.and_(_bits(self.quoted.take(order >> 1)), exact)
            stripped = pc.if_else(pc.and_not(found, meant), bare[1], stripped)
        offsets = buffers(stripped)[0]
        filled = _bits(offsets[1:] != offsets[:-1]).buffers()[1]
        cells = pa.Array.from_buffers(cells.type, len(cells), [filled, *stripped.buffers()[1:]])
        return pa.table({str(j): cells.slice(j * rows, rows) for j in range(len(column))})


def occurrences(text: bytes, part: bytes) -> int:
    """Count where a byte or two occur, in a fifth of the time of `bytes.count`."""
    count, whole, starts = 0, np.frombuffer(text, np.uint8), len(text) - len(part) + 1
    step = BLOCK // 16 + 1  # The system takes larger arrays back, and clears them anew each time.
    for start in range(0, starts, step):
        size = min(step, starts - start)
        found = (whole[start + i :][:size] == byte for i, byte in enumerate(part))
        count += int(np.count_nonzero(reduce(np.logical_and, found)))
    return count


def split(text: bytes, separator: str) -> Iterator[Rows]:
    """Yield the rows, a block at a time."""
    start, size, line = 0, BLOCK, 1
    while start < len(text):
        stop = next(_BREAK.finditer(text, start + size)).end()
        if rows := _split_block(text[start:stop], separator, line, stop == len(text)):
            yield rows
            start, size, line = stop, BLOCK, rows.next_line
        else:
            size *= 2


def _split_block(block: bytes, separator: str, line: int, final: bool) -> Rows | None:
    """Return the rows, of which the first is on `line`, or None if the last goes on."""
    data = block if block.endswith((b"\r", b"\n")) else block + b"\n"
    if len(mark := separator.encode()) > 1:
        data, mark = data.replace(mark, _WIDE_SEPARATOR), _WIDE_SEPARATOR
    text = np.frombuffer(data, np.uint8)
    breaks = text == _FEED
    delimits = breaks | (text == mark[0])
    paired = np.zeros(len(text), bool)  # The returns that a line feed follows.
    if _RETURN in data:
        returns = text == _RETURN
        delimits |= returns
        paired[:-1] = returns[:-1] & breaks[1:]
        breaks |= returns ^ paired
    opens, closes = _quoted_cells(text, delimits, separator)
    if len(opens) > len(closes) and not final:
        return None
    if len(opens) > len(closes) or not delimits[closes + 1].all():
        _check(block, separator, line)

    if separator == " ":
        delimits &= ~(np.roll(delimits, 1) & (text == _SPACE))
    delimits ^= paired
    if len(opens):
        delimits &= _outside(opens, closes, len(text))
    ends = np.flatnonzero(delimits)
    bounds = np.empty(2 * len(ends) + 2, np.int64)
    starts, stops = bounds[:-2:2], bounds[1:-2:2]
    starts[0], stops[:], bounds[-2:] = 0, ends, len(text)
    np.add(ends[:-1], 1, out=starts[1:])
    lasts = np.flatnonzero(breaks.take(ends))
    stops[lasts] -= paired[ends[lasts] - 1]
    widths = np.diff(lasts, prepend=-1)
    firsts = lasts + 1 - widths
    lengths = stops[lasts] - starts[firsts]
    widths[lengths == 0] = 0
    # A quoted cell can hold a line's end.
    lines = int(np.count_nonzero(breaks))
    above = (
        np.searchsorted(np.flatnonzero(breaks), starts[firsts])
        if lines > len(lasts)
        else np.arange(lines)
    )
    if lengths.max() > csv.field_size_limit():
        _check(block, separator, line)
    quoted = np.zeros(len(ends) + 1, bool)
    if len(opens):
        closing = np.zeros(len(text), bool)
        closing[closes + 1 + paired[closes + 1]] = True
        quoted[:-1] = closing.take(ends)
        in_quotes = np.flatnonzero(quoted)
        starts[in_quotes], stops[in_quotes] = opens + 1, closes
    return Rows(data, bounds, quoted, firsts, widths, line + above, line + lines)


def _outside(opens: Places, closes: Places, size: int) -> Bool[np.ndarray, " byte"]:
    """Tell the bytes after an even number of these marks, by a running parity of 64 at a time."""
    turns = np.zeros(size + -size % 64, bool)
    turns[opens] = turns[closes] = True
    words = np.packbits(turns, bitorder="little").view("<u8")
    for shift in (1, 2, 4, 8, 16, 32):
        words ^= words << shift
    words[1:] ^= -np.bitwise_xor.accumulate(words[:-1] >> 63)
    return np.unpackbits(~words.view(np.uint8), count=size, bitorder="little").view(bool)


def _quoted_cells(
    text: Bytes, delimits: Bool[np.ndarray, " byte"], separator: str
) -> tuple[Places, Places]:
    """Return the quotation marks that open cells, and those that close them.

    A run of an even number of marks changes nothing. An odd run where a cell could start leads into
    or out of quotes. Any other odd run closes a cell or is plain text, and so ends outside.
    """
    marks = text == _QUOTE
    first = last = np.flatnonzero(marks)
    if not len(first):
        return first, last
    if (marks[1:] & marks[:-1]).any():
        first, last = first.compress(~marks[first - 1]), last.compress(~marks[last + 1])
    before = first - 1
    spaced = np.flatnonzero((text.take(before) == _SPACE) & (separator != " "))
    if len(spaced):
        solid = np.flatnonzero(text != _SPACE)
        before[spaced] = solid[np.searchsorted(solid, before[spaced]) - 1]
    leading, odd = delimits.take(before), (last - first) & 1 == 0
    turns = np.cumsum(odd & leading, dtype=np.int32)
    inside = (turns - np.maximum.accumulate(turns * (odd & ~leading))) & 1 == 1
    was_inside = np.append(False, inside)[:-1]
    return first.compress(leading & ~was_inside), last.compress((leading | was_inside) & ~inside)


def _check(block: bytes, separator: str, first_line: int) -> None:
    """Have Python's reader name the fault in a suspect block."""
    lines = io.TextIOWrapper(io.BytesIO(block), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first_line
    try:
        for _ in reader:
            line = first_line + reader.line_num
    except csv.Error as error:
        raise QuotingError(line, error) from error


def _bits(flags: Bool[np.ndarray, " cell"]) -> pa.Array:
    """NumPy packs them many times as fast as Arrow."""
    packed = pa.py_buffer(np.packbits(flags, bitorder="little"))
    return pa.Array.from_buffers(pa.bool_(), len(flags), [None, packed])


def _stripped(cells: pa.Array) -> pa.Array:
    offsets, text = buffers(cells)
    # As signed bytes, control characters, the space and all that is not ASCII come first.
    blank = text.view(np.int8) <= _SPACE
    if blank.any() and any(blank.take(at, mode="clip").any() for at in (offsets, offsets - 1)):
        return pc.utf8_trim_whitespace(cells)
    return cells
