"""The memory check, on mock files of Linux's control groups."""

import os

import pytest

from gmcjax import GmcjaxError, memory

pytestmark = pytest.mark.skipif(not hasattr(os, "sysconf"), reason="Windows has no check.")
LIMIT, MORE, NO_LIMIT = 200_000_000, 300_000_000, 9223372036854771712
V1, V2 = "memory.limit_in_bytes", "memory.max"


@pytest.fixture
def mock(tmp_path, monkeypatch):
    monkeypatch.setattr(memory, "PROCESS", tmp_path)

    def mock(groups, system, root, files):
        mount = tmp_path / "control groups"
        escaped = str(mount).replace(" ", r"\040")
        (tmp_path / "cgroup").write_text(f"{groups}\n")
        (tmp_path / "mountinfo").write_text(
            "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n"
            f"30 22 0:26 {root} {escaped} rw shared:4 - {system} cgroup rw\n"
        )
        for name, content in files.items():
            (mount / name).parent.mkdir(parents=True, exist_ok=True)
            (mount / name).write_text(f"{content}\n")

    return mock


@pytest.mark.parametrize(
    ("groups", "system", "root", "files"),
    [
        ("0::/", "cgroup2", "/", {V2: LIMIT}),
        ("0::/a/b/c", "cgroup2", "/", {f"a/{V2}": LIMIT, f"a/b/{V2}": MORE, f"a/b/c/{V2}": "max"}),
        ("0::/a/b", "cgroup2", "/", {f"a/{V2}": MORE, f"a/b/{V2}": LIMIT, f"b/{V2}": 1}),
        ("4:memory:/docker/x\n0::/", "cgroup", "/docker/x", {V1: LIMIT}),
        ("4:memory:/docker/x/job", "cgroup", "/docker/x", {V1: MORE, f"job/{V1}": LIMIT}),
        ("5:cpu:/b\n4:pids,memory:/a/b", "cgroup", "/", {f"a/{V1}": LIMIT, f"b/{V1}": 1}),
        (
            "4:memory:/pod/x",
            "cgroup",
            "/pod/x",
            {V1: NO_LIMIT, "memory.stat": f"rss 5\nhierarchical_memory_limit {LIMIT}"},
        ),
    ],
)
def test_the_tightest_limit_above_the_process_counts(mock, groups, system, root, files):
    mock(groups, system, root, files)
    memory.check_memory(LIMIT, "It", "Ask for less.")
    with pytest.raises(GmcjaxError, match=r"container or job is limited to 0\.2 GB\. Ask for less"):
        memory.check_memory(LIMIT + 1, "It", "Ask for less.")


@pytest.mark.parametrize(
    "layout",
    [
        None,
        ("0::/a", "cgroup2", "/", {f"a/{V2}": "max"}),
        ("4:memory:/", "cgroup", "/", {V1: NO_LIMIT}),
        ("0::/a", "cgroup2", "/other", {V2: 1}),
    ],
)
def test_without_a_limit_the_machines_memory_counts(mock, layout):
    if layout:
        mock(*layout)
    memory.check_memory(MORE, "It", "Ask for less.")
    with pytest.raises(GmcjaxError, match="this machine has"):
        memory.check_memory(1e18, "It", "Ask for less.")
