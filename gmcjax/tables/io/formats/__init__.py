"""Which format a file's name promises."""

from collections.abc import Mapping
from pathlib import Path

from gmcjax.errors import TableError

FORMATS = {
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".xlsx": "excel",
    ".parquet": "parquet",
}
CODECS = {".gz": "gzip", ".bz2": "bz2", ".zst": "zstd", ".lz4": "lz4"}
INPUT_FORMATS = (
    FORMATS | dict.fromkeys([".xlsm", ".xlsb", ".xls"], "excel") | dict.fromkeys(CODECS, "text")
)


def format_of(path: Path) -> str:
    """Return the format of a file to be written."""
    return _look_up(path, FORMATS, "write")


def input_format_of(path: Path) -> str:
    """Return the format of a file to be read. A compressed one holds text."""
    if path.suffix.lower() in CODECS and INPUT_FORMATS.get(_inner_suffix(path), "text") != "text":
        raise TableError(f"{path}: only text is read from a compressed file. Unpack it first.")
    return _look_up(path, INPUT_FORMATS, "read")


def usual_separator(path: Path) -> str:
    return "\t" if _inner_suffix(path) == ".tsv" else ","


def _inner_suffix(path: Path) -> str:
    return (Path(path.stem) if path.suffix.lower() in CODECS else path).suffix.lower()


def _look_up(path: Path, formats: Mapping[str, str], verb: str) -> str:
    if (suffix := path.suffix.lower()) not in formats:
        raise TableError(
            f"{path}: the name of a table file to {verb} must end in {', '.join(formats)}."
        )
    return formats[suffix]
