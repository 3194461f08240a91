"""The Gaussian mixture copula as a scikit-learn transformer. It needs `gmcjax[sklearn]`."""

from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

import gmcjax as gx
from gmcjax.arguments import whole_number
from gmcjax.rules.keeping import Rulebook
from gmcjax.tables.codec.schema import Schema

try:
    from sklearn.base import BaseEstimator, OneToOneFeatureMixin, TransformerMixin
    from sklearn.utils import Tags, check_random_state
    from sklearn.utils.validation import check_is_fitted, validate_data
except ModuleNotFoundError as error:
    error.add_note("GMCImputer needs scikit-learn: pip install 'gmcjax[sklearn]'")
    raise

Table: TypeAlias = pd.DataFrame | ArrayLike


class GMCImputer(OneToOneFeatureMixin, TransformerMixin, BaseEstimator):
    """Impute missing values from a Gaussian mixture copula. A DataFrame comes back as one.

    This suits prediction but understates the spread: `gx.impute` is the tool for inference. The
    fitted model is kept as `fit_`, without the training rows.

    Args:
        spec, chains, sweeps: As for `gx.fit_gmc`.
        draws: A cell gets the median of this many draws, or the commonest level if it is nominal.
        options: Other options of `gx.fit_gmc`, by name.
        random_state: The seed of the fit and of its imputations.
    """

    def __init__(
        self,
        spec: Mapping[Any, Any] | None = None,
        *,
        draws: int = 25,
        chains: int | None = None,
        sweeps: int | None = None,
        options: Mapping[str, Any] | None = None,
        random_state: int | np.random.RandomState | None = None,
    ) -> None:
        self.spec = spec
        self.draws = draws
        self.chains = chains
        self.sweeps = sweeps
        self.options = options
        self.random_state = random_state

    def fit(self, X: Table, y: object = None) -> Self:
        """Learn from `X` alone: a fill that knew `y` would leak it into the features."""
        whole_number("draws", self.draws)
        table = self._table(X, reset=True)
        seed = int(check_random_state(self.random_state).randint(2**31 - 1))
        options: dict[str, Any] = {"progress": False, "chains": self.chains, "sweeps": self.sweeps}
        fit = gx.fit_gmc(table, self.spec, seed=seed, **options | dict(self.options or {}))
        self.fit_ = fit.shareable()  # Pipelines are stored and passed around.
        return self

    def transform(self, X: Table) -> pd.DataFrame | np.ndarray:
        """Fill the gaps of `X`. A level that was not in the fit is kept, and predicts nothing."""
        check_is_fitted(self)
        table, schema = self._table(X, reset=False), self.fit_.schema
        encoded = schema.encode(table, unseen="gap")
        numbers = np.zeros_like(encoded.low)
        if (rows := (encoded.low < encoded.high).any(1)).any():
            rows |= bool(self.fit_.entities)  # An entity's complete rows tell its fixed values.
            tables = self.fit_.impute(table[rows], m=self.draws, unseen="gap").stream()
            numbers[rows] = _typical(schema, tables)
        Rulebook(schema).keep(encoded.low, encoded.high, numbers, [self.fit_.seed], None)
        filled = schema.complete(table, numbers)
        if isinstance(X, pd.DataFrame):
            return filled
        return filled.to_numpy(np.result_type(*table.dtypes))

    def _table(self, X: Table, reset: bool) -> pd.DataFrame:
        if isinstance(X, pd.DataFrame):
            return validate_data(self, X, reset=reset, skip_check_array=True)
        array = validate_data(
            self,
            X,
            reset=reset,
            dtype=[np.float64, np.float32],
            ensure_all_finite="allow-nan",
            ensure_min_samples=2 if reset else 1,
        )
        names = None if reset else [column.name for column in self.fit_.schema.shown]
        return pd.DataFrame(array, columns=names)

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        tags.transformer_tags.preserves_dtype = ["float64", "float32"]
        return tags


def _typical(schema: Schema, tables: Iterable[pd.DataFrame]) -> Float[np.ndarray, "row column"]:
    """Return each cell's lower median or mode, over the tables in which it applies."""
    draws = np.sort([schema.numbers(table) for table in tables], axis=0)  # NaN sorts last.
    place = np.maximum(np.isfinite(draws).sum(0) - 1, 0) // 2
    for k, column in enumerate(schema.modelled):
        if column.kind == "nominal":
            votes = [(draws[..., k] == draw).sum(0) for draw in draws[..., k]]
            place[:, k] = np.argmax(votes, axis=0)
    return np.nan_to_num(np.take_along_axis(draws, place[None], axis=0)[0])
