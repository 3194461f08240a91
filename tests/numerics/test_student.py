"""The Student-t polynomials, against SciPy and closed forms."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from gmcjax.numerics.student import score_from_t, t_from_score, t_log_density

DFS = np.geomspace(1e-4, 1e7, 45)
SIZES = np.geomspace(1e-3, 1e100, 400)


def score(t, df):
    """SciPy's, through the mass within t where the tail would round its digits away."""
    within = special.betaincc(df / 2, 0.5, df / (df + t * t))
    within = np.where(t * t < df, special.betainc(0.5, df / 2, t * t / (df + t * t)), within)
    outer = -special.ndtri(stats.t.sf(np.abs(t), df))
    return np.sign(t) * np.where(within < 0.5, 2**0.5 * special.erfinv(within), outer)


@jax.jit
def all_three(t, z, df):
    return score_from_t(t, df), t_from_score(z, df), t_log_density(t, df)


@pytest.mark.parametrize("shared", [True, False])
def test_every_df_agrees_with_scipy(shared):
    df, t = np.meshgrid(DFS, SIZES * (-1) ** np.arange(len(SIZES)), indexing="ij")
    t = np.where(np.abs(score(t, df)) < 37, t, 1.0)
    z = score(t, df)
    with jax.enable_x64(True):
        if shared:
            found = np.stack([all_three(*row) for row in zip(t, z, DFS, strict=True)], 1)
        else:
            found = np.array(all_three(t, z, df))
    np.testing.assert_allclose(found[0], z, rtol=1e-11)
    # A heavy tail multiplies the score's relative error by log t.
    assert (np.abs(found[1] / t - 1) < 1e-11 * (2 + np.abs(np.log(t * t / df)))).all()
    np.testing.assert_allclose(found[2], stats.t.logpdf(t, df), rtol=2e-11)


def test_tails_past_scipys_reach_and_the_centre():
    t = np.resize([0, 1e-200, 1e-9, 1e100, -1e200, 1e307], len(SIZES))
    outer = -special.ndtri_exp(-np.log(2) - 2 * np.log(np.maximum(np.abs(t), 1)))
    z = np.where(np.abs(t) < 1, t * np.pi**0.5 / 2, np.sign(t) * outer)  # At df = 2.
    with jax.enable_x64(True):
        found = np.array(all_three(t, z, np.float64(2)))
    np.testing.assert_allclose(found[0], z, rtol=1e-11)
    np.testing.assert_allclose(found[1], t, rtol=2e-9)


def test_float32_keeps_five_digits():
    t = np.linspace(-30, 30, 100)
    for df in 0.5, 4.0, 300.0:
        found = all_three(*(np.float32(x) for x in (t, score(t, df), df)))
        assert all(part.dtype == np.float32 for part in found)
        exact = score(t, df), t, stats.t.logpdf(t, df)
        np.testing.assert_allclose(found, exact, rtol=1e-5)
