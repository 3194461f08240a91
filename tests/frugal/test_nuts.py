"""`simulate_data` on frugalCopyla's dicts, against the exact sampler and closed forms."""

from itertools import combinations_with_replacement

import arviz as az
import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pandas as pd
import pytest
from scipy import special

import gmcjax as gx
from gmcjax import copula_lpdfs
from gmcjax.inference import diagnostics
from gmcjax.model import CopulaModel
from tests.frugal.specs import (
    STANDARD,
    assert_chain_mean,
    chain,
    discrete_members,
    regression,
    shipped,
)


def old_style():
    def gaussian(formula, coeffs):
        formulas, numbers = {"loc": formula, "scale": "c ~ 1"}, {"loc": coeffs, "scale": [1.0]}
        return {"dist": dist.Normal, "formula": formulas, "coeffs": numbers, "link": None}

    return {
        "Z": gaussian("Z ~ 1", [0.0]),
        "X": regression(dist.Exponential, "rate", "X ~ Z", [1.0, 1.0], jnp.exp),
        "Y": gaussian("Y ~ X", [-0.5, 1.0]),
        "copula": {
            "class": copula_lpdfs.multivar_gaussian_copula_lpdf,
            "vars": ["Z", "Y"],
            "formula": {"rho": "c ~ Z"},
            "coeffs": {"rho": [1.0, 0.0]},
            "link": {"rho": jax.nn.sigmoid},
        },
    }


def mixed():
    return {
        "Z": {"dist": "Exponential", "rate": 1},
        "X": regression(dist.Bernoulli, "probs", "~ Z", [-1, 1], "sigmoid"),
        "Y": regression(dist.Poisson, "rate", "~ X", [0.5, 0.5], "exp"),
        "copula": {"class": "student_t", "vars": ["Z", "Y"], "rho": 0.6, "misc": {"df": 4}},
    }


def assert_agrees(model, run):
    """Compare every first and second moment with the exact sampler's."""
    exact, draws = model.simulate(60_000, seed=1), run["model"].get_samples(group_by_chain=True)
    exact, draws = exact.assign(one=1.0), draws | {"one": 1.0}
    for a, b in list(combinations_with_replacement(exact, 2))[:-1]:
        # The sample's standard error understates that of a heavy-tailed product.
        theirs = np.arcsinh(exact[a] * exact[b])
        assert_chain_mean(np.arcsinh(draws[a] * draws[b]), theirs.mean(), theirs.sem())


def test_an_old_program_runs_unchanged(tmp_path):
    spec = old_style()
    model = CopulaModel(spec)
    run = model.simulate_data(num_warmup=300, num_samples=2000, joint_status="continuous", seed=0)
    data, mcmc = pd.DataFrame(run["data"]), run["model"]
    assert spec == old_style() and not jax.config.jax_enable_x64
    assert list(data) == ["Z", "X", "Y", "q_Z", "q_X", "q_Y", "rho"] and len(data) == 8000
    np.testing.assert_allclose(data["q_Y"], special.ndtr(data.eval("Y - X + 0.5")), atol=1e-12)
    np.testing.assert_allclose(data["rho"], special.expit(1), rtol=1e-14)
    np.testing.assert_array_equal(mcmc.get_samples(group_by_chain=True)["X"].ravel(), data["X"])
    mcmc.print_summary()
    assert diagnostics.check_rhat(mcmc) < 1.01 and diagnostics.check_ess(mcmc) > 2000
    assert run.diagnose().ok and "q_X" in az.summary(run["trace"]).index
    run.save(tmp_path / "run.nc")
    assert gx.load(tmp_path / "run.nc").summary().equals(run.summary())
    assert_agrees(model, run)


@pytest.mark.parametrize(
    ("status", "spec"), [("discrete", discrete_members("binary")), ("mixed", mixed())]
)
def test_the_two_simulators_agree(status, spec):
    model = CopulaModel(spec)
    assert_agrees(model, model.simulate_data(300, 2000, status, seed=0))


def test_a_density_of_the_users_own():
    def morgenstern(quantiles, params, sign):
        u, v = quantiles["Z"], quantiles["Y"]
        return jnp.log1p(sign * params["a"] * (1 - 2 * u) * (1 - 2 * v))

    copula = {"class": morgenstern, "vars": ["Z", "Y"], "a": 0.9, "misc": {"sign": -1}}
    model = CopulaModel({"Z": STANDARD, "Y": STANDARD, "copula": copula})
    data = model.simulate_data(300, 2000, seed=0)["data"]
    spearman = 12 * (data["q_Z"] - 0.5) * (data["q_Y"] - 0.5)
    assert_chain_mean(spearman.reshape(4, -1), -0.3)
    with pytest.raises(gx.SpecError, match="simulate_data"):
        model.simulate(10)


def test_an_invalid_spec_is_sampled_as_written():
    with pytest.warns(gx.GmcjaxWarning, match="margins are not the stated ones"):
        run = CopulaModel(chain("~ Y", [0.3, 0.3])).simulate_data(500, 2000, seed=0)
    assert_chain_mean(run["data"]["Z"].reshape(4, -1), 0.19484)


def test_the_parsed_model():
    parsed = CopulaModel(old_style()).parsed_model
    assert parsed["X"] == {
        "dist": dist.Exponential,
        "formula": {"rate": "X ~ 1 + record_dict['Z']"},
        "coeffs": {"rate": [1.0, 1.0]},
        "link": {"rate": jnp.exp},
        "linear_predictor": {"rate": "1.0 + 1.0 * record_dict['Z']"},
    }
    assert parsed["Z"]["formula"]["loc"] == "Z ~ 1" and parsed["Z"]["link"] == {}
    assert parsed["copula"] == {
        "class": copula_lpdfs.multivar_gaussian_copula_lpdf,
        "vars": ["Z", "Y"],
        "corr_linear_predictor": {"rho": "1.0 + 0.0 * record_dict['Z']"},
        "link": {"rho": jax.nn.sigmoid},
        "misc": {},
    }


def test_every_old_spelling_gives_the_same_rows():
    spec = old_style()
    del spec["Y"]["coeffs"]
    spec["Y"]["params"] = {"loc": {"y_0": -0.5, "x": jnp.float32(1)}, "scale": {"s": 1.0}}
    spec["X"]["link"] = {"rate": lambda x: jnp.exp(x)}
    spec["copula"] |= {"vars": {"u": "Z", "v": "Y"}, "link": None}
    spec["copula"]["coeffs"] = {"rho": [special.expit(1), 0.0]}
    expected = shipped("exponential_treatment").simulate(50, seed=0)
    np.testing.assert_allclose(CopulaModel(spec).simulate(50, seed=0), expected, rtol=1e-12)


def test_an_unknown_status_is_refused():
    with pytest.raises(gx.GmcjaxError, match="Did you mean 'mixed'"):
        CopulaModel(old_style()).simulate_data(10, 10, "mixd")
