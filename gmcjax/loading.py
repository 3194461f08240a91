"""Open a saved result of any method."""

from importlib import import_module
from typing import TYPE_CHECKING

from gmcjax.atomic import PathLike
from gmcjax.errors import GmcjaxError
from gmcjax.inference.storage import read_fit

if TYPE_CHECKING:
    from gmcjax.dprob import Ranking
    from gmcjax.inference.results import Result

# By the method that a file names, the module whose `from_saved` rebuilds the result.
_READERS = {
    "abc": "abc.result",
    "dprob": "dprob.comparison",
    "draws": "inference.results",
    "frugal": "frugal.fit",
    "gmc": "gmc.fit",
    "polls": "polls.result",
}


def load(path: PathLike) -> "Result | Ranking":
    """Return the fit that `fit.save(path)` wrote. Opening a file runs no code from it."""
    saved = read_fit(path)
    if (reader := _READERS.get(str(saved.method))) is None:
        raise GmcjaxError(f"{path} holds a fit of the method {saved.method!r}. Upgrade gmcjax.")
    try:
        return import_module(f"gmcjax.{reader}").from_saved(saved)
    except (KeyError, TypeError) as error:
        raise GmcjaxError(f"{path} is damaged: {error!r}. Save the fit again.") from error
