"""Which format a file's name promises."""

from pathlib import Path

from gmcjax.errors import TableError

FORMATS = {
    ".csv": "text",
    ".tsv": "text",
    ".txt": "text",
    ".xlsx": "excel",
    ".parquet": "parquet",
}


def format_of(path: Path) -> str:
    if (suffix := path.suffix.lower()) not in FORMATS:
        raise TableError(f"{path}: the name of a table file must end in {', '.join(FORMATS)}.")
    return FORMATS[suffix]


def usual_separator(path: Path) -> str:
    return "\t" if path.suffix.lower() == ".tsv" else ","
