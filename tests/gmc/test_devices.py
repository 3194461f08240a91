"""Rows dealt out to several devices or processes, and chains batched as a GPU runs them."""

import copy
import socket
import subprocess
import sys

import jax
import numpy as np
import pytest
from pandas.testing import assert_frame_equal

import gmcjax as gx
from gmcjax.gmc.model.state import Rows, State
from gmcjax.gmc.run.layout import Layout
from tests.gmc import sharded


@pytest.fixture(scope="module")
def alone():
    return gx.fit_gmc(sharded.table(), **sharded.OPTIONS)


def run_together(*commands):
    program = [sys.executable, sharded.__file__]
    running = [
        subprocess.Popen([*program, *map(str, own)], stdout=subprocess.PIPE, text=True)
        for own in commands
    ]
    try:
        printed = [process.communicate(timeout=400)[0] for process in running]
    finally:
        for process in running:
            process.kill()
    assert not any(process.returncode for process in running)
    return printed


def assert_same_posterior(ours, theirs):
    """Compare every traced mean, in standard errors from the effective sample sizes."""
    means, errors = [], []
    for fit in (ours, theirs):
        draws = np.array(list(fit.groups["identified"].scalars().values()))
        means.append(draws.mean((1, 2)))
        errors.append(draws.var((1, 2)) / fit.diagnose().table["ess"].to_numpy())
    assert len(means[0]) == 8 and (abs(means[0] - means[1]) < 4.5 * np.sqrt(sum(errors))).all()
    fills = [np.log([t.y for t in fit.impute(m=40)]) for fit in (ours, theirs)]
    gap = sharded.table().y.isna()
    assert (np.ptp([x.mean(0) for x in fills], axis=0)[gap] < fills[0].std(0)[gap] * 1.5).all()


def test_four_devices_give_the_posterior_of_one(alone, tmp_path):
    run_together([tmp_path, 4])
    assert_same_posterior(gx.load(tmp_path / "0.nc"), alone)


def test_two_processes_hold_half_the_rows_each_and_give_it_too(alone, tmp_path):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    for printed in run_together(*([tmp_path, 1, 2, process, port] for process in (0, 1))):
        assert "differ in their seed" in printed and "share 0.5" in printed
    first, second = (gx.load(tmp_path / f"{process}.nc") for process in (0, 1))
    assert_frame_equal(first.impute().long(), second.impute().long(), check_exact=True)
    assert_same_posterior(first, alone)
    assert first.occupancy().sum(2).ravel().tolist() == [500] * 200


def test_chains_batched_in_one_call_give_it_too(alone, monkeypatch):
    monkeypatch.setattr(Layout, "on_cpu", False)
    monkeypatch.setattr("gmcjax.gmc.gibbs.entries.on_cpu", lambda: False)
    assert_same_posterior(gx.fit_gmc(sharded.table(), **sharded.OPTIONS), alone)


def test_the_copy_of_a_state_from_a_mesh_can_be_read_and_run_on_twice():
    """A copied fit has one device, and its states as the mesh held them."""
    layout = copy.deepcopy(Layout(np.arange(4), (2, 2), (None, None)))
    u, label = np.ones((1, 2, 3, 2), np.float32), np.zeros((1, 2, 2), np.int32)
    state = jax.tree.map(jax.numpy.array, State((), Rows(u, u, label, label, 2 * u)))
    spend = jax.jit(lambda x: jax.tree.map(lambda a: a + 1, x), donate_argnums=0)
    for _ in range(2):
        assert (spend(layout.resumed(state)).rows.offset == 3).all()
    assert (layout.fetch_rows(state.rows).offset == 2).all()
