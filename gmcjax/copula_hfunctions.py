"""P(U <= u | V = v) under frugalCopyla's names, for `vars` = {any name: u, any name: v}."""

from jax.typing import ArrayLike

from gmcjax.copula_lpdfs import Named
from gmcjax.distributions.copulas.gaussian import Gaussian
from gmcjax.distributions.copulas.independence import Independence
from gmcjax.distributions.copulas.student_t import StudentT
from gmcjax.errors import GmcjaxError
from gmcjax.numerics.scores import Rows


def bivariate_gaussian_copula_hfunction(vars: Named, rho: ArrayLike) -> Rows:
    return Gaussian().h(*_pair(vars), rho=rho)


def bivariate_student_copula_hfunction(vars: Named, rho: ArrayLike, df: ArrayLike) -> Rows:
    return StudentT().h(*_pair(vars), rho=rho, df=df)


def independence_copula_hfunction(vars: Named, rho: ArrayLike | None = None) -> Rows:
    return Independence().h(*_pair(vars))


def _pair(vars: Named) -> list[ArrayLike]:
    if len(vars) != 2:
        raise GmcjaxError(f"vars must hold two quantiles, u and then v, not {len(vars)}.")
    return list(vars.values())
