"""Programs that one process compiles and a later one loads."""

import os
import subprocess
import sys

import jax
import numpy as np
import pytest
from jax import lax

from gmcjax import caching
from gmcjax.numerics import programs
from gmcjax.numerics.programs import Program

MATRIX = np.array([[4, 2], [2, 5]], np.float32)
ROOT = np.array([[2, 0], [1, 2]], np.float32)
TRACED = []

pytestmark = pytest.mark.skipif(
    jax.__version_info__ >= programs.UNTRIED or jax.default_backend() != "cpu",
    reason="Programs are not kept here.",
)


def roots(parts, unused, scale):
    TRACED.append(1)
    return [scale * lax.linalg.cholesky(parts["matrix"]), parts["count"] + 1]


def traces(variant=None, matrix=MATRIX):
    """Call a new program as a new process would, check it, and tell whether it was traced."""
    TRACED.clear()
    root, count = Program(roots, variant)({"matrix": matrix, "count": np.int32(2)}, 0, 3)
    np.testing.assert_allclose(root, 3 * np.linalg.cholesky(matrix), rtol=1e-6)
    assert count == 3
    return bool(TRACED)


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setenv("GMCJAX_CACHE_DIR", str(tmp_path))
    return tmp_path / "programs"


def test_a_program_is_kept_for_its_own_shapes_variant_source_and_settings(monkeypatch):
    assert traces()
    assert not traces(matrix=2 * MATRIX)
    assert traces(matrix=np.eye(3, dtype=np.float32))
    assert traces(variant=1)
    with jax.default_matmul_precision("bfloat16"):
        assert traces()
    monkeypatch.setattr(jax, "__version__", "0.0")
    assert traces()
    assert not traces()
    # Source that has changed since it was imported is neither served nor stored.
    monkeypatch.setattr(programs, "_IMPORTED_SOURCE", "older")
    assert traces()
    assert traces()


@pytest.mark.parametrize("fault", ["cut", "flipped", "foreign", "writable"])
def test_an_entry_that_cannot_be_trusted_is_replaced(folder, fault):
    traces()
    [entry] = folder.iterdir()
    content = entry.read_bytes()
    if fault == "writable":
        entry.chmod(0o666)
    elif fault == "foreign":
        caching.write_entry(entry.stem, b"no program")
    else:
        entry.write_bytes(content[:40] if fault == "cut" else content[:-1] + b"\xff")
    assert traces() or (fault == "writable" and sys.platform == "win32")
    assert not traces()


def test_nothing_is_kept_when_the_cache_is_off_or_cannot_be_written(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "file").touch()
    for value in "off", str(tmp_path / "file"):
        monkeypatch.setenv("GMCJAX_CACHE_DIR", value)
        assert traces()
        assert traces()
    assert [path.name for path in tmp_path.iterdir()] == ["file"]


def test_a_user_with_no_home_keeps_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(pytest.importorskip("pwd"), "getpwuid", {}.__getitem__)
    for name in "HOME", "XDG_CACHE_HOME":
        monkeypatch.delenv(name, raising=False)
    for value in "~/cache", "":
        monkeypatch.setenv("GMCJAX_CACHE_DIR", value)
        assert caching.cache_folder() is None
        assert traces()
    assert not any(tmp_path.iterdir())


def test_a_folder_in_the_place_of_an_entry_is_no_error(folder):
    traces()
    [entry] = folder.iterdir()
    entry.unlink()
    entry.mkdir()
    assert traces()


def test_a_program_that_cannot_be_kept_has_a_name_that_the_cache_of_jax_can_find(
    tmp_path, monkeypatch
):
    (tmp_path / "file").touch()
    monkeypatch.setenv("GMCJAX_CACHE_DIR", str(tmp_path / "file"))
    monkeypatch.delattr(programs, "secrets")
    assert traces()


def test_source_that_cannot_be_read_is_no_error(monkeypatch, folder):
    monkeypatch.setattr(programs.Path, "rglob", lambda *_: [folder / "removed.py"])
    assert traces()
    assert traces()


def test_a_program_runs_where_the_user_has_turned_jit_off():
    with jax.disable_jit():
        assert traces()
        assert not traces()


def test_the_entries_longest_unused_make_room(folder, monkeypatch):
    monkeypatch.setattr(caching, "MOST_BYTES", 2500)
    for age, name in enumerate("ab"):
        caching.write_entry(name, bytes(1000))
        os.utime(folder / f"{name}.program", (age, age))
    (folder / "notes.txt").write_bytes(bytes(5000))
    assert caching.read_entry("a") == bytes(1000)
    caching.write_entry("c", bytes(1000))
    assert sorted(path.stem for path in folder.iterdir()) == ["a", "c", "notes"]


def test_a_new_process_runs_a_kept_program_though_the_cache_of_jax_is_on(tmp_path):
    script = (
        "import numpy as np; from jax import lax; from gmcjax.numerics.programs import Program\n"
        "def root(x): print('traced'); return [1 * lax.linalg.cholesky(x) + 0 * lax.exp(x)]\n"
        f"print(Program(root)(np.float32({MATRIX.tolist()}))[0].tolist())"
    )
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "jax")}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}

    def run(name):
        own = environment | {"GMCJAX_CACHE_DIR": str(tmp_path / name)}
        done = subprocess.run(
            [sys.executable, "-c", script], env=own, capture_output=True, text=True
        )
        assert (done.returncode, done.stderr) == (0, "")
        return done.stdout.splitlines()

    answer = str(ROOT.tolist())
    assert [run("first"), run("second"), run("second")] == [["traced", answer]] * 2 + [[answer]]
