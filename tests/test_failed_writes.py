"""A write that fails or is stopped ends with a message, and leaves only the older file."""

import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

from gmcjax.atomic import replacing

pytestmark = pytest.mark.skipif(sys.platform == "win32", reason="It has no such limits or signals.")

# A crash must not take the suite with it, so each program runs in its own process.
LIMITED = """
import os, resource, sys, tracemalloc
from pathlib import Path
import numpy as np, pandas as pd
from gmcjax.tables.io.writing import write_table
from gmcjax.inference.storage import Saved, as_dataset, write_fit

def refused(name, write, limit):
    (path := Path(name)).write_text("old")
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (limit, before[1]))
    try:
        write(path)
    except OSError as error:
        assert f"Cannot write {name}: File too large." in str(error), error
    resource.setrlimit(resource.RLIMIT_FSIZE, before)
    assert os.listdir() == [name] and path.read_bytes() == b"old", (name, limit)
    path.unlink()

def saving(values):
    return lambda path: write_fit(path, Saved("m", {}, {"g": as_dataset({"x": values})}))

table = pd.DataFrame(np.random.default_rng(0).normal(size=(5000, 2)), columns=["a", "b"])
for name in ("t.csv", "t.csv.gz", "t.parquet", "t.xlsx"):
    for rows, limit in [(1, 10), (5000, 10), (5000, 20_000)]:
        refused(name, lambda path: write_table([table[:rows]], path), limit)
refused("t.xlsx", lambda path: write_table([table[:1]], path), 2000)
for limit in (10, 1000, 4000):
    refused("fit.nc", saving(np.ones(5)), limit)
# So much text overflows HDF5's cache, and it reads back what it wrote.
refused("fit.nc", saving(np.array([f"{i:100}" for i in range(100_000)], object)), 5000)

large = np.ones(4_000_000)
tracemalloc.start()
if sys.platform == "linux":
    refused("fit.nc", saving(large), 5000)
saving(large)("fit.nc")
assert tracemalloc.get_traced_memory()[1] < large.nbytes / 2
"""
STOPPED = """
import signal, sys
import numpy as np
from gmcjax.inference import storage

number = signal.Signals[sys.argv[1]]
signal.signal(number, signal.SIG_DFL)
write = storage._DeferringFile.write

def signal_while_writing(file, data):
    signal.raise_signal(number)
    return write(file, data)

storage._DeferringFile.write = signal_while_writing
storage.write_fit("fit.nc", storage.Saved("m", {}, {"g": storage.as_dataset({"x": np.ones(5)})}))
"""


def python(*arguments, **options):
    return subprocess.run(
        [sys.executable, *arguments], stderr=subprocess.PIPE, text=True, **options
    )


def test_a_file_that_outgrows_its_limit_leaves_the_older_one(tmp_path):
    done = python("-c", LIMITED, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (0, "")


@pytest.mark.parametrize(("name", "code"), [("SIGTERM", 143), ("SIGHUP", 129)])
def test_a_signal_during_a_save_leaves_the_older_file(tmp_path, name, code):
    (older := tmp_path / "fit.nc").write_text("old")
    done = python("-c", STOPPED, name, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (code, f"gmcjax: stopped by {name}.\n")
    assert list(tmp_path.iterdir()) == [older] and older.read_text() == "old"


def test_a_write_leaves_the_programs_signals_as_they_were(tmp_path):
    def write():
        with replacing(tmp_path / "t.csv"):
            return signal.getsignal(signal.SIGHUP)

    before = signal.getsignal(signal.SIGTERM), signal.signal(signal.SIGHUP, signal.SIG_IGN)
    try:
        with ThreadPoolExecutor(1) as thread:
            assert write() == thread.submit(write).result() == signal.SIG_IGN
    finally:
        signal.signal(signal.SIGHUP, before[1])
    assert signal.getsignal(signal.SIGTERM) == before[0]


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="It stands in for a full disk.")
def test_a_full_standard_output_gets_one_message(tmp_path):
    (table := tmp_path / "t.csv").write_text("a,b\n1.5,2\n2.5,3\n")
    buffered = {name: value for name, value in os.environ.items() if name != "PYTHONUNBUFFERED"}
    with Path("/dev/full").open("w") as full:
        done = python("-m", "gmcjax", "describe", table, stdout=full, env=buffered)
    assert done.returncode == 1
    assert done.stderr.splitlines()[-1].startswith("gmcjax: Cannot write to standard output: No sp")
