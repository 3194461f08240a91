"""frugalCopyla's `copula_lpdfs` and `copula_hfunctions`."""

import jax
import numpy as np
import pytest
from scipy import stats

import gmcjax as gx
from gmcjax import copula_hfunctions as h
from gmcjax import copula_lpdfs as lpdfs

U = {"Z1": 0.2, "Z2": 0.7, "Y": 0.9}
RHOS = {"c": 0.0, "b": 0.5, "a": 0.2}


def test_known_densities_in_float64():
    assert lpdfs.multivar_gaussian_copula_lpdf(U, RHOS) == pytest.approx(-0.8047148177041183, 1e-12)
    found = lpdfs.multivar_studentt_copula_lpdf(U, RHOS, df=2.0)
    assert found == pytest.approx(-0.9592020590431956, 1e-12)
    assert lpdfs.independence_copula_lpdf(U, RHOS) == 0


def test_the_far_corner_does_not_underflow():
    found = lpdfs.bivariate_gaussian_copula_lpdf({"u": 0.001, "v": 0.999}, {"rho": 0.95})
    assert found == pytest.approx(-180.28, abs=0.005)


def test_a_density_works_under_the_callers_jit_and_grad():
    slope = jax.jit(
        jax.grad(lambda rho: lpdfs.bivariate_gaussian_copula_lpdf({"u": 0.2, "v": 0.7}, {"r": rho}))
    )
    assert slope(0.0) == pytest.approx(stats.norm.ppf(0.2) * stats.norm.ppf(0.7), rel=1e-5)


@pytest.mark.parametrize("rhos", [[0.9, 0.9, -0.9], [1.5, 1.5, 1.5], [0.1]])
def test_impossible_correlations_are_refused(rhos):
    with pytest.raises(gx.GmcjaxError):
        lpdfs.multivar_gaussian_copula_lpdf(U, dict(enumerate(rhos)))


def test_matrices():
    rhos = [0.0, 0.5, 0.2]
    matrix = lpdfs._reshape_matrix(3, rhos)
    np.testing.assert_array_equal(matrix, [[1, 0, 0.5], [0, 1, 0.2], [0.5, 0.2, 1]])
    assert rhos == [0.0, 0.5, 0.2]
    factor = lpdfs._reshape_matrix(3, rhos, is_cholesky=True)
    np.testing.assert_allclose(factor, [[1, 0, 0], [0, 1, 0], [0.5, 0.2, 0.71**0.5]])
    exact = stats.multivariate_normal(cov=matrix).logpdf([1, 0, 2])
    assert lpdfs.corr_multivar_gaussian_copula_lpdf([1, 0, 2], matrix) == pytest.approx(exact)


def test_h_functions():
    pair, rho, df = {"z": 0.2, "a": 0.7}, 0.6, 3.0
    a, b = stats.norm.ppf([0.2, 0.7])
    exact = stats.norm.cdf((a - rho * b) / np.sqrt(1 - rho**2))
    assert h.bivariate_gaussian_copula_hfunction(pair, rho) == pytest.approx(exact, 1e-12)
    a, b = stats.t.ppf([0.2, 0.7], df)
    exact = stats.t.cdf((a - rho * b) / np.sqrt((df + b * b) * (1 - rho**2) / (df + 1)), df + 1)
    assert h.bivariate_student_copula_hfunction(pair, rho, df) == pytest.approx(exact, 1e-10)
    assert h.independence_copula_hfunction(pair, rho) == pytest.approx(0.2, 1e-12)
