"""The options of a mixture copula's fit, for the commands that read them before any fit."""

from collections.abc import Mapping
from typing import Any


def fit_options(*layers: Mapping[str, Any]) -> Mapping[str, Any]:
    """Return them checked, with what they imply. Later layers override earlier ones."""
    if not any(layers):  # Checking them loads JAX.
        return {}
    from gmcjax.gmc.model.options import Options

    return vars(Options.parse(*layers))
