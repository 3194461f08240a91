"""Control of XLA for programs of many small steps, where compiling can cost more than running."""

import gc
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any

import jax
from jax import lax
from jaxtyping import PyTree


def barrier(arrays: PyTree) -> PyTree:
    """Compute arrays once and store them, where XLA would recompute them inside each consumer.

    They are stored with a further axis, so that none takes the memory of one of its inputs. A loop
    that overwrites its input runs without vector instructions.
    """
    apart = jax.tree.map(lambda x: lax.expand_dims(x, [0]), arrays)
    return jax.tree.map(lambda x: lax.squeeze(x, [0]), lax.optimization_barrier(apart))


def current_device() -> Any:  # noqa: ANN401 (JAX gives its devices no type)
    """Return the device on which work runs that names none. It follows `jax.default_device`."""
    default = jax.default_device.value
    return default if isinstance(default, jax.Device) else jax.local_devices(backend=default)[0]


def on_cpu() -> bool:
    return current_device().platform == "cpu"


@contextmanager
def collector_paused() -> Iterator[None]:
    """Tracing makes many lasting objects, which Python would search for garbage again and again."""
    if was_on := gc.isenabled():  # Otherwise another thread may be about to turn it on again.
        gc.disable()
    try:
        yield
    finally:
        if was_on:
            gc.enable()


def compiler_options(brief: bool) -> dict[str, Any]:
    """Return XLA's options for the current device.

    `brief` saves a quarter of the compiling, and costs nothing where all loops are simple. A user
    who has turned JAX's optimizations off gets the still quicker compiling of that.
    """
    options: dict[str, Any] = {}
    if on_cpu():
        options["xla_cpu_prefer_vector_width"] = 512
        skipped = []
        if brief:
            is_off = jax.config.values.get("jax_disable_most_optimizations")
            options["xla_backend_optimization_level"] = 0 if is_off else 1
            skipped.append("while-loop-invariant-code-motion")
        if jax.__version_info__ < (0, 11):
            # The older emitters compile in half the time, and the pass would undo `barrier`.
            options["xla_cpu_use_fusion_emitters"] = False
            skipped.append("cse_barrier_expander")
        options["xla_disable_hlo_passes"] = ",".join(skipped)
    elif current_device().platform == "gpu":
        # Sums by group would otherwise add in no fixed order, and a seed would not repeat.
        options["xla_gpu_exclude_nondeterministic_ops"] = True
    return options


def quick_jit(function: Callable[..., Any], brief: bool = False) -> Callable[..., Any]:
    """Return `jax.jit(function)`, with `compiler_options` that apply to it alone."""

    @cache
    def jitted(**options: object) -> Callable[..., Any]:
        return jax.jit(function, compiler_options=options)

    return wraps(function)(lambda *arguments: jitted(**compiler_options(brief))(*arguments))
