"""A text file as a grid of cells, indexed by line number, with blanks missing."""

import csv
import io
import json
import re
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import pandas as pd
import pyarrow as pa

from gmcjax.errors import TableError
from gmcjax.tables.io.formats import CODECS, usual_separator

MOST_COLUMNS = 16_384
MOST_TEXT_CELLS = 200_000_000
MOST_UNPACKED_BYTES = 1_000_000_000
SAMPLE = 20_000
# Stands in for R's unquoted NA, which is a missing value whatever its column holds.
BARE_NA = "<NA>"
_COMMENT = re.compile(r"^#+( [^\r\n]*)?(?![^\r\n])", re.MULTILINE)
_LEADING_COMMENTS = re.compile(r"(?:[ \t]*(?:(?:#|//|%)[^\r\n]*)?(?:\r\n?|\n))*+(?=[^\r\n])")


class TextGrid(NamedTuple):
    cells: pd.DataFrame
    separator: str
    widths: pd.Series  # How many cells each line has.
    padded_dashes: bool  # Whether a dash has spaces around it, as in a sheet's accounting format.
    bare_gaps: list[str]  # BARE_NA, if it is in use.


def text_grid(path: Path, encoding: str, separator: str | None, header_row: int | None) -> TextGrid:
    text = _text(path, encoding)
    if hint := re.match(r'"?sep=(.)"?(?=[\r\n])', text):
        text, separator = text[hint.end() :], separator or hint[1]
    start = comments.end() if (comments := _LEADING_COMMENTS.match(text)) else 0
    sample = text[start : start + SAMPLE]
    if header_row:
        above = list(islice(re.finditer(r"\r\n?|\n", text), header_row - 1))
        sample = text[above[-1].end() if above else 0 :][:SAMPLE]
    separator = separator or _detect_separator(sample, text[-SAMPLE:]) or usual_separator(path)
    padded = bool(re.search(r" - +[\"\r\n" + re.escape(separator) + "]", text))
    if quoting := "NA" in text and _quotes_all_text(sample, separator):
        # Python's reader does not tell which cells were quoted. The text holds no other null.
        text = text[:start] + text[start:].replace('"NA"', '"NA\0"')

    widths: dict[int, int] = {}
    rows, chunks, lines = _rows(path, text, start, separator), [], text.count("\n") + 1
    while chunk := dict(islice(rows, SAMPLE)):
        widths |= zip(chunk, map(len, chunk.values()), strict=True)
        width = max(map(len, chunk.values()))
        if width > MOST_COLUMNS or width * lines > MOST_TEXT_CELLS:
            raise TableError(
                f"{path} has {width:,} columns and {lines:,} lines. The limits are "
                f"{MOST_COLUMNS:,} columns and {MOST_TEXT_CELLS:,} cells. Keep what you need."
            )
        chunks.append(_as_grid(chunk, width, quoting))
    cells = pd.concat(chunks or [pd.DataFrame()]).astype("string")
    return TextGrid(cells, separator, pd.Series(widths), padded, [BARE_NA] * quoting)


def _text(path: Path, encoding: str) -> str:
    data = _unpacked(path) if path.suffix.lower() in CODECS else path.read_bytes()
    encoding = json.detect_encoding(data) if encoding == "utf-8" else encoding
    remedy = "Save it as UTF-8, or name its encoding, such as --encoding cp1252."
    try:
        text = data.decode(encoding).removeprefix("\N{BYTE ORDER MARK}")
    except (UnicodeError, LookupError) as error:
        raise TableError(f"{path} is not {encoding} text: {error}. {remedy}") from error
    if "\0" in text:
        raise TableError(f"{path} is not {encoding} text: it holds null bytes. {remedy}")
    return text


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


def _as_grid(rows: dict[int, list[str]], width: int, quoting: bool) -> pd.DataFrame:
    """Return rows as stripped text, padded to `width`, with empty cells missing."""
    cells: list[str] = []
    for row in rows.values():
        cells += row if len(row) == width else row + [""] * (width - len(row))
    texts = pd.Series(pa.array(cells, pa.large_string()), dtype="string[pyarrow]").str.strip()
    if quoting:
        texts = texts.mask(texts == "NA", BARE_NA).str.replace("\0", "")
    flat = texts.mask(texts == "").array
    return pd.DataFrame({j: flat[j::width] for j in range(width)}, list(rows))


def _detect_separator(sample: str, end: str) -> str:
    # Decimal commas under names such as "weight, kg" make commas look as regular as semicolons.
    lines = _bare_lines(sample)[: -1 if len(sample) == SAMPLE else None]
    # Under a long preamble in prose, only the last lines are sure to be the table's.
    # An odd count of quotation marks means that `end` starts inside a quoted cell.
    last = _bare_lines('"' * (end.count('"') % 2) + end)[-5:]
    for mark in ";\t":
        rivalled = mark == ";" and "," in "".join(last)
        if _per_line(mark, lines) or (not rivalled and _per_line(mark, last) > 1):
            return mark
    # Commas need no closer look if they have no rival.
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


def _rows(path: Path, text: str, start: int, separator: str) -> Iterator[tuple[int, list[str]]]:
    """Yield each row with the line on which it starts. The text before `start` is comments."""
    comments = list(io.StringIO(text[:start], newline=""))
    # A quotation mark in a comment need not be closed, so each is split by itself.
    for line, comment in enumerate(comments, 1):
        yield line, next(csv.reader([comment], delimiter=separator, skipinitialspace=True))
    # A StringIO would take four bytes for each character.
    lines = io.TextIOWrapper(io.BytesIO(text[start:].encode()), "utf-8", newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    line = first = len(comments) + 1
    try:
        for row in reader:
            yield line, row
            line = first + reader.line_num
    except csv.Error as error:
        raise TableError(
            f"{path}, line {line}: {error}. Look there for a quotation mark that is not closed, "
            "or has text after it. One inside a quoted cell must be doubled. "
            f"If the cells are not separated by {separator!r}, give --separator."
        ) from error
