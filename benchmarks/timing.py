"""What a command costs in a fresh process, and which peers are installed. Needs Unix."""

import argparse
import json
import os
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Sequence
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

ROOT = Path(__file__).resolve().parents[1]


class Seconds(NamedTuple):
    wall: float
    cpu: float


class Cost(NamedTuple):
    """`failure` is empty after a success. `output` is the standard output."""

    wall: float
    cpu: float
    megabytes: float
    output: str
    failure: str


def timed(call: Callable[[], Any]) -> tuple[Any, Seconds]:
    wall, cpu = time.perf_counter(), time.process_time()
    result = call()
    return result, Seconds(time.perf_counter() - wall, time.process_time() - cpu)


def measure(command: Sequence[object], timeout: float, cache_folder: Path | None = None) -> Cost:
    """Run a command in the repository's root. Without a folder, its compile cache is empty."""
    with tempfile.TemporaryDirectory() as empty:
        folder = Path(cache_folder or empty)
        caches = {"JAX_COMPILATION_CACHE_DIR": str(folder / "jax"), "GMCJAX_CACHE_DIR": str(folder)}
        # Linux starts a child's peak memory at its parent's, so a small process is the parent.
        parent = [sys.executable, "-I", "-S", __file__, str(timeout), *map(str, command)]
        report = subprocess.check_output(parent, cwd=ROOT, env=os.environ | caches)
    return Cost(*json.loads(report))


def supervise(command: Sequence[str], timeout: float) -> Cost:
    start, output, failure = time.perf_counter(), "", ""
    try:
        done = subprocess.run(command, capture_output=True, timeout=timeout)
        output = done.stdout.decode(errors="replace")
        if done.returncode:
            lines = done.stderr.decode(errors="replace").strip().splitlines()
            failure = lines[-1].strip()[:200] if lines else f"exit code {done.returncode}"
    except subprocess.TimeoutExpired:
        failure = f"over {timeout:g} s"
    wall, usage = time.perf_counter() - start, resource.getrusage(resource.RUSAGE_CHILDREN)
    megabytes = usage.ru_maxrss * (1 if sys.platform == "darwin" else 1024) / 1e6
    return Cost(wall, usage.ru_utime + usage.ru_stime, megabytes, output, failure)


@cache
def python_with(package: str, others: tuple[str, ...] = ()) -> tuple[str, str] | None:
    """Return the first Python that has a package, trying this one first, and its version."""
    program = "import importlib.metadata as m, sys; print(m.version(sys.argv[1]))"
    for python in (sys.executable, *others):
        found = subprocess.run([python, "-c", program, package], capture_output=True, text=True)
        if found.returncode == 0:
            return python, found.stdout.strip()
    return None


@cache
def r_with(*packages: str) -> tuple[str, str] | None:
    """Return Rscript if R has all these packages, and the version of the first."""
    if not (rscript := shutil.which("Rscript")):
        return None
    program = "for (p in commandArgs(TRUE)) cat(format(packageVersion(p)), '')"
    found = subprocess.run([rscript, "-e", program, *packages], capture_output=True, text=True)
    return None if found.returncode else (rscript, found.stdout.split()[0])


def program_path(name: str) -> str:
    """Make a program's path absolute. Following its links would leave a virtual environment."""
    if not (found := shutil.which(name)):
        raise ValueError(name)
    return str(Path(found).absolute())


def add_peer_python(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--peer-python",
        nargs="+",
        type=program_path,
        default=[],
        metavar="PYTHON",
        help="other Pythons in which to look for peers; gcimpute needs NumPy 1",
    )


def markdown(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    lines = [[str(cell).replace("|", "/") for cell in row] for row in (header, *rows)]
    first, *rest = (f"| {' | '.join(line)} |" for line in lines)
    return "\n".join([first, "|---" * len(header) + "|", *rest])


if __name__ == "__main__":
    print(json.dumps(supervise(sys.argv[2:], float(sys.argv[1]))))
