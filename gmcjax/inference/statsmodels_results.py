"""Estimates, covariance and complete-data degrees of freedom of a fitted model.

The result classes of statsmodels share attribute names but not their meaning, so each is listed
here only once checked. They are known by name, and statsmodels is never imported.
"""

from __future__ import annotations

import re
from collections.abc import Callable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from jaxtyping import Float
from numpy.typing import ArrayLike

from gmcjax.errors import GmcjaxError
from gmcjax.inference.satterthwaite import Group, satterthwaite

if TYPE_CHECKING:
    from statsmodels.base.model import Model, Results  # type: ignore[import-untyped]

REMEDY = "Give a pair (estimate, variance) instead, where variance = se ** 2."


class Estimates(NamedTuple):
    estimate: Any
    variance: Any  # For each term, or their covariance matrix.
    df: float | Float[np.ndarray, " term"] = np.inf


def read_fitted(where: str, result: object) -> Estimates:
    """Read a result of statsmodels, or a subclass or wrapper of one."""
    fit = _unwrapped(result)
    kinds = _statsmodels_classes(fit)
    refusal = f"{where} is a {type(fit).__name__}"
    if kinds and _is_penalised(fit, kinds):
        raise GmcjaxError(
            f"{refusal} from a penalised fit, whose standard errors ignore the shrinkage and the "
            f"selection of terms. Use fit(), not fit_regularized() or a penalty. {REMEDY}"
        )
    # A subclass within statsmodels may change what its parent's attributes mean.
    if kinds and kinds[0] in READERS:
        return READERS[kinds[0]](fit)
    raise GmcjaxError(f"{refusal}, which cannot be pooled. {REMEDY}")


def _unwrapped(result: object) -> Results:
    """Return the result inside a wrapper, unless the wrapper shows other numbers."""
    inner = getattr(result, "_results", result)
    unchanged = inner is result or all(
        np.array_equal(getattr(result, name, 0), getattr(inner, name, 0), equal_nan=True)
        for name in ("params", "bse")
    )
    return inner if unchanged else result


def _statsmodels_classes(value: object) -> list[str]:
    return [k.__name__ for k in type(value).__mro__ if k.__module__.startswith("statsmodels.")]


def _is_penalised(fit: Results, kinds: list[str]) -> bool:
    model = getattr(fit, "model", None)
    return (
        kinds[0].startswith(("L1", "Regularized"))
        or getattr(fit, "regularized", False)
        or getattr(model, "fe_pen", None) is not None
        # An additive model's covariance allows for its penalty.
        or ("PenalizedMixin" in _statsmodels_classes(model) and kinds[0] != "GLMGamResults")
        # These two return their usual class, less an attribute that fit() always sets.
        or (kinds[0] == "MixedLMResults" and not hasattr(fit, "reml"))
        or ("GEEResults" in kinds and not hasattr(fit, "cov_naive"))
    )


def _terms(fit: Results, values: ArrayLike) -> pd.Series:
    """Name the terms, which some classes do only in their summary. Plain arrays get positions."""
    data = fit.model.data
    named = "PandasData" in _statsmodels_classes(data)
    return pd.Series(np.asarray(values), index=data.param_names if named else None)


def _spread(fit: Results) -> np.ndarray:
    """Return the covariance, or the variances alone if a user's class has its own `bse`."""
    variance = np.ravel(pd.Series(fit.bse) if isinstance(fit.bse, dict) else fit.bse, "F") ** 2
    if not hasattr(fit, "cov_params") or np.isnan(variance).any():
        return variance
    covariance = np.asarray(fit.cov_params())
    square = covariance.shape == variance.shape * 2
    return covariance if square and np.allclose(np.diag(covariance), variance, atol=0) else variance


def _residual_df(fit: Results) -> float:
    """With clustered errors, the clusters and not the rows set the degrees of freedom."""
    if (df := getattr(fit, "df_resid_inference", None)) is not None:
        return df
    if (groups := getattr(fit, "cov_kwds", {}).get("groups")) is not None:
        return pd.DataFrame(groups).nunique().min() - 1
    return getattr(fit, "df_resid", np.inf)


def _regression(df: Callable[[Results], float]) -> Callable[[Results], Estimates]:
    return lambda fit: Estimates(_terms(fit, fit.params), _spread(fit), df(fit))


def _cox_df(fit: Results) -> float:
    events = sum(len(rows) for stratum in fit.model.surv.ufailt_ix for rows in stratum)
    groups = getattr(fit, "groups", fit.model.groups)
    clusters = np.inf if groups is None else len(pd.unique(groups))
    return min(events - len(fit.params), clusters - 1)


def _conditional_df(fit: Results) -> float:
    """Each group whose outcome varies spends a row on its own intercept."""
    return fit.model.nobs - fit.model._n_groups - np.size(fit.params)


def _equations(
    fit: Results, outcomes: Sequence, terms: Sequence, by_term: bool, df: float
) -> Estimates:
    """Read a column of coefficients for each outcome. The covariance may run `by_term` instead."""
    params = np.asarray(fit.params)
    at = np.arange(params.size).reshape(params.shape, order="C" if by_term else "F").ravel("F")
    if "PandasData" not in _statsmodels_classes(fit.model.data):
        terms = range(len(params))
    names = pd.MultiIndex.from_product([outcomes, terms])
    covariance = np.asarray(fit.cov_params())[np.ix_(at, at)]
    return Estimates(pd.Series(params.ravel("F"), names), covariance, df)


def _multinomial(fit: Results) -> Estimates:
    labels: list[Any] = [str(label) for label in fit.model._ynames_map.values()]
    # statsmodels has turned numbers into text.
    if all(re.fullmatch(r"-?(0|[1-9]\d*)(\.\d+)?", text) for text in labels):
        labels = list(pd.to_numeric(labels))
    conditional = "ConditionalMNLogit" in _statsmodels_classes(fit.model)
    df = _conditional_df(fit) if conditional else _residual_df(fit)
    return _equations(fit, labels[1:], fit.model.exog_names, conditional, df)


def _multivariate(fit: Results) -> Estimates:
    by_term = "VARResults" in _statsmodels_classes(fit)
    named = "PandasData" in _statsmodels_classes(fit.model.data)
    outcomes = fit.model.endog_names if named else range(np.shape(fit.params)[1])
    terms = fit.exog_names if by_term else fit.model.exog_names
    return _equations(fit, outcomes, terms, by_term, fit.df_resid)


def _mixed(fit: Results) -> Estimates:
    """`params` has the variance components as ratios to the residual variance.

    Nor will the summary's standard errors of them do: those are in the outcome's units, not their
    square, so they are too small or too large by about the residual standard deviation.
    """
    k, (row, column) = fit.k_fe, np.tril_indices(fit.k_re)
    components = np.append(np.asarray(fit.cov_re)[row, column], fit.vcomp)
    found = satterthwaite(_groups(fit.model), components, fit.scale, _free(fit))
    own = np.asarray(fit.cov_params())
    covariance = np.zeros_like(own)
    # Where a variance is estimated as zero, the model's Hessian need give no covariance at all.
    covariance[:k, :k] = own[:k, :k] if _is_covariance(own) else found.fixed_covariance
    covariance[k:, k:] = found.component_covariance
    effects, others = np.split(found.component_df, [len(row)])
    variances = effects[row == column]
    df = np.concatenate([found.fixed_df, np.minimum(variances[row], variances[column]), others])
    return Estimates(_terms(fit, np.append(fit.fe_params, components)), covariance, df)


def _is_covariance(matrix: np.ndarray) -> bool:
    varying = matrix.any(0)
    try:
        return bool(np.isfinite(np.linalg.cholesky(matrix[np.ix_(varying, varying)])).all())
    except np.linalg.LinAlgError:
        return False


def _free(fit: Results) -> np.ndarray:
    if fit.freepat is None:
        return np.ones(fit.k_re2 + fit.k_vc, bool)
    return fit.freepat.get_packed(use_sqrt=False) != 0


def _groups(model: Model) -> Iterator[Group]:
    row, column = np.tril_indices(model.k_re)
    for g, fixed in enumerate(model.exog_li):
        blocks = [model.exog_re_li[g] if model.k_re else fixed[:, :0]]
        blocks += [matrices[g] for matrices in model.exog_vc.mats]
        random = np.hstack([b.toarray() if hasattr(b, "toarray") else b for b in blocks])
        patterns = np.zeros((len(row) + model.k_vc, random.shape[1], random.shape[1]))
        patterns[range(len(row)), row, column] = patterns[range(len(row)), column, row] = 1
        owner = np.repeat(np.arange(model.k_vc), [b.shape[1] for b in blocks[1:]])
        effects = model.k_re + np.arange(len(owner))
        patterns[len(row) + owner, effects, effects] = 1
        yield Group(fixed, random, patterns)


# Their `params`, `cov_params()` and residual degrees of freedom mean what they say.
_PLAIN = """
    OLS Regression QuantReg RLM RecursiveLS GLM GLMGam Beta Ordered
    Binary Logit Probit Count Poisson NegativeBinomial NegativeBinomialP GeneralizedPoisson
    ZeroInflatedPoisson ZeroInflatedGeneralizedPoisson ZeroInflatedNegativeBinomial HurdleCount
    TruncatedLFGeneric TruncatedLFPoisson TruncatedNegativeBinomial
    LikelihoodModel GenericLikelihoodModel ProcessMLE IVRegression GMM IVGMM
    AutoReg ARDL UECM ARIMA SARIMAX VARMAX UnobservedComponents ExponentialSmoothing ETS MLE
"""
READERS: dict[str, Callable[[Results], Estimates]] = {
    f"{name}Results": reader
    for names, reader in [
        (_PLAIN, _regression(_residual_df)),
        ("GEE OrdinalGEE NominalGEE", _regression(lambda fit: fit.model.num_group - 1)),
        ("QIF", _regression(lambda fit: len(fit.model.groups_ix) - 1)),
        ("PHReg", _regression(_cox_df)),
        ("Conditional", _regression(_conditional_df)),
        ("Multinomial", _multinomial),
        ("MultivariateLS VAR", _multivariate),
        ("MixedLM", _mixed),
    ]
    for name in names.split()
}
