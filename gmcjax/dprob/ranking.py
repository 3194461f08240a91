"""The part of a comparison that needs none of the table's rows."""

from collections.abc import Hashable, Sequence
from dataclasses import asdict, dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Float
from scipy.special import softmax

from gmcjax.arguments import whole_number
from gmcjax.atomic import PathLike
from gmcjax.dprob.candidates import Candidates, Choice, Formulas, Numbers
from gmcjax.dprob.frames import Training
from gmcjax.dprob.verdict import Verdict
from gmcjax.errors import GmcjaxError
from gmcjax.inference.storage import Saved, as_dataset, write_fit
from gmcjax.memory import check_memory
from gmcjax.tables.codec.serial import to_plain


@dataclass(repr=False, eq=False)
class Ranking:
    """Linear models by their divergences. `kind` is the type of divergence, 1 or 2."""

    response: Hashable
    predictors: Sequence[Hashable]
    g: float | None
    notes: tuple[str, ...]
    _candidates: Candidates
    _kl: Float[np.ndarray, "2 model"]
    _length: int
    _verdict: Verdict | None = None

    def __len__(self) -> int:
        return self._candidates.count

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model, best first by type 1, with the model's number as its label."""
        check_memory(300 * len(self), f"A table of {len(self):,} models", "Use .best(n).")
        return self.best(len(self))

    def best(self, n: int = 5, kind: int = 1) -> pd.DataFrame:
        """Return the rows of the `n` best models, without building the whole table."""
        n = whole_number("n", n)
        return self._describe(np.argsort(self._kl[place_of(kind)], kind="stable")[:n])

    def inclusion(self) -> pd.DataFrame:
        """Return, for each predictor, the summed weight of the models that use it."""
        sums = {
            f"inclusion{kind}": np.minimum(self._candidates.inclusion(weights), 1)
            for kind, weights in enumerate(self._weights, 1)
        }
        names = pd.Index(self._candidates.columns, name="predictor", tupleize_cols=False)
        return pd.DataFrame(sums, names).reindex(self.predictors, fill_value=0.0)

    def verdict(self) -> Verdict:
        """Say whether any model fits. The answer has `.ok` and `.grade`, and prints as text."""
        assert self._verdict is not None
        return self._verdict

    def save(self, path: PathLike, rows: bool = False) -> None:
        """Write a netCDF file for `gmcjax.load`. To predict it needs the table: `rows=True`."""
        models = self._candidates
        settings = {
            "names": to_plain((self.response, *self.predictors)),
            "formulas": models.texts if isinstance(models, Formulas) else None,
            "g": self.g,
            "notes": self.notes,
            "length": self._length,
            "verdict": asdict(self.verdict()),
        }
        groups = {"divergences": as_dataset({"kl": self._kl})}
        if rows:
            settings["reference"], arrays = self._reference_parts()
            groups["table"] = as_dataset(arrays)
        write_fit(path, Saved("dprob", settings, groups))

    def predict(self, new: pd.DataFrame, model: Choice = "average", kind: int = 1) -> pd.Series:
        raise _no_rows("predict")

    def holdout(
        self, train: Training = 0.5, *, seed: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        raise _no_rows("refit")

    def _reference_parts(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        raise _no_rows("save them")

    @cached_property
    def _weights(self) -> Float[np.ndarray, "2 model"]:
        return softmax(-self._length * self._kl, axis=1)

    def __repr__(self) -> str:
        head = f"{len(self):,} linear models of {self.response!r} on {self._length:,} rows"
        shown = ["predictors", "log_absolute1", "log_absolute2", "conditional1", "conditional2"]
        best = self.best()[shown].to_string(float_format="{:.4g}".format)
        return f"{head}\n{best}\n{self.verdict()}"

    def _describe(self, models: Numbers) -> pd.DataFrame:
        columns, kl = self._candidates.describe(models), self._kl[:, models]
        scores = {
            "kl": kl,
            "log_absolute": -self._length * kl,
            "conditional": self._weights[:, models],
        }
        for name, (first, second) in scores.items():
            columns |= {f"{name}1": first, f"{name}2": second}
        return pd.DataFrame(columns, pd.Index(models, name="model"), copy=False)


def place_of(kind: int) -> int:
    return whole_number("kind", kind, most=2) - 1


def _no_rows(task: str) -> GmcjaxError:
    return GmcjaxError(
        f"This comparison was saved without its rows, so it cannot {task}. Save it with rows=True."
    )
