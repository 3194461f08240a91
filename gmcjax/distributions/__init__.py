"""NumPyro distributions. They load on first use, as the copulas and margins need no NumPyro."""

from importlib import import_module
from typing import Any

_HOMES = {
    "ConstrainedNormal": "distributions.constrained",
    "Joint": "distributions.joint",
    "ShareNormal": "distributions.constrained",
    "is_positive_definite": "numerics.singular",
    "nearest_positive_definite": "numerics.singular",
    "share_covariance": "distributions.constrained",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:  # noqa: ANN401
    if name in _HOMES:
        return getattr(import_module(f"gmcjax.{_HOMES[name]}"), name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return __all__
