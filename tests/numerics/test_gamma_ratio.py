"""The gamma function's tails, against SciPy."""

import jax
import numpy as np
import pytest
from scipy import special

from gmcjax.numerics.incomplete import beta_tails, gamma_tails

SHAPES = np.geomspace(1e-5, 1e4, 28)
tails = jax.jit(gamma_tails)


@pytest.mark.parametrize("shared", [True, False])
def test_every_shape_has_both_tails(shared):
    a, steps = np.meshgrid(SHAPES, np.linspace(-30, 6, 145), indexing="ij")
    log_x = np.log(a + 1) + steps / np.sqrt(a + 1)  # One of them is where the polynomials meet.
    with jax.enable_x64(True):
        if shared:
            found = np.stack([tails(*row) for row in zip(log_x, SHAPES, strict=True)], 1)
        else:
            found = np.array(tails(log_x, a))
    exact = np.stack([f(a, np.exp(log_x)) for f in (special.gammainc, special.gammaincc)])
    # A small shape's upper tail is 1 less the lower, and a large one's density loses digits.
    error = np.abs(np.exp(found - np.log(exact)) - 1)
    assert (error < 1e-12 + 1e-14 * a + 3e-13 / a).all()


def test_a_shape_too_large_for_its_digits_gives_no_number():
    with jax.enable_x64(True):
        lower = np.asarray(tails(np.log([1e13, 3.0]), np.full(2, 1e13)).lower)
    assert np.isnan(lower[0])
    np.testing.assert_allclose(lower[1], 1e13 * np.log(3) - special.gammaln(1e13 + 1))


def test_float32_has_digits_for_fewer_shapes():
    a = np.float32([1e3, 1e8])
    lower = np.exp(tails(np.log(a), a).lower)
    np.testing.assert_allclose(lower, [special.gammainc(1e3, 1e3), np.nan], 0.01)


@pytest.mark.parametrize("x64", [False, True])
def test_the_beta_function_too_gives_a_right_number_or_none(x64):
    a, b = np.array([[1e3, 3, 3, 1e6], [1e3, 1e4, 1e7, 1e6]])
    with jax.enable_x64(x64):
        lower = np.exp(jax.jit(beta_tails)(np.log(a / b), a, b).lower)
    exact = special.betainc(a, b, a / (a + b))
    np.testing.assert_allclose(lower, np.where(x64 | (a + b < 4e4), exact, np.nan), 0.01)
