"""Options, unusual tables, and the NumPyro kernel. Each fit here compiles its own sweep."""

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC
from scipy import stats

import gmcjax as gx
from gmcjax.gmc.model.options import Options


@pytest.fixture(scope="module")
def pair():
    """A Gaussian copula of correlation 0.8, with skewed margins."""
    z = np.random.default_rng(0).multivariate_normal([0, 0], [[1, 0.8], [0.8, 1]], 500)
    return pd.DataFrame({"u": np.exp(z[:, 0]), "v": z[:, 1] ** 3}).mask(z[:, [0]] * [0, 1] > 1)


def test_one_component_under_the_published_prior_is_the_gaussian_copula(pair):
    fit = gx.fit_gmc(pair, seed=0, prior="published", components=1, sweeps=600)
    draws = fit.groups["identified"].values["rank_correlation"]
    assert abs(draws.mean() - 6 / np.pi * np.arcsin(0.4)) < 4 * draws.std() < 0.15
    fixed = fit.groups["parameters"].values
    assert np.allclose(fixed["Psi"], 100 * np.eye(2)) and np.allclose(fixed["kappa_0"], 0.001)


@pytest.mark.parametrize(("x64", "method"), [(False, "vectorized"), (True, jax.vmap)])
def test_numpyro_runs_the_kernel(pair, x64, method):
    kernel = gx.GMCKernel(pair, components=1, factors=2)
    mcmc = MCMC(
        kernel,
        num_warmup=300,
        num_samples=300,
        num_chains=2,
        chain_method=method,
        progress_bar=False,
    )
    with jax.enable_x64(x64):
        mcmc.run(jax.random.PRNGKey(0))
        draws = jax.tree.map(np.asarray, mcmc.get_samples())
        table = kernel.complete(jax.tree.map(lambda x: x[0], mcmc.last_state))
    root = draws["Lambda"] @ np.linalg.inv(draws["precision_root"][:, 0])
    rho = (root[:, 0] * root[:, 1]).sum(1) / np.sqrt(((root**2).sum(2) + draws["sigma2"]).prod(1))
    assert abs(rho.mean() - 0.8) < 4 * rho.std() < 0.15
    assert table.notna().all(axis=None) and table.mask(pair.isna()).equals(pair)


def test_arviz_converts_a_run_of_the_kernel(pair):
    import arviz as az

    mcmc = MCMC(gx.GMCKernel(pair, components=1), num_warmup=20, num_samples=20, progress_bar=False)
    mcmc.run(jax.random.key(0))
    mu = az.from_numpyro(mcmc)["posterior"]["mu"]
    assert mu.dims[:2] == ("chain", "draw") and np.array_equal(mu[0], mcmc.get_samples()["mu"])


def test_numpyro_goes_on_from_a_warm_up_with_a_typed_key(pair):
    kernel = gx.GMCKernel(pair, components=1)
    mcmc = MCMC(kernel, num_warmup=20, num_samples=20, progress_bar=False)
    mcmc.warmup(jax.random.key(0))
    mcmc.run(jax.random.key(1))
    assert mcmc.last_state.turn == 25 and kernel.complete(mcmc.last_state).notna().all(axis=None)


def test_filled_cells_follow_a_curve():
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(1000, 6)), columns=[*"xyabcd"])
    table = table.assign(y=table.x**2 + 0.3 * table.y).mask(rng.random(table.shape) < 0.2)
    tables, filled = gx.impute(table, seed=0, sweeps=600), table[["x", "y"]].isna().any(axis=1)
    assert np.std([(t.y - t.x**2)[filled] for t in tables]) < 0.45


def test_a_table_of_nominal_columns_with_no_gaps():
    levels = np.random.default_rng(0).choice(3, 300, p=[0.6, 0.3, 0.1])
    table = pd.DataFrame({"a": np.array([*"pqr"])[levels], "b": np.array([*"xyz"])[levels]})
    fit = gx.fit_gmc(table, seed=0, sweeps=400, components=4, draws=20)
    assert all(copy.equals(table) for copy in fit.impute(m=2))
    assert "margin_share[a = p]" in fit.diagnose().table.index
    rows = fit.simulate(300, seed=0)
    assert (rows.a + rows.b).isin(["px", "qy", "rz"]).mean() > 0.9
    assert stats.chi2_contingency([t.a.value_counts() for t in (table, rows)]).pvalue > 1e-4


def test_the_published_preset_and_spellings():
    published = Options.parse({"prior": "published"})
    assert (published.components, published.b_sigma, published.suited(500, 100).factors) == (
        25,
        0.3,
        70,
    )
    assert [Options.parse(x).suited(500, 10).factors for x in ({}, {"b_sigma": 1})] == [0, 7]
    given = Options.parse({"hyperparams": {"k.star": 3, "a.sigma": 2, "delta": 5}}, {"H": 7})
    assert (given.factors, given.a_sigma, given.components) == (3, 2, 7)
    assert np.array_equal(given.fixed_base(3).scale, 25 * np.eye(3))
    with pytest.warns(gx.GmcjaxWarning, match="no role"):
        Options.parse({"plugin.threshold": 350})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"componnets": 3}, "Did you mean 'components'"),
        ({"chains": 0}, "chains must be"),
        ({"b_sigma": -1}, "b_sigma must be"),
        ({"warmup": 50, "sweeps": 50}, "larger `sweeps`"),
        ({"prior": "learned", "delta": 3}, "Drop one"),
        ({"D_0": [[1, 2], [2, 1]]}, "positive definite"),
        ({"D_0": [[1]], "factors": 2}, "Make them equal"),
        ({"groups": ["w"]}, "groups names 'w'"),
        ({"groups": True}, "groups must list"),
        ({"devices": 4}, r"jax.devices\(\)"),
        ({"chains": 256, "draws": 100_000, "factors": 1000}, "GB of memory"),
    ],
)
def test_bad_options_are_named(pair, options, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        gx.fit_gmc(pair, **options)


def test_tables_with_too_many_dimensions_or_none_are_refused():
    wide = pd.DataFrame({name: np.arange(1200) % 400 for name in "abcdef"})
    with pytest.raises(gx.TableError, match=r"1,197 latent.*'d' \(399\)"):
        gx.fit_gmc(wide, dict.fromkeys("abcdef", "nominal"))
    with pytest.raises(gx.TableError, match="no column to model: 'a'"):
        gx.fit_gmc(pd.DataFrame({"a": [1.0, 1, 1]}))
