"""Independent jobs, such as chains, on all cores under one progress bar."""

import os
import sys
import threading
from collections.abc import Callable, Iterable
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ContextDecorator
from functools import lru_cache
from typing import Self, TypeVar

import jax
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

Job = TypeVar("Job")
Outcome = TypeVar("Outcome")


def core_count() -> int:
    """Return the number of cores that this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@lru_cache(1)
def _blas(modules: int) -> ThreadpoolController:
    """The search for libraries is slow, and new ones come only with new `modules`."""
    return ThreadpoolController().select(user_api="blas")


class _OneBlasThread(ContextDecorator):
    """Holds BLAS to one thread while anyone is inside. Its idle threads spin, and starve ours."""

    def __init__(self) -> None:
        self._lock, self._inside = threading.Lock(), 0

    def __enter__(self) -> None:
        with self._lock:
            if not self._inside:
                self._limit = _blas(len(sys.modules)).limit(limits=1)
            self._inside += 1

    def __exit__(self, *error: object) -> None:
        with self._lock:
            self._inside -= 1
            if not self._inside:
                self._limit.restore_original_limits()


one_blas_thread = _OneBlasThread()


class WorkerPool:
    """Runs jobs in threads: jitted calls release the GIL, and need no extra JAX devices.

    `progress=None` shows the bar in terminals and notebooks, and keeps it out of logs.
    """

    def __init__(self, label: str = "", unit: str = "", progress: bool | None = False) -> None:
        if progress is None:
            progress = "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())
        self._bar = tqdm(desc=label, unit=f" {unit}", total=0, delay=0.1) if progress else None
        self._lock = threading.Lock()
        self._stopping = threading.Event()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def plan(self, steps: int) -> None:
        """Add steps to the work that the bar expects."""
        if self._bar is not None:
            self._bar.total += steps

    def tick(self, steps: int) -> None:
        """Report finished steps from a job, which ends here after Ctrl-C or another's failure."""
        if self._stopping.is_set():
            raise CancelledError
        if self._bar is not None:
            with self._lock:
                self._bar.update(steps)

    def map(self, work: Callable[[Job], Outcome], jobs: Iterable[Job]) -> list[Outcome]:
        """Return `work(job)` for each job, in order."""
        # These settings are local to a thread, so each worker takes over the caller's.
        x64, device = jax.enable_x64.value, jax.default_device.value

        def in_callers_settings(job: Job) -> Outcome:
            with jax.enable_x64(x64), jax.default_device(device):
                return work(job)

        with one_blas_thread, ThreadPoolExecutor(core_count()) as pool:
            try:
                return list(pool.map(in_callers_settings, jobs))
            except BaseException:
                self._stopping.set()
                raise
