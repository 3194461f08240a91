"""Gelman and Rubin's potential scale reduction factor, as R's `coda::gelman.diag` defines it."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np
import pandas as pd
from jaxtyping import Float, PyTree
from numpy.typing import ArrayLike
from scipy.special import chdtri, fdtri, logit

from gmcjax.arguments import real_number
from gmcjax.errors import GmcjaxError
from gmcjax.inference.results import Draws, Result, Trace

Chains = Float[np.ndarray, "variable chain draw"]
Factors = Float[np.ndarray, " variable"]
Sample: TypeAlias = "Result | Trace | Mapping[str, ArrayLike] | ArrayLike"
CHI_SQUARE_FROM = 4e5  # Beyond these degrees of freedom, R takes the F quantile at its limit.


@dataclass(frozen=True, repr=False, eq=False)
class GelmanRubin:
    """`table` has `point` and `upper` by variable. `multivariate` is None for one variable."""

    table: pd.DataFrame
    multivariate: float | None

    def __repr__(self) -> str:
        lines = ["Potential scale reduction factors:", repr(self.table)]
        if self.multivariate is not None:
            lines.append(f"Multivariate: {self.multivariate:.6f}")
        if not np.isfinite(self.table.to_numpy()).all():
            lines.append("NaN or inf marks chains that are stuck, identical or not finite.")
        return "\n".join(lines)


def gelman_rubin(
    draws: Sample,
    confidence: float = 0.95,
    transform: bool = False,
    autoburnin: bool = True,
    multivariate: bool = True,
    *,
    brooks_gelman: bool = False,
) -> GelmanRubin:
    """Compare the variance between chains with that within them.

    Args:
        draws: A result, a trace, a (chain, draw, ...) array, or a dict of such arrays.
        confidence: The level of the upper limit.
        transform: Take logits of variables within (0, 1), and logs of other positive ones.
        autoburnin: Keep only the second half of each chain.
        multivariate: Compute the joint factor, which is NaN if the variables are collinear.
        brooks_gelman: In it, use their paper's 1 + 1/chains where coda has 1 + 1/variables.
    """
    confidence = real_number("confidence", confidence, high=1)
    named = _scalars(draws)
    chains = np.stack(list(named.values()))
    count, length = chains.shape[1:]
    if autoburnin and length > 2:
        chains = chains[..., -(length // 2) :]
    if min(chains.shape[1:]) < 2:
        raise GmcjaxError(
            f"draws has {count} chain(s) of {length} draw(s), and the diagnostic needs 2 chains "
            "of 2 draws after any burn-in. Run more, and put the axes in the order (chain, draw)."
        )
    with np.errstate(all="ignore"):
        if transform:
            chains = np.stack([_unbounded(variable) for variable in chains])
        point, upper = _factors(chains, confidence)
        joint = _joint_factor(chains, brooks_gelman) if multivariate and len(named) > 1 else None
    return GelmanRubin(pd.DataFrame({"point": point, "upper": upper}, index=list(named)), joint)


def _scalars(draws: Sample) -> dict[str, Float[np.ndarray, "chain draw"]]:
    group = _posterior(draws)
    arrays = {name: _numbers(name, array) for name, array in group.values.items()}
    if len(shapes := {array.shape[:2] for array in arrays.values()}) != 1:
        raise GmcjaxError(
            "draws must hold variables with one and the same (chain, draw) shape, but has "
            f"{sorted(shapes) or 'none'}. Pass a trace with a posterior, or cut them to one length."
        )
    dims = {name: [f"{name} {k}" for k in range(2, a.ndim)] for name, a in arrays.items()}
    return Draws(arrays, {**dims, **group.dims}, group.coords).scalars()


def _posterior(draws: PyTree) -> Draws:
    if isinstance(draws, Result):
        return draws.groups["posterior"]
    if isinstance(draws, Mapping) and hasattr(draws.get("posterior"), "data_vars"):
        draws = draws["posterior"]
    elif hasattr(draws, "dims") and not isinstance(draws, Mapping):
        draws = draws.to_dataset(name=draws.name or "x")
    if not hasattr(draws, "data_vars"):
        return Draws(draws if isinstance(draws, Mapping) else {"x": draws})
    if not all({"chain", "draw"} <= set(a.dims) for a in draws.data_vars.values()):
        raise GmcjaxError("draws needs the dimensions 'chain' and 'draw'. Pass a trace.")
    data = draws.to_dataset() if hasattr(draws, "children") else draws
    return Draws.from_dataset(data.transpose("chain", "draw", ...))


def _numbers(name: str, given: object) -> Float[np.ndarray, "chain draw *shape"]:
    remedy = "Pass a trace, or a dict of (chain, draw) arrays with chains of equal length."
    if isinstance(given, pd.DataFrame):
        raise GmcjaxError(f"draws: a DataFrame does not say which draws form a chain. {remedy}")
    try:
        array = np.asarray(given, float)
    except (TypeError, ValueError) as error:
        raise GmcjaxError(f"draws, {name!r} is no array of numbers ({error}). {remedy}") from error
    if array.ndim < 2 or not array.size:
        raise GmcjaxError(f"draws, {name!r} has the shape {array.shape}. {remedy}")
    return array


def _unbounded(x: Float[np.ndarray, "chain draw"]) -> Float[np.ndarray, "chain draw"]:
    if not x.min() > 0:
        return x
    return logit(x) if x.max() < 1 else np.log(x)


def _centred(chains: Chains) -> Chains:
    moved = chains - chains[..., :1]  # So that a stuck chain has a variance of exactly 0.
    return moved - moved.mean(2, keepdims=True)


def _factors(chains: Chains, confidence: float) -> tuple[Factors, Factors]:
    m, n = chains.shape[1:]
    means, variances = chains.mean(2), _centred(chains).var(2, ddof=1)
    means -= means[:, :1].copy()  # So that identical chains differ by exactly 0.
    offsets = (means - means.mean(1, keepdims=True)) ** 2
    within, between, c = variances.mean(1), n * offsets.sum(1) / (m - 1), 1 + 1 / m
    pooled = ((n - 1) * within + c * between) / n

    var_within = (variances - variances[:, :1]).var(1, ddof=1) / m
    var_between = 2 * between**2 / (m - 1)
    covariance = n / m * ((variances - within[:, None]) * offsets).sum(1) / (m - 1)
    var_pooled = (n - 1) ** 2 * var_within + c**2 * var_between + 2 * (n - 1) * c * covariance
    df = 2 * (n * pooled) ** 2 / var_pooled
    adjustment = (df + 3) / (df + 1)

    level, df_within = (1 + confidence) / 2, 2 * within**2 / var_within
    limit = chdtri(m - 1, 1 - level) / (m - 1)
    quantile = np.where(df_within > CHI_SQUARE_FROM, limit, fdtri(m - 1, df_within, level))
    upper = adjustment * (n - 1 + quantile * c * between / within) / n
    return np.sqrt(adjustment * pooled / within), np.sqrt(upper)


def _joint_factor(chains: Chains, brooks_gelman: bool) -> float:
    p, m, n = chains.shape
    centred = _centred(chains).reshape(p, -1)
    size = np.linalg.norm(centred, axis=1, keepdims=True)
    if p > m * (n - 1) or not (np.isfinite(size) & (size > 0)).all():
        return np.nan
    values, vectors = np.linalg.eigh((centred / size) @ (centred / size).T)
    if values[0] < 1e-12:
        return np.nan
    means = chains.mean(2)
    white = (vectors / np.sqrt(values)).T @ ((means - means.mean(1, keepdims=True)) / size)
    largest = np.linalg.norm(white, 2) ** 2 * m * (n - 1) / (m - 1)  # Of W^-1 B / n.
    return float(np.sqrt((n - 1) / n + (1 + 1 / (m if brooks_gelman else p)) * largest))
