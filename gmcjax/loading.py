"""Open a saved fit of any method."""

from typing import Any

from gmcjax.errors import GmcjaxError
from gmcjax.storage import PathLike, read_fit


def load(path: PathLike) -> Any:
    """Return the fit that `fit.save(path)` wrote. Opening a file runs no code from it."""
    saved = read_fit(path)
    try:
        if saved.method == "gmc":
            from gmcjax.gmc.saving import from_saved

            return from_saved(saved)
        if saved.method == "frugal":
            from gmcjax.frugal.fit import FrugalFit

            return FrugalFit.from_saved(saved)
    except (KeyError, TypeError) as error:
        raise GmcjaxError(f"{path} is damaged: {error!r}. Save the fit again.") from error
    raise GmcjaxError(f"{path} holds a fit of the method {saved.method!r}. Upgrade gmcjax.")
