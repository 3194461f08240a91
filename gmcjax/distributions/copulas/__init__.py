"""Copula families. Each file here that subclasses `Copula` adds one, with no other change."""

import pkgutil
from importlib import import_module

from gmcjax.distributions.copulas.base import FAMILIES, Copula

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

_BY_CLASS_NAME = {family.__name__: family for family in FAMILIES.values()}
__all__ = ["FAMILIES", "Copula"]


def __getattr__(name: str) -> type[Copula]:
    if name in _BY_CLASS_NAME:
        return _BY_CLASS_NAME[name]
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted({*__all__, *_BY_CLASS_NAME})
