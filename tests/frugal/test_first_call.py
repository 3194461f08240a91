"""A short simulation compiles nothing, and has the rows that compiled code would give."""

import gc
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import gmcjax as gx
from gmcjax.frugal import exact
from gmcjax.numerics.interpreter import interpreted
from tests.frugal.specs import shipped


@pytest.mark.parametrize("name", ["competing_risks", "mixed_margins", "student_t", "survival"])
def test_nothing_is_compiled(name):
    exact._generator.cache_clear()  # An earlier test may have traced this spec.
    events = []

    def listen(event, duration, **details):
        events.append(event.rpartition("/")[2])

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        shipped(name).simulate(20_000, seed=0)
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
    assert "jaxpr_trace_duration" in events
    assert "jaxpr_to_mlir_module_duration" not in events


@pytest.mark.usefixtures("unoptimized")
@pytest.mark.parametrize(
    ("name", "limits"), [("survival", ["FEW"]), ("confounded", ["FEW", "MANY"])]
)
def test_compiled_code_gives_the_same_rows(name, limits, monkeypatch):
    in_numpy = shipped(name).simulate(9000, seed=0)
    for limit in limits:
        monkeypatch.setattr(exact, limit, 0)
    np.testing.assert_allclose(shipped(name).simulate(9000, seed=0), in_numpy, 1e-9, 1e-9)


@pytest.mark.parametrize(
    ("size", "n", "in_numpy"), [(3, 100_000, True), (30, 5000, True), (30, 100_000, False)]
)
def test_a_large_vine_is_compiled_for_fewer_rows(size, n, in_numpy):
    design = SimpleNamespace(copula=gx.copulas.Vine(size))
    assert (exact._runner(design, n) is interpreted) == in_numpy


def test_loading_a_name_leaves_the_garbage_collector_as_it_was(monkeypatch):
    monkeypatch.delattr(gx, "pooling", raising=False)
    monkeypatch.delitem(sys.modules, "gmcjax.pooling", raising=False)
    before = gc.isenabled(), gc.get_freeze_count()
    assert gx.pooling is sys.modules["gmcjax.pooling"]
    assert (gc.isenabled(), gc.get_freeze_count()) == before
