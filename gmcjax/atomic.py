"""Files that are written whole or not at all, even if the program is stopped."""

import os
import secrets
import signal
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from gmcjax.errors import GmcjaxError

PathLike = str | os.PathLike[str]


@contextmanager
def exiting_on_signals() -> Iterator[None]:
    """Within the block, SIGTERM and SIGHUP end the program by SystemExit, so that it cleans up.

    A signal that the program handles itself, or ignores as under nohup, is left alone.
    """

    def stop(number: int, frame: object) -> None:
        # A closing terminal signals twice, and the second must not cut the cleaning short.
        if not isinstance(sys.exception(), SystemExit):
            with suppress(OSError):
                os.write(2, f"gmcjax: stopped by {signal.Signals(number).name}.\n".encode())
            raise SystemExit(128 + number)

    may_handle = threading.current_thread() is threading.main_thread()
    fatal = [s for s in signal.Signals if may_handle and s.name in ("SIGTERM", "SIGHUP")]
    fatal = [number for number in fatal if signal.getsignal(number) == signal.SIG_DFL]
    try:
        for number in fatal:
            signal.signal(number, stop)
        yield
    finally:
        for number in fatal:
            signal.signal(number, signal.SIG_DFL)


@contextmanager
def replacing(path: PathLike) -> Iterator[Path]:
    """Yield a scratch path that takes the place of `path` if the block succeeds."""
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise GmcjaxError(f"Cannot write {path}: there is no folder {target.parent}. Create it.")
    if target.exists() and not target.is_file():
        raise GmcjaxError(f"Cannot write {path}: it is not a plain file. Give a file's name.")
    scratch = target.with_name(f".{secrets.token_hex(4)}.{target.name}")
    with exiting_on_signals():
        try:
            scratch.touch()
            if target.exists():
                scratch.chmod(target.stat().st_mode)
            yield scratch
            scratch.replace(target)
        except OSError as error:
            cause = os.strerror(error.errno) if error.errno else error
            remedy = "Nothing was changed. Make room, or choose another place."
            raise OSError(error.errno, f"Cannot write {path}: {cause}. {remedy}") from error
        finally:
            with suppress(OSError):
                scratch.unlink()
