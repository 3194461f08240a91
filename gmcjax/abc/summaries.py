"""Summaries of data sets, and observed data in the form that a simulator gives them."""

import warnings
from collections.abc import Mapping

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jax import Array
from jax.scipy.stats import rankdata
from jaxtyping import Float, PyTree
from numpy.typing import ArrayLike

from gmcjax.arguments import suggest
from gmcjax.errors import GmcjaxError, GmcjaxWarning, TableError
from gmcjax.numerics.precision import full_precision


def rank_correlations(
    data: Mapping[str, ArrayLike] | pd.DataFrame | ArrayLike,
) -> Float[Array, " pair"]:
    """Return Spearman's correlation for each pair of columns: (0, 1), (0, 2), ..., (1, 2), ....

    `data` is a (row, column) array, or a table, whose columns count in the order of their sorted
    names. Ties share their mean rank, and a column with a NaN gives NaN.
    """
    if isinstance(data, Mapping | pd.DataFrame):
        columns = jnp.stack([jnp.asarray(data[name], float) for name in sorted(data)])
    else:
        columns = jnp.asarray(data, float).T
    if columns.ndim != 2 or len(columns) < 2:
        raise GmcjaxError("rank_correlations needs two or more columns. Pass a table of them.")
    return _spearman(columns)


@jax.jit
@full_precision
def _spearman(columns: Float[Array, "column row"]) -> Float[Array, " pair"]:
    ranks = rankdata(columns, axis=1) - (columns.shape[1] + 1) / 2
    ranks = jnp.where(jnp.isnan(columns), jnp.nan, ranks)
    unit = ranks / jnp.linalg.norm(ranks, axis=1, keepdims=True)
    return (unit @ unit.T)[np.triu_indices(len(columns), 1)]


def leaves(tree: PyTree) -> list[np.ndarray]:
    """Return the arrays in an array, or in a tuple, list or dict of them."""
    return [np.asarray(leaf) for leaf in jax.tree.leaves(tree)]


def flatten(tree: PyTree) -> Float[np.ndarray, " summary"]:
    return np.concatenate([np.ravel(leaf) for leaf in leaves(tree)], dtype=float)


def conform(observed: PyTree, example: PyTree) -> PyTree:
    """Put observed data in the container of a simulated `example`, so one summary reads both."""
    if isinstance(example, Mapping | pd.DataFrame) and isinstance(observed, Mapping | pd.DataFrame):
        for name in example:
            if name not in observed:
                raise TableError(
                    f"observed lacks {name!r}, which is simulated. {suggest(name, observed)}"
                )
        parts = {name: conform(observed[name], example[name]) for name in example}
        return pd.DataFrame(parts) if isinstance(example, pd.DataFrame) else parts
    if isinstance(example, np.ndarray | np.generic) and not isinstance(observed, Mapping):
        return np.asarray(observed)
    return observed


def compare_sizes(observed: PyTree, example: PyTree) -> None:
    """Warn of simulated data of another size. A lone observed number may be a summary already."""
    real, simulated = ([leaf.shape for leaf in leaves(data)] for data in (observed, example))
    if real != simulated and sum(leaf.size for leaf in leaves(observed)) > 1:
        warnings.warn(
            f"observed has the shape {real} and the simulated data {simulated}. The posterior's "
            "width follows the simulated size: simulate as many values as were observed.",
            GmcjaxWarning,
            stacklevel=7,
        )
