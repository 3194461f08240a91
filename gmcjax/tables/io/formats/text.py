"""Delimited text, such as CSV, perhaps compressed. Its cells are read as text."""

import codecs
import csv
import io
import json
import re
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import islice, pairwise
from pathlib import Path
from typing import NamedTuple, TextIO

import numpy as np
import pandas as pd
import pyarrow as pa

from gmcjax.arguments import listing
from gmcjax.errors import TableError
from gmcjax.inference.long_form import LAYOUTS
from gmcjax.tables.io.cleaning import clean
from gmcjax.tables.io.formats import joining
from gmcjax.tables.io.formats.splitting import QuotingError, Rows, occurrences, split
from gmcjax.tables.io.formulas import unescape
from gmcjax.tables.io.layout import find_table
from gmcjax.tables.io.options import ReadOptions, Say
from gmcjax.tables.io.shapes import starting

CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
LINES_AT_ONCE = 2**16
MOST_COLUMNS = 16_384
MOST_TEXT_CELLS = 200_000_000
MOST_UNPACKED_BYTES = 1_000_000_000
SAMPLE = 20_000
# Stands in for R's unquoted NA, which is a missing value whatever its column holds.
BARE_NA = "<NA>"
_COMMENT = re.compile(r"^#+( [^\r\n]*)?(?![^\r\n])", re.MULTILINE)
_LEADING_COMMENTS = re.compile(rb"(?:[ \t]*(?:(?:#|//|%)[^\r\n]*)?(?:\r\n?|\n))*+(?=[^\r\n])")


class _Grid(NamedTuple):
    """A file's cells by line number, with blanks missing, and what its text shows of them."""

    cells: pd.DataFrame
    widths: pd.Series  # How many cells each line has.
    separator: str
    padded: bool  # Spaces around a dash are a sign of a spreadsheet's accounting format.
    quoting: bool
    escaped: bool


def read(path: Path, options: ReadOptions, say: Say, refuse: Say) -> pd.DataFrame:
    grid = _read_grid(path, options)
    table = find_table(path, grid.cells, options.header_row, say, refuse)
    table = _unescaped(table) if grid.escaped else table
    table = _with_last_gaps(table, grid.widths) if table.shape[1] == 1 else table
    _say_splitting(table, grid.widths.reindex(table.index), say)
    return clean(table, options, say, refuse, grid.separator, grid.padded, [BARE_NA] * grid.quoting)


def _read_grid(path: Path, options: ReadOptions) -> _Grid:
    """A long file's text is held only here, so that it leaves memory before the checks."""
    text, separator = _text(path, options.encoding), options.separator
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', _sample(text, 0)):
        text, separator = text[len(hint[0].encode()) :], separator or hint[1]
    start = comments.end() if (comments := _LEADING_COMMENTS.match(text)) else 0
    sample = _sample(text, start)
    if options.header_row:
        above = list(islice(re.finditer(rb"\r\n?|\n", text), options.header_row - 1))
        sample = _sample(text, above[-1].end() if above else 0)
    end = text[-4 * SAMPLE :].decode(errors="ignore")[-SAMPLE:]
    separator = separator or _detect_separator(sample, end) or _usual_separator(path)
    dash = f' - +(?:["\r\n]|{re.escape(separator)})'.encode()
    padded = b" " in text and occurrences(text, b"- ") > 0 and bool(re.search(dash, text))
    quoting = _quotes_all_text(sample, separator) and occurrences(text, b"NA") > 0
    cells, widths = _cells(path, text, start, separator, quoting)
    return _Grid(cells, widths, separator, padded, quoting, b"'" in text)


def write(chunks: Iterable[pd.DataFrame], path: Path, target: Path) -> None:
    stream = pa.output_stream(path, compression=CODECS.get(target.suffix.lower()))
    with io.TextIOWrapper(stream, "utf-8", newline="") as file:
        write_text(chunks, file, _usual_separator(target))


def inner_suffix(path: Path) -> str:
    """Return .csv for both t.csv and t.csv.gz."""
    return (Path(path.stem) if path.suffix.lower() in CODECS else path).suffix.lower()


def _usual_separator(path: Path) -> str:
    return "\t" if inner_suffix(path) == ".tsv" else ","


def _cells(
    path: Path, text: bytes, start: int, separator: str, quoting: bool
) -> tuple[pd.DataFrame, pd.Series]:
    """Return the cells by line number, with blanks missing, and how many each line has."""
    lines, bare = occurrences(text, b"\n") + 1, ("NA", BARE_NA) if quoting else None
    comments = _quoted_comments(text[:start].decode(), separator).encode()
    numbers, widths, blocks = [], [], []
    with ThreadPoolExecutor(pa.cpu_count()) as pool:
        for rows in _rows(path, comments + text[start:], separator):
            width = int(rows.widths.max())
            if width > MOST_COLUMNS or width * lines > MOST_TEXT_CELLS:
                raise TableError(
                    f"{path} has {width:,} columns and {lines:,} lines. The limits are "
                    f"{MOST_COLUMNS:,} columns and {MOST_TEXT_CELLS:,} cells. Keep what you need."
                )
            blocks.append(pool.submit(rows.table, separator, bare))
            numbers.append(rows.lines)
            widths.append(rows.widths)
            if len(blocks) > 2 * pa.cpu_count():  # Blocks that wait take memory.
                blocks[-2 * pa.cpu_count()].result()
    if not blocks:
        return pd.DataFrame(), pd.Series()
    grid = pa.concat_tables([block.result() for block in blocks], promote_options="default")
    cells = {j: pd.arrays.ArrowStringArray(column) for j, column in enumerate(grid.columns)}
    # Where each row is one line, a range spares pandas from hashing them.
    index = pd.Index(
        range(1, len(grid) + 1) if numbers[-1][-1] == len(grid) else np.concatenate(numbers)
    )
    table = pd.DataFrame(cells, index, copy=False).astype("string")
    return table, pd.Series(np.concatenate(widths), index)


def _rows(path: Path, text: bytes, separator: str) -> Iterator[Rows]:
    try:
        yield from split(text, separator)
    except QuotingError as error:
        line, fault = error.args
        raise TableError(
            f"{path}, line {line}: {fault}. Look there for a quotation mark that is not closed, "
            "or has text after it. One inside a quoted cell must be doubled. "
            f"If the cells are not separated by {separator!r}, give --separator."
        ) from error


def _quoted_comments(comments: str, separator: str) -> str:
    """A quotation mark in a comment need not be closed, so each is split by itself."""
    file = io.StringIO()
    writer = csv.writer(file, delimiter=separator, quoting=csv.QUOTE_ALL, lineterminator="\n")
    for line in re.split(r"\r\n?|\n", comments)[:-1]:
        writer.writerows(csv.reader([line], delimiter=separator, skipinitialspace=True))
    return file.getvalue()


def _text(path: Path, encoding: str) -> bytes:
    """Return a file's text in UTF-8, which is how Arrow holds it."""
    text = _unpacked(path) if path.suffix.lower() in CODECS else path.read_bytes()
    encoding = json.detect_encoding(text) if encoding == "utf-8" else encoding
    remedy = "Save it as UTF-8, or name its encoding, such as --encoding cp1252."
    try:
        if encoding not in ("utf-8", "utf-8-sig") or not _is_utf8(text):
            text = text.decode(encoding).encode()
    except (UnicodeError, LookupError) as error:
        raise TableError(f"{path} is not {encoding} text: {error}. {remedy}") from error
    if b"\0" in text:
        raise TableError(f"{path} is not {encoding} text: it holds null bytes. {remedy}")
    # Some programs add a byte-order mark to a file that has one.
    return text.removeprefix(codecs.BOM_UTF8).removeprefix(codecs.BOM_UTF8)


def _is_utf8(text: bytes) -> bool:
    """Python tells this only by making a copy."""
    parts = [None, pa.py_buffer(np.array([0, len(text)])), pa.py_buffer(text)]
    try:
        pa.Array.from_buffers(pa.large_string(), 1, parts).validate(full=True)
    except pa.ArrowInvalid:
        return False
    return True


def _sample(text: bytes, start: int) -> str:
    # A character has at most four bytes, and the last may be cut.
    return text[start : start + 4 * SAMPLE].decode(errors="ignore")[:SAMPLE]


def _unpacked(path: Path) -> bytes:
    codec = CODECS[path.suffix.lower()]
    with path.open("rb") as file:
        try:
            data = pa.input_stream(file, compression=codec).read_buffer(MOST_UNPACKED_BYTES + 1)
        except OSError as error:
            raise TableError(
                f"{path} cannot be unpacked as {codec}: {error}. Fetch or compress it again. "
                f"If it is plain text, take {path.suffix} off its name."
            ) from error
    if data.size > MOST_UNPACKED_BYTES:
        raise TableError(f"{path} unpacks to over {MOST_UNPACKED_BYTES:,} bytes. Unpack it first.")
    return data.to_pybytes()


def _quotes_all_text(sample: str, separator: str) -> bool:
    """Tell whether every word is in quotation marks, as R writes them, but for R's constants."""
    unquoted = re.sub(r'"[^"]*("|$)', "", sample).splitlines()[:-1]
    rows = [line for line in unquoted if separator in line] or unquoted
    cells = {cell.strip() for line in rows for cell in line.split(separator)}
    words = cells - {"NA", "NaN", "Inf", "TRUE", "FALSE"}
    return '"' in sample and bool(cells) and not any(cell[:1].isalpha() for cell in words)


def _detect_separator(sample: str, end: str) -> str:
    # CleverCSV takes commas in two kinds of semicolon or tab files that this loop reads rightly:
    # decimal commas under names such as "weight, kg", and a table under a long preamble in prose.
    lines = _bare_lines(sample)[: -1 if len(sample) == SAMPLE else None]
    # An odd count of quotation marks means that `end` starts inside a quoted cell.
    last = _bare_lines('"' * (end.count('"') % 2) + end)[-5:]
    for mark in ";\t":
        rivalled = mark == ";" and "," in "".join(last)
        if _per_line(mark, lines) or (not rivalled and _per_line(mark, last) > 1):
            return mark
    # CleverCSV takes up to a second over distinct numbers, which commas with no rival do not need.
    if not re.search("[;\t|]", "".join(lines)) and _per_line(",", lines):
        return ","
    import clevercsv

    dialect = clevercsv.Detector().detect(_COMMENT.sub("", sample), delimiters=list(",;\t|"))
    return getattr(dialect, "delimiter", "")


def _bare_lines(text: str) -> list[str]:
    """Return the lines that are no comments, less what they have in quotation marks."""
    return list(filter(None, re.sub(r'"[^"]*"', "", _COMMENT.sub("", text)).splitlines()))


def _per_line(mark: str, lines: list[str]) -> int:
    """Return how often each line has `mark`, or 0 if they differ."""
    return counts.pop() if len(counts := {line.count(mark) for line in lines}) == 1 else 0


def _unescaped(table: pd.DataFrame) -> pd.DataFrame:
    table = table.set_axis(unescape(pd.Series(table.columns, dtype=object)).tolist(), axis=1)
    for j, (_, cells) in enumerate(table.items()):
        if starting(cells, ("'",)).any():
            table.isetitem(j, unescape(cells))
    return table


def _with_last_gaps(table: pd.DataFrame, widths: pd.Series) -> pd.DataFrame:
    """In a lone column pandas writes a gap as "", which counts at the end as no blank line does."""
    later = widths.index[(widths > 0) & (widths.index > table.index.max())]
    return table.reindex(table.index.union(later).rename("line"))


def _say_splitting(table: pd.DataFrame, widths: pd.Series, say: Say) -> None:
    if table.shape[1] == 1:
        if " " in table.columns[0]:
            say("Read one column. If spaces separate the cells, add --separator ' '.")
    elif len(short := widths.index[widths < table.shape[1]]):
        say(
            f"Some rows have fewer cells than there are columns: line {listing(short)}. Their "
            "last columns are taken for gaps. Check that no separator is missing earlier on."
        )


def write_text(chunks: Iterable[pd.DataFrame], file: TextIO, separator: str = ",") -> None:
    for count, chunk in enumerate(chunks):
        # R reads an empty text as a value, and as.mids would then drop its fills in silence.
        gap = "NA" if _is_for_r(chunk) else ""
        if not count:
            file.write(joining.header(chunk.columns, separator))
        # Cut evenly: times are spelled by the finest in their part, so none may be tiny.
        parts = len(chunk) // LINES_AT_ONCE + 1
        for start, stop in pairwise(np.linspace(0, len(chunk), parts + 1, dtype=int)):
            file.write(joining.lines(chunk.iloc[start:stop], separator, gap))
    file.flush()


def check(path: Path, rows: int, table: pd.DataFrame) -> None:
    if _is_for_r(table) and len(names := table.columns[table.isin(["NA"]).any()]):
        raise TableError(
            f"{path}: column {names[0]!r} holds the text NA, which R would read as a gap. "
            "Rename that level, or write a .parquet file."
        )


def _is_for_r(table: pd.DataFrame) -> bool:
    return LAYOUTS["mice"].imputation in table.columns
