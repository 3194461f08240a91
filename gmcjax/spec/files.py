"""Spec files, TOML or JSON, read as plain data."""

import json
import os
import re
import tomllib
from pathlib import Path
from typing import Any

from gmcjax.errors import SpecError

MOST_BYTES = 1_000_000
MOST_DEPTH = 12
# The TOML parser's time and memory are quadratic in the length of a dotted key, such as a.b.c.
_KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
_DEEP_KEY = re.compile(rf"(?:\.[ \t]*+{_KEY_PART}[ \t]*+){{{2 * MOST_DEPTH}}}")


def read_spec(path: str | os.PathLike[str]) -> dict[str, Any]:
    """Return the spec in a .toml or .json file, in the order written."""
    file = Path(path).expanduser()
    suffix = file.suffix.lower()
    if suffix not in (".toml", ".json"):
        raise SpecError(f"{path}: a spec file is TOML or JSON. End its name in .toml or .json.")
    text = _read_text(file)
    try:
        spec = _parse_toml(text) if suffix == ".toml" else _parse_json(text)
    except RecursionError:
        raise _too_deep(path) from None
    except ValueError as error:
        raise SpecError(
            f"{path} is not valid {suffix[1:].upper()}: {error}. Correct it there."
        ) from error
    if not isinstance(spec, dict) or not spec:
        raise SpecError(f"{path} names no variables. A spec has one entry for each, by name.")
    _check_depth(path, spec)
    return spec


def _read_text(file: Path) -> str:
    try:
        with file.open("rb") as stream:
            data = stream.read(MOST_BYTES + 1)
    except OSError as error:
        raise SpecError(f"Cannot read {file}: {error.strerror}. Check the path.") from error
    if len(data) > MOST_BYTES:
        raise SpecError(f"{file} is over {MOST_BYTES:,} bytes, too large for a spec. Shorten it.")
    try:
        return data.decode("utf-8-sig")
    except UnicodeDecodeError as error:
        raise SpecError(
            f"{file} is not UTF-8 text (byte {error.start}). Save it as UTF-8."
        ) from error


def _parse_toml(text: str) -> object:
    if _DEEP_KEY.search(text):
        raise RecursionError
    return tomllib.loads(text)


def _parse_json(text: str) -> object:
    def without_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        entries: dict[str, Any] = {}
        for key, value in pairs:
            if key in entries:
                raise ValueError(f"the key {key!r} appears twice")
            entries[key] = value
        return entries

    return json.loads(text, object_pairs_hook=without_repeats)


def _check_depth(path: object, spec: dict[str, Any]) -> None:
    level: list[Any] = [spec]
    for _ in range(MOST_DEPTH):
        nested = [item for item in level if isinstance(item, dict | list)]
        level = [x for item in nested for x in (item.values() if isinstance(item, dict) else item)]
    if level:
        raise _too_deep(path)


def _too_deep(path: object) -> SpecError:
    return SpecError(f"{path} is nested over {MOST_DEPTH} levels deep. A spec needs at most 6.")
