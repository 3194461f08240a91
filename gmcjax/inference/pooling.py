"""Combine analyses of several completed or synthetic tables into one result.

An analysis is a fitted statsmodels model, or a pair (estimate, variance) of numbers, arrays, dicts
or Series. A variance may be a covariance matrix.
"""

from collections.abc import Hashable, Iterable, Sequence
from typing import NamedTuple, TypeVar

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike
from scipy import special

from gmcjax.arguments import check_prob, listing, suggest
from gmcjax.errors import GmcjaxError
from gmcjax.inference.statsmodels_results import Estimates, read_fitted

Terms = Float[np.ndarray, " term"]
Degrees = TypeVar("Degrees", float, Terms)


class JointTest(NamedTuple):
    """An F statistic with its degrees of freedom, and the relative increase in variance."""

    statistic: float
    df1: int
    df2: float
    p: float
    riv: float


class _Analysis(NamedTuple):
    estimate: pd.Series
    variance: Terms
    covariance: Float[np.ndarray, "term term"] | None
    df: Terms


def pool(
    results: Iterable[object],
    variances: Iterable[object] | None = None,
    *,
    synthetic: bool = False,
    df_complete: float | None = None,
    prob: float = 0.95,
) -> pd.DataFrame:
    """Pool by Rubin's rules.

    Args:
        results: An analysis of each table, or only its estimates if `variances` are given.
        variances: The estimates' variances, for each table.
        synthetic: Use the rules for synthetic tables, whose `fmi` is undefined.
        df_complete: The degrees of freedom with no missing values, for Barnard and Rubin's (1999)
            correction. By default each term's in its model, and infinite for pairs.
        prob: The interval's probability.

    Returns:
        A row for each term, with estimate, se, df, low, high, p and fmi.
    """
    check_prob(prob)
    analyses = _analyses(results, variances)
    m, complete = len(analyses), _df_complete(analyses, df_complete)
    estimates = np.stack([analysis.estimate for analysis in analyses])
    estimate, between = estimates.mean(0), estimates.var(0, ddof=1)
    within = np.mean([analysis.variance for analysis in analyses], axis=0)

    with np.errstate(divide="ignore", invalid="ignore"):
        if synthetic:
            total, df = _synthetic_rule(within, between, m)
            df, fmi = np.minimum(df, complete), np.full_like(total, np.nan)
        else:
            total = within + (1 + 1 / m) * between
            share = np.where(total > 0, (1 + 1 / m) * between / total, 0)
            observed = np.where(np.isinf(complete), np.inf, _shrunk(complete) * (1 - share))
            df = 1 / (share**2 / (m - 1) + 1 / observed)
            fmi = share + (1 - share) * 2 / (df + 3)
        se = np.sqrt(total)
        reach = special.stdtrit(df, (1 + prob) / 2) * se
        p = 2 * special.stdtr(df, -np.abs(estimate / se))
    columns = {"estimate": estimate, "se": se, "df": df, "low": estimate - reach}
    columns |= {"high": estimate + reach, "p": p, "fmi": fmi}
    return pd.DataFrame(columns, index=analyses[0].estimate.index)


def _synthetic_rule(within: Terms, between: Terms, m: int) -> tuple[Terms, Terms]:
    """Return the larger of two published variances, with its degrees of freedom.

    Reiter's (2003), within + between / m, is too small if the real table had gaps or fewer rows.
    That of Raghunathan, Reiter and Rubin (2003) allows for both, but is noisy and can be negative.
    """
    partial, full = within + between / m, (1 + 1 / m) * between - within
    df = (m - 1) * (1 + m * within / between) ** 2
    return np.maximum(partial, full), np.where(full > partial, m - 1, df)


def d1(
    results: Iterable[object], terms: Sequence[Hashable], *, df_complete: float | None = None
) -> JointTest:
    """Test that all of `terms` are zero: the D1 of Li, Raghunathan and Rubin (1991).

    Args:
        results: An analysis of each table, with its covariance matrix.
        terms: Names. With several outcomes, (outcome, name), or a name alone for all of them.
        df_complete: As for `pool`. If it is finite, the degrees of freedom are Reiter's (2007).
    """
    analyses = _analyses(results, None)
    names = analyses[0].estimate.index
    at = _positions(terms, names)
    m, k = len(analyses), len(at)
    covariances = [analysis.covariance for analysis in analyses if analysis.covariance is not None]
    if len(covariances) < m:
        raise GmcjaxError("A joint test needs covariance matrices, not variances alone.")
    estimates = np.stack([analysis.estimate for analysis in analyses])[:, at]
    within = np.mean(covariances, axis=0)[np.ix_(at, at)]
    scale = np.sqrt(np.diag(within))
    if not scale.all() or np.linalg.eigvalsh(within / np.outer(scale, scale))[0] < 1e-12:
        raise GmcjaxError(f"The terms {listing(names[at])} are collinear. Test fewer of them.")

    estimate, between = estimates.mean(0), np.cov(estimates.T).reshape(k, k)
    riv = (1 + 1 / m) * np.linalg.solve(within, between).diagonal().mean()
    statistic = estimate @ np.linalg.solve(within, estimate) / (k * (1 + riv))
    df = _joint_df(riv, k, m, _df_complete(analyses, df_complete)[at].min())
    p = special.fdtrc(k, df, statistic) if np.isfinite(df) else special.chdtrc(k, k * statistic)
    return JointTest(float(statistic), k, float(df), float(p), float(riv))


def _positions(terms: Sequence[Hashable], names: pd.Index) -> list[int]:
    labels = list(names)
    alone = isinstance(terms, str) or (isinstance(terms, tuple) and terms in labels)
    bare = list(names.get_level_values(-1))
    at = []
    for term in [terms] if alone else terms:
        found = [i for i, both in enumerate(zip(labels, bare, strict=True)) if term in set(both)]
        if not found:
            known = labels if isinstance(term, tuple) else dict.fromkeys(bare)
            raise GmcjaxError(f"There is no term {term!r}. {suggest(term, known)}")
        at += found
    if not at:
        raise GmcjaxError(f"Name at least one term to test, from: {listing(names)}.")
    return list(dict.fromkeys(at))


def _joint_df(riv: float, k: int, m: int, df_complete: float) -> float:
    t = k * (m - 1)
    with np.errstate(divide="ignore"):
        if t > 4:
            large = 4 + (t - 4) * (1 + (1 - 2 / t) / riv) ** 2
        else:
            large = t * (1 + 1 / k) * (1 + 1 / riv) ** 2 / 2
    if np.isinf(df_complete):
        return large
    a = riv * t / max(t - 2, 1)
    c1, c2 = (_shrunk(df_complete) - times * (1 + a) for times in (2, 4))
    if t <= 4 or c2 <= 0:
        # Reiter's expansion does not hold here, so combine as Barnard and Rubin do.
        return 1 / (1 / large + (1 + riv) / _shrunk(df_complete))
    series = c1 / ((1 + a) ** 2 * c2) + 8 * c1 / ((1 + a) * c2**2) + 4 / ((1 + a) * c2)
    series += 4 / (c1 * c2) + 16 * c1 / c2**3 + 8 / c2**2
    return 4 + 1 / (1 / c2 + a**2 * series / (t - 4))


def _shrunk(df: Degrees) -> Degrees:
    return df * (df + 1) / (df + 3)


def _df_complete(analyses: list[_Analysis], stated: float | None) -> Terms:
    df = np.min([analysis.df for analysis in analyses], axis=0)
    df = df if stated is None else np.full_like(df, stated)
    if not (df > 0).all():
        raise GmcjaxError(
            f"The analysis has {df.min():g} degrees of freedom. Fit fewer terms, or give "
            "df_complete."
        )
    return df


def _analyses(results: Iterable[object], variances: Iterable[object] | None) -> list[_Analysis]:
    """Read the results, with their terms checked and put in one order."""
    results = _rows(results)
    if variances is not None:
        if len(variances := _rows(variances)) != len(results):
            raise GmcjaxError(
                f"There are {len(results)} estimates but {len(variances)} variances. "
                "Give one of each for every table."
            )
        results = list(zip(results, variances, strict=True))
    if len(results) < 2:
        raise GmcjaxError(f"Pooling needs the results of 2 or more tables, not {len(results)}.")
    analyses = [_read(f"Result {i}", result) for i, result in enumerate(results, 1)]
    names = analyses[0].estimate.index
    for i, (estimate, variance, covariance, df) in enumerate(analyses):
        if len(odd := names.symmetric_difference(estimate.index, sort=False)):
            raise GmcjaxError(
                f"Results 1 and {i + 1} differ in their terms: {listing(odd)}. Fit the same "
                "model to every table, merging levels that some tables lack."
            )
        at = estimate.index.get_indexer(names)
        covariance = None if covariance is None else covariance[np.ix_(at, at)]
        analyses[i] = _Analysis(estimate.iloc[at], variance[at], covariance, df[at])
    return analyses


def _rows(items: Iterable[object]) -> list[object]:
    return [row for _, row in items.iterrows()] if isinstance(items, pd.DataFrame) else list(items)


def _read(where: str, result: object) -> _Analysis:
    # A test's (statistic, pvalue) and a record of (params, bse) only look like pairs.
    is_record = hasattr(result, "pvalue") or hasattr(result, "bse")
    if isinstance(result, tuple | list) and len(result) == 2 and not is_record:
        values, spread, df = Estimates(*result)
    else:
        values, spread, df = read_fitted(where, result)

    estimate = _flat(values)
    names = estimate.index
    if isinstance(spread, pd.DataFrame):
        spread = spread.reindex(index=names, columns=names)
    elif isinstance(spread, dict | pd.Series):
        spread = pd.Series(spread).reindex(names)
    spread = np.atleast_1d(np.asarray(spread, dtype=float))
    if spread.shape not in [(len(names),), (len(names),) * 2] or not names.is_unique:
        raise GmcjaxError(
            f"{where} has {len(names)} estimates and variances of shape {spread.shape}. "
            "Give each term a name of its own, and one variance or a row of covariances."
        )
    variance = np.diag(spread) if spread.ndim == 2 else spread
    if (bad := ~(np.isfinite(estimate.to_numpy()) & np.isfinite(variance) & (variance >= 0))).any():
        raise GmcjaxError(
            f"{where} has no finite estimate and variance for {listing(names[bad])}. "
            "Check that the model can be fitted to each table."
        )
    square = spread.ndim == 2 or len(names) == 1
    covariance = np.atleast_2d(spread) if square else None
    return _Analysis(estimate, variance, covariance, np.full(len(names), df, float))


def _flat(values: ArrayLike) -> pd.Series:
    if isinstance(values, dict | pd.Series):
        return pd.Series(values, dtype=float)
    if np.ndim(values) == 2:
        return pd.DataFrame(values).unstack().astype(float)
    return pd.Series(np.atleast_1d(values), dtype=float)
