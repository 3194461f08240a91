"""Copula models on JAX: multiple imputation, synthetic data and causal simulation.

Names load on first use, so that a program pays only for the libraries that it needs. Editors and
type checkers read them from `__init__.pyi`.
"""

import gc
import sys
from importlib import import_module
from types import ModuleType

from gmcjax.errors import ConvergenceWarning, GmcjaxError, GmcjaxWarning, SpecError, TableError

_HOMES = {
    "CopulaModel": "model",
    "FrugalFit": "frugal.fit",
    "GMCFit": "gmc.fit",
    "GMCKernel": "gmc.kernel",
    "Imputations": "analysis.imputations",
    "Result": "inference.results",
    "fit_gmc": "gmc.api",
    "impute": "gmc.api",
    "load": "loading",
    "read_table": "reading",
    "study": "studies.api",
    "write_table": "writing",
}
_MODULES = (
    "abc",
    "copula_hfunctions",
    "copula_lpdfs",
    "copulas",
    "datasets",
    "diagnostics",
    "distributions",
    "model",
    "dprob",
    "plots",
    "polls",
    "pooling",
)

__all__ = ["ConvergenceWarning", "GmcjaxError", "GmcjaxWarning", "SpecError", "TableError"]


def _load(module: str) -> ModuleType:
    """Import it without the searches for garbage that take a seventh of the time, and find none."""
    name = f"gmcjax.{module}"
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()  # These two calls move the new objects to the oldest generation, unsearched.
        gc.unfreeze()
        gc.enable()


def __getattr__(name: str) -> object:
    if name in _MODULES:
        return _load(name)
    if name in _HOMES:
        return getattr(_load(_HOMES[name]), name)
    raise AttributeError(f"module 'gmcjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_HOMES, *_MODULES})
