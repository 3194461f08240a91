"""Specs with known answers, and a check of means against their Monte Carlo error."""

from pathlib import Path

import numpy as np

import gmcjax as gx

MODELS = Path(__file__).parents[2] / "models"
STANDARD = {"dist": "Normal", "loc": 0, "scale": 1}


def shipped(name):
    return gx.CopulaModel.from_file(MODELS / f"{name}.toml")


def regression(dist, key, formula, coeffs, link=None, **constants):
    sections = {"formula": {key: formula}, "coeffs": {key: coeffs}, "link": {key: link}}
    return {"dist": dist, **sections, **constants}


def normal(formula, coeffs):
    return regression("Normal", "loc", formula, coeffs, scale=1)


def chain(formula, coeffs):
    """Z causes X causes Y, and the correlation of Z and Y is tanh of the formula."""
    rho = {"formula": {"rho": formula}, "coeffs": {"rho": coeffs}, "link": {"rho": "tanh"}}
    return {
        "Z": STANDARD,
        "X": normal("~ Z", [0, 1]),
        "Y": normal("~ X", [0, 1]),
        "copula": {"class": "gaussian", "vars": ["Z", "Y"], **rho},
    }


def discrete_members(outcome):
    binary = regression("Bernoulli", "probs", "~ X", [-1, 1], "sigmoid")
    return {
        "Z": {"dist": "Bernoulli", "probs": 0.3},
        "X": regression("Bernoulli", "probs", "~ Z", [-0.5, 1], "sigmoid"),
        "Y": binary if outcome == "binary" else normal("~ X", [0, 1]),
        "copula": {"class": "gaussian", "vars": ["Z", "Y"], "rho": 0.6},
    }


# P(Z, X, Y) of the binary spec above, with Y changing fastest.
CELLS = [
    *(0.3679230131644572, 0.0677985186768413, 0.16508810001764615, 0.09919036814105571),
    *(0.05284775680849567, 0.060414443830947996, 0.03904540356236385, 0.1476923957981926),
]


def assert_mean(sample, exact):
    """The rows must be independent. A right sampler fails this once in 150,000 times."""
    sample = np.asarray(sample, float)
    assert abs(sample.mean() - exact) < 4.5 * sample.std() / np.sqrt(sample.size)


def assert_chain_mean(draws, exact, error=0.0):
    """For draws by chain. `error` is the standard error of `exact`, if it is an estimate."""
    from numpyro.diagnostics import effective_sample_size

    draws = np.asarray(draws, float)
    own = draws.std() / np.sqrt(effective_sample_size(draws))
    assert abs(draws.mean() - exact) < 4.5 * np.hypot(own, error)
