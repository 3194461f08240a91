"""Copula families. Each file here that subclasses `Copula` adds one, with no other change."""

import pkgutil
from importlib import import_module

for _module in pkgutil.iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")
