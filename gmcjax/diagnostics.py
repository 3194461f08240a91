"""Judge whether chains have converged."""

from gmcjax.inference.diagnostics import (
    Diagnosis,
    bulk_ess,
    check_ess,
    check_rhat,
    judge,
    rank_r_hat,
)
from gmcjax.inference.gelman import gelman_rubin

__all__ = [
    "Diagnosis",
    "bulk_ess",
    "check_ess",
    "check_rhat",
    "gelman_rubin",
    "judge",
    "rank_r_hat",
]
