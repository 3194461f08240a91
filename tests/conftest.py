"""Settings for a whole run. They go through the environment, which workers and programs inherit."""

import gc
import os
from importlib.metadata import version
from tempfile import TemporaryDirectory

import pytest

# The workers already fill the cores, and BLAS threads that wait for one another spin.
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Most programs here take far longer to compile than to run.
QUICK_LLVM = [
    "-force-vector-interleave=1",
    "-enable-epilogue-vectorization=false",
    "-unroll-threshold=0",
    "-unroll-runtime=false",
    "-unroll-max-count=0",
    "-unroll-full-max-count=0",
    "-enable-misched=false",
    "-enable-post-misched=false",
    "-disable-lsr",
    "-disable-cgp",
]
QUICK_COMPILING = [
    "--xla_backend_optimization_level=1",
    "--xla_llvm_disable_expensive_passes=true",
    "--xla_cpu_parallel_codegen_split_count=1",
    "--xla_cpu_multi_thread_eigen=false",
]
if version("jax").startswith("0.10."):  # Another release may refuse these options.
    QUICK_COMPILING += [
        "--xla_cpu_use_fusion_emitters=false",
        f"--xla_backend_extra_options={','.join(QUICK_LLVM)}",
    ]
os.environ.setdefault("XLA_FLAGS", " ".join(QUICK_COMPILING))
gc.set_threshold(50_000)  # Tracing makes many lasting objects.


def pytest_configure(config):
    """Share compiled code between the processes of this run, and with no other run."""
    folder = TemporaryDirectory(prefix="gmcjax-tests-")
    config.add_cleanup(folder.cleanup)
    os.environ.setdefault("GMCJAX_CACHE_DIR", folder.name)
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ:
        os.environ["JAX_COMPILATION_CACHE_DIR"] = folder.name
        # Only with a cap does JAX lock the folder, so that no one reads a half-written file.
        os.environ["JAX_COMPILATION_CACHE_MAX_SIZE"] = str(10**9)


@pytest.fixture
def unoptimized():
    """For a test of an interface, whose program runs for far less time than it takes to compile."""
    import jax

    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)
