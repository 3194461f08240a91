"""Each likelihood against SciPy, by enumeration where counts are rounded."""

from fractions import Fraction
from itertools import product
from math import ceil

import jax
import numpy as np
import pandas as pd
import pytest
from scipy import stats

from gmcjax.numerics.compiling import quick_jit
from gmcjax.polls import frames, likelihoods
from gmcjax.polls.polls import complete_shares

NAN = np.nan
P = np.array([0.4, 0.3, 0.2, 0.1])


def read(rows, size, rounding=0, unreported="merged"):
    options = {"size": size, "rounding": rounding, "unreported": unreported, "house": None}
    polls, _, steps, respondents = frames.read(pd.DataFrame(rows), None, **options)
    return complete_shares(polls, steps, respondents, knows_rounding=True, knows_gaps=True)


def by_poll(polls, likelihood, kappa=None, p=P):
    [term] = likelihoods.build(polls, likelihood)
    with jax.enable_x64(True):
        return np.asarray(quick_jit(type(term).log_likelihood)(term, p[None], kappa))


@pytest.mark.parametrize("size", [1000, 777])
def test_count_ranges_equal_those_of_exact_arithmetic(size):
    rows = np.float32([[k / 100, 1 - k / 100] for k in range(101)])
    _, low, high = likelihoods.count_ranges(read(rows, size, 0.01))
    edges = [ceil(size * Fraction(2 * k - 1, 200)) for k in range(102)]
    assert low[:, 0].tolist() == [0, *edges[1:-1]] and (high[:, 0] + 1).tolist() == edges[1:]


@pytest.mark.parametrize("kappa", [None, 30.0])
def test_rounded_polls_sum_over_the_counts_that_fit(kappa):
    rows = [[0.5, 0.3, 0.2, 0], [0.4, 0.3, 0.2, 0.2], [0.4, 0.2, NAN, NAN], [0.5, NAN, 0.3, 0.2]]
    sizes, kinds = [40, 53, 30, 45], ["merged"] * 3 + ["rescaled"]
    expected = [P, P, [0.4, 0.3, 0.3], P[[0, 2, 3]] / 0.7]
    exact = []
    for row, n, p in zip(rows, sizes, map(np.array, expected), strict=True):
        tenths = [round(10 * y) for y in row if not np.isnan(y)]
        ranges = [[c for c in range(n + 1) if (20 * c + n) // (2 * n) == t] for t in tenths]
        ranges += [range(n + 1)] * (len(p) - len(tenths))
        counts = np.array([c for c in product(*ranges) if sum(c) == n])
        law = stats.dirichlet_multinomial(kappa * p, n) if kappa else stats.multinomial(n, p)
        exact.append(np.log(law.pmf(counts).sum()))
    found = by_poll(read(rows, sizes, 0.1, kinds), "multinomial", kappa)
    np.testing.assert_allclose(found, exact, rtol=1e-10)


def test_a_very_large_poll_far_from_the_support_keeps_a_falling_likelihood():
    polls = read([[0.5, 0.5]], 100_000, 0.01)
    found = [by_poll(polls, "multinomial", p=np.array([p, 1 - p]))[0] for p in (0.45, 0.4, 0.2)]
    assert np.isfinite(found).all() and (np.diff(found) < 0).all()


def test_the_normal_likelihood_is_singular_only_for_complete_unrounded_polls():
    rows = [[0.42, 0.29, 0.19, 0.11], [0.42, 0.29, 0.19, 0.1], [0.42, 0.29, NAN, NAN]]
    covariance = (np.diag(P) - np.outer(P, P)) / 1000
    partial = stats.multivariate_normal(P[:2], covariance[:2, :2]).logpdf(rows[2][:2])
    found = by_poll(read(rows, 1000, [0.01, 0, 0]), "normal")
    np.testing.assert_allclose(found, [12.029897094754913, 9.011146742446694, partial])


def test_compositions_merge_and_rescale_as_dirichlet_laws_do():
    rows = [[0.5, 0.3, 0.2, 1e-80], [0.4, 0.2, NAN, NAN], [0.6, NAN, NAN, 0.4]]
    polls = read(rows, 5, unreported=["merged", "merged", "rescaled"])
    cases = (rows[0], P), ([0.4, 0.2, 0.4], [0.4, 0.3, 0.3]), ([0.6, 0.4], [0.8, 0.2])
    exact = [stats.dirichlet.logpdf(y, 5 * np.array(p)) for y, p in cases]
    np.testing.assert_allclose(by_poll(polls, "dirichlet"), exact)
    larger = read(rows, 10, unreported=["merged", "merged", "rescaled"])
    np.testing.assert_allclose(by_poll(larger, "dirichlet", 10.0), exact)
