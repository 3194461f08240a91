"""The copula families, under their public names."""

from gmcjax.distributions.copulas import FAMILIES, Copula, __dir__, __getattr__

__all__ = ["FAMILIES", "Copula", "__dir__", "__getattr__"]
