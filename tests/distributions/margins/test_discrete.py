"""Discrete margins against tables of their masses from SciPy."""

from functools import cache

import numpy as np
import pytest
from scipy import special, stats

from gmcjax.distributions.margins.catalogue import find_family
from gmcjax.distributions.margins.discrete import categorical
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.scores import FAR

K = np.arange(3000.0)
Z = np.r_[-9, np.random.default_rng(0).normal(0, 2.5, 200), 9]


def inflated(gate, law):
    return gate * (K == 0) + (1 - gate) * law.pmf(K)


CASES = [
    ("Bernoulli", {"probs": 0.3}, stats.bernoulli(0.3).pmf(K)),
    ("Bernoulli", {"probs": 1.0}, stats.bernoulli(1).pmf(K)),
    ("BernoulliLogits", {"logits": 1.0}, stats.bernoulli(special.expit(1)).pmf(K)),
    ("Binomial", {"total_count": 40.0, "probs": 0.3}, stats.binom(40, 0.3).pmf(K)),
    ("Binomial", {"total_count": 4.0, "probs": 0.0}, 1.0 * (K == 0)),
    ("Binomial", {"total_count": 4.0, "probs": 1.0}, 1.0 * (K == 4)),
    ("Binomial", {"total_count": 0.0, "probs": 0.5}, 1.0 * (K == 0)),
    ("Geometric", {"probs": 0.2}, stats.geom(0.2, -1).pmf(K)),
    ("Poisson", {"rate": 3.5}, stats.poisson(3.5).pmf(K)),
    ("Poisson", {"rate": 900.0}, stats.poisson(900).pmf(K)),
    ("Poisson", {"rate": 0.0}, 1.0 * (K == 0)),
    ("NegativeBinomial", {"total_count": 2.5, "probs": 0.7}, stats.nbinom(2.5, 0.3).pmf(K)),
    ("NegativeBinomial2", {"mean": 4.0, "concentration": 0.2}, stats.nbinom(0.2, 1 / 21).pmf(K)),
    ("GammaPoisson", {"concentration": 3.0, "rate": 0.5}, stats.nbinom(3, 1 / 3).pmf(K)),
    ("ZeroInflatedPoisson", {"gate": 0.3, "rate": 4.0}, inflated(0.3, stats.poisson(4))),
    (
        "ZeroInflatedNegativeBinomial2",
        {"gate_logits": 0.0, "mean": 4.0, "concentration": 2.0},
        inflated(0.5, stats.nbinom(2, 1 / 3)),
    ),
    (
        "Categorical",
        {"probs_0": 0.2, "probs_1": 0.0, "probs_2": 0.8},
        np.pad([0.2, 0, 0.8], (0, 2997)),
    ),
]


@cache
def compiled(family):
    return quick_jit(
        lambda p: (family.value(Z, **p), family.score(K - 1, **p), family.log_density(K, **p))
    )


@pytest.mark.parametrize(("name", "params", "mass"), CASES, ids=[case[0] for case in CASES])
def test_values_scores_and_masses(name, params, mass):
    family = categorical("probs", 3) if name == "Categorical" else find_family("X", name, params)
    value, score, log_mass = map(np.asarray, compiled(family)(params))
    lower, upper = np.cumsum(mass), np.r_[np.cumsum(mass[:0:-1])[::-1], 0]
    exact = np.where(
        lower < upper, special.ndtri(lower.clip(0, 1)), -special.ndtri(upper.clip(0, 1))
    )

    np.testing.assert_array_equal(value, (exact[None] < Z[:, None]).sum(1))
    np.testing.assert_allclose(np.exp(log_mass), mass, rtol=1e-9, atol=1e-290)
    assert score[0] == -FAR
    np.testing.assert_allclose(score[1:].clip(-12, 12), exact[:-1].clip(-12, 12), atol=1e-9)


def test_a_borrowed_discrete_family():
    family = find_family("X", "DiscreteUniform", ["low", "high"])
    value, score, _ = compiled(family)({"low": 2.0, "high": 5.0})
    np.testing.assert_array_equal(value, 2 + np.searchsorted([0.25, 0.5, 0.75], special.ndtr(Z)))
    np.testing.assert_allclose(special.ndtr(np.asarray(score[2:7])), [0, 0.25, 0.5, 0.75, 1])
