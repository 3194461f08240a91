import numpy  # noqa: F401 (it loads BLAS)
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from gmcjax.parallel import WorkerPool


def blas_threads(_=None):
    return {own["num_threads"] for own in threadpool_info() if own["user_api"] == "blas"}


def test_jobs_have_one_blas_thread_and_the_callers_number_comes_back():
    def nested(job):
        return WorkerPool().map(blas_threads, range(2)), blas_threads()

    with threadpool_limits(2, "blas"):
        if (before := blas_threads()) != {2}:
            pytest.skip("This BLAS has no threads to limit.")
        assert WorkerPool().map(nested, range(3)) == [([{1}, {1}], {1})] * 3
        with pytest.raises(ZeroDivisionError):
            WorkerPool().map(lambda job: 1 / job, range(2))
        assert blas_threads() == before
