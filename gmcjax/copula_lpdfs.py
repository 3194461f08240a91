"""Log copula densities under frugalCopyla's names: `f(vars, rhos)` takes dicts, read in order."""

from collections.abc import Mapping, Sequence

import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.scipy.stats import multivariate_normal
from jax.typing import ArrayLike
from jaxtyping import Float

from gmcjax.distributions.copulas.base import Copula
from gmcjax.distributions.copulas.gaussian import Gaussian
from gmcjax.distributions.copulas.independence import Independence
from gmcjax.distributions.copulas.student_t import StudentT
from gmcjax.distributions.copulas.written import OWN_DENSITIES
from gmcjax.errors import GmcjaxError
from gmcjax.numerics.precision import in_float64
from gmcjax.numerics.scores import Rows

Named = Mapping[str, ArrayLike]


@in_float64
def _evaluate(family: type[Copula], vars: Named, rhos: Named, **shared: ArrayLike) -> Rows:
    u = jnp.stack(jnp.broadcast_arrays(*(jnp.asarray(x, float) for x in vars.values())), axis=-1)
    return family(len(vars)).log_density(u, rho=list(rhos.values()), **shared)


def multivar_gaussian_copula_lpdf(vars: Named, rhos: Named) -> Rows:
    """`vars` holds quantiles, and `rhos` the correlations (1, 2), (1, 3), ..., (2, 3), ...."""
    return _evaluate(Gaussian, vars, rhos)


def multivar_studentt_copula_lpdf(vars: Named, rhos: Named, df: ArrayLike) -> Rows:
    """As the Gaussian, with `df` degrees of freedom."""
    return _evaluate(StudentT, vars, rhos, df=df)


def bivariate_gaussian_copula_lpdf(vars: Named, rhos: Named) -> Rows:
    """The Gaussian copula of two quantiles."""
    return _evaluate(Gaussian, vars, rhos)


@in_float64
def independence_copula_lpdf(vars: Named, rhos: Named | None = None) -> Rows:
    """Zero, whatever the quantiles."""
    return jnp.zeros(np.broadcast_shapes(*map(jnp.shape, vars.values())))


OWN_DENSITIES |= {
    multivar_gaussian_copula_lpdf: Gaussian,
    bivariate_gaussian_copula_lpdf: Gaussian,
    multivar_studentt_copula_lpdf: StudentT,
    independence_copula_lpdf: Independence,
}


@in_float64
def corr_multivar_gaussian_copula_lpdf(
    rvs: Float[ArrayLike, "*row member"], corr: Float[ArrayLike, "member member"]
) -> Rows:
    """The log density of N(0, corr) at `rvs`. Despite its name, it is no copula's."""
    rvs, corr = jnp.asarray(rvs, float), jnp.asarray(corr, float)
    return jnp.asarray(multivariate_normal.logpdf(rvs, jnp.zeros(len(corr)), corr))


@in_float64
def _reshape_matrix(
    n_vars: int, rhos: Sequence[ArrayLike], is_cholesky: bool = False
) -> Float[Array, "var var"]:
    """Return the correlation matrix with `rhos` above its diagonal, row by row.

    With `is_cholesky`, they fill instead the columns of a lower factor whose rows have length 1.
    """
    if len(rhos) != (pairs := n_vars * (n_vars - 1) // 2):
        raise GmcjaxError(f"{n_vars} variables need {pairs} correlations, not {len(rhos)}.")
    upper = jnp.zeros((n_vars, n_vars)).at[np.triu_indices(n_vars, 1)].set(jnp.asarray(rhos, float))
    if is_cholesky:
        return upper.T + jnp.diag(jnp.sqrt(1 - (upper**2).sum(0)))
    return upper + upper.T + jnp.eye(n_vars)
