"""Compiled programs that a later process loads from the user's cache, with no tracing.

JAX's own cache is a setting of the whole process, which a library must leave alone.
"""

import hashlib
import os
import secrets
import sys
import threading
from collections.abc import Callable, Hashable, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import jax
import jaxlib
import numpy as np
from jax import Array, lax
from jaxtyping import PyTree

from gmcjax.caching import cache_folder, can_write, read_entry, write_entry
from gmcjax.numerics.compiling import collector_paused, compiler_options, current_device, on_cpu

# JAX does not promise the calls that load a program, so later versions compile theirs.
UNTRIED = (0, 13)

Runner = Callable[[list[Array]], Sequence[Array]]


def _source_digest() -> str:
    """It is empty if the source cannot be read, as in the middle of an upgrade."""
    with suppress(OSError):
        if files := sorted(Path(__file__).parents[1].rglob("*.py")):
            return hashlib.sha256(b"".join(map(Path.read_bytes, files))).hexdigest()
    return ""


_IMPORTED_SOURCE = _source_digest()


class Program:
    """`function`, compiled once for each shape of its arguments, for the current device.

    The function returns a sequence of arrays. It must follow from this package's source, its
    arguments and `variant` alone. The arguments at the places `spent` are used up by a call.
    """

    def __init__(
        self,
        function: Callable[..., Sequence[Array]],
        variant: Hashable = None,
        spent: Sequence[int] = (),
    ) -> None:
        self._function, self._variant, self._spent = function, variant, spent
        self._runners, self._lock = dict[Hashable, Runner](), threading.Lock()

    def __call__(self, *arguments: PyTree) -> Sequence[Array]:
        leaves, structure = jax.tree.flatten(arguments)
        leaves = [x if isinstance(x, Array) else jax.device_put(x) for x in leaves]
        device, shapes = current_device(), tuple(map(jax.typeof, leaves))
        options = compiler_options(brief=True)
        signature = device, structure, shapes, jax.enable_x64.value, *options.items()
        with self._lock:
            if signature not in self._runners:
                with collector_paused(), jax.disable_jit(False):
                    self._runners[signature] = self._made(leaves, structure, options)
        with jax.disable_jit(False):  # JAX would refuse to run a compiled program.
            return self._runners[signature](leaves)

    def _made(self, leaves: list[Array], structure: Any, options: dict[str, Any]) -> Runner:  # noqa: ANN401
        name = self._name(leaves, structure, options) if _may_keep() else None
        if name and (content := read_entry(name)):
            with suppress(jax.errors.JaxRuntimeError):
                return _loaded(content)
        name = name if name and can_write() else None  # Else JAX's own cache may still serve.

        def function(*arguments: PyTree) -> Sequence[Array]:
            return self._function(*arguments)

        # A program from JAX's own cache cannot be stored again whole. None has a random name.
        function.__name__ = f"{self._function.__name__}_{secrets.token_hex(8) if name else ''}"
        jitted = jax.jit(
            function, donate_argnums=self._spent, keep_unused=True, compiler_options=options
        )
        compiled = jitted.lower(*structure.unflatten(leaves)).compile()
        # After an upgrade under a running process, the code in use is of neither version.
        if name and _source_digest() == _IMPORTED_SOURCE:
            with suppress(jax.errors.JaxRuntimeError):
                write_entry(
                    name,
                    current_device().client.serialize_executable(compiled.runtime_executable()),
                )
        return lambda leaves: compiled(*structure.unflatten(leaves))

    def _name(self, leaves: list[Array], structure: Any, options: dict[str, Any]) -> str:  # noqa: ANN401
        """Return a digest of all that the machine code depends on."""
        from jaxlib.xla_client import get_topology_for_devices

        settings = {k: v for k, v in jax.config.values.items() if "cache" not in k}
        facts = [
            (_IMPORTED_SOURCE, self._function.__qualname__, self._variant, self._spent),
            (structure, [*map(jax.typeof, leaves)]),
            (sys.version, jax.__version__, jaxlib.__version__, np.__version__),
            (sorted(settings.items()), options, os.environ.get("XLA_FLAGS")),
            (current_device(), get_topology_for_devices([current_device()]).fingerprint()),
        ]
        return hashlib.sha256(repr(facts).encode()).hexdigest()


def _may_keep() -> bool:
    wanted = cache_folder() is not None and jax.config.values["jax_enable_compilation_cache"]
    return wanted and on_cpu() and bool(_IMPORTED_SOURCE) and jax.__version_info__ < UNTRIED


def _loaded(content: bytes) -> Runner:
    from jaxlib.xla_client import DeviceList

    # Lowering is what links LAPACK's routines, without which a loaded program would crash.
    jax.jit(lax.linalg.cholesky).lower(np.eye(2, dtype=np.float32))
    device = current_device()
    devices = DeviceList((device,))
    run = device.client.deserialize_executable(content, executable_devices=devices).execute_sharded
    return lambda leaves: [x for [x] in run(leaves).disassemble_into_single_device_arrays()]
