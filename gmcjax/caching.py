"""The user's folder of compiled programs. It is only a shortcut, so no fault in it is an error."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from gmcjax.atomic import replacing
from gmcjax.errors import GmcjaxError

VARIABLE = "GMCJAX_CACHE_DIR"
MOST_BYTES = 500_000_000
SUFFIX = ".program"


def cache_folder() -> Path | None:
    """Return the folder, which may not exist yet, or None if it is off or the user has no home."""
    from platformdirs import user_cache_path

    chosen = os.environ.get(VARIABLE, "")
    if chosen.lower() == "off":
        return None
    with suppress(RuntimeError):
        return Path(chosen or user_cache_path("gmcjax")).expanduser()
    return None


def can_write() -> bool:
    """Tell whether entries can be stored, and make their folder if so."""
    with suppress(OSError):
        if path := _path(""):
            path.parent.mkdir(0o700, parents=True, exist_ok=True)
            return os.access(path.parent, os.W_OK)
    return False


def read_entry(name: str) -> bytes | None:
    """Return what was stored under `name`, unless it is damaged or someone else wrote it."""
    if (path := _path(name)) is None:
        return None
    with suppress(OSError), path.open("rb") as file:
        status = os.fstat(file.fileno())
        # An entry is machine code, which runs with its reader's rights.
        if hasattr(os, "geteuid") and (status.st_uid != os.geteuid() or status.st_mode & 0o022):
            return None
        checksum, content = file.read(hashlib.sha256().digest_size), file.read()
        if checksum == _checksum(name, content):
            with suppress(OSError):
                os.utime(path)
            return content
    return None


def write_entry(name: str, content: bytes) -> None:
    """Store `content`, and remove the entries that are longest unused beyond `MOST_BYTES`."""
    if (path := _path(name)) is None or not can_write():
        return
    with suppress(OSError, GmcjaxError):
        with replacing(path) as scratch:
            scratch.chmod(0o600)
            scratch.write_bytes(_checksum(name, content) + content)
        entries, total = {x: x.stat() for x in path.parent.glob(f"*{SUFFIX}")}, 0
        for entry in sorted(entries, key=lambda x: -entries[x].st_mtime):
            if (total := total + entries[entry].st_size) > MOST_BYTES:
                entry.unlink()


def _path(name: str) -> Path | None:
    folder = cache_folder()
    return folder and folder / "programs" / f"{name}{SUFFIX}"


def _checksum(name: str, content: bytes) -> bytes:
    return hashlib.sha256(name.encode() + content).digest()
