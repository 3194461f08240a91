"""Each block of the rows against its conditional. The rows are copies of one, so replicates."""

import jax
import numpy as np
import pytest
from scipy import stats

from gmcjax.gmc import entries, rows
from gmcjax.gmc.conditional import ROWS, draw_given
from gmcjax.gmc.implied import LatentMixture
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import Crew
from tests.gmc import model
from tests.gmc.model import FACTORS, LATENT, ORDERED
from tests.oracles import assert_alike, assert_follows, assert_normal, assert_shares

N = 6000
PARAMETERS = model.separated(np.random.default_rng(3))
MEAN, COVARIANCE = model.component_moments(PARAMETERS)
Z = np.float32(0.4 * MEAN[0] + 0.6 * MEAN[1])
LAWS = rows.component_laws(PARAMETERS)
draw_entries, draw_labels = quick_jit(entries.draw_entries), quick_jit(rows.draw_labels)


def copies(x, n=N):
    return np.repeat(np.asarray(x)[..., None], n, -1)


def uniforms(count, seed=0):
    return np.random.default_rng(seed).uniform(1e-7, 1 - 1e-7, (count, N)).astype("f4")


def cells_of(z, gaps):
    return model.observe(z, PARAMETERS.knots, copies(np.isin(np.arange(5), gaps), z.shape[1]))


def test_ordered_entries_are_truncated_normals_given_the_others():
    cells, label = cells_of(copies(Z), gaps=[3]), np.arange(N, dtype="i4") % 3
    z = draw_entries(uniforms(LATENT), copies(Z), label, cells, LAWS, PARAMETERS.knots)[0]
    low, high = (model.follow(x[:ORDERED, :1], model.GRID, PARAMETERS.knots) for x in cells[:2])
    assert np.allclose(z[0], Z[0], atol=1e-5)
    for j in (1, 2, 3):
        rest = np.arange(LATENT) != j
        across = COVARIANCE[:, rest, j]
        slope = np.linalg.solve(COVARIANCE[:, rest][..., rest], across[..., None])[..., 0]
        others = np.where(np.arange(LATENT) < j, np.asarray(z).T, Z) - MEAN[label]
        mean = MEAN[label, j] + (slope[label] * others[:, rest]).sum(1)
        sd = np.sqrt(COVARIANCE[:, j, j] - (slope * across).sum(1))[label]
        law = stats.truncnorm((low[j] - mean) / sd, (high[j] - mean) / sd, mean, sd)
        assert_follows(law.cdf(z[j]), stats.uniform.cdf)


@pytest.mark.parametrize("utilities", [(-1, -1), (1, -1), (0.2, 1)])
def test_utilities_reach_the_law_that_rejection_gives(utilities):
    z, label = copies(np.float32([*Z[:ORDERED], *utilities])), np.full(N, 2, "i4")
    cells = cells_of(z, gaps=[0, 1, 2, 3])
    for step in range(100):
        z = draw_entries(uniforms(LATENT, step), z, label, cells, LAWS, PARAMETERS.knots)[0]
    free = np.random.default_rng(0).multivariate_normal(MEAN[2], COVARIANCE[2], 10 * N).T
    kept = free[:, (cells_of(free, gaps=[]).outcome == cells.outcome[:, :1]).all(0)]
    for mix in np.array([[1, 0], [0, 1], [1, -1]]):
        assert_alike(mix @ np.asarray(z)[ORDERED:], mix @ kept[ORDERED:])


@pytest.mark.parametrize("missing", [[], [2], [0, 5], [0, 3, 4]])
def test_labels_have_their_gaps_integrated_out(missing):
    gap = np.isin(np.arange(LATENT), missing)
    start = copies(np.where(gap, np.float32(5), Z))  # A fill far from every component.
    label, z = map(np.asarray, draw_labels(uniforms(rows.LABEL_UNIFORMS), start, copies(gap), LAWS))
    known = COVARIANCE[:, ~gap][..., ~gap]
    density = [
        stats.multivariate_normal(m[~gap], c).pdf(Z[~gap]) for m, c in zip(MEAN, known, strict=True)
    ]
    assert_shares(label, np.exp(np.float64(PARAMETERS.sticks.log_weight)) * density)
    assert (z[~gap] == start[~gap]).all()
    if missing:
        across = COVARIANCE[:, gap][..., ~gap]
        slope = across @ np.linalg.inv(known)
        mean = MEAN[:, gap] + (slope @ (Z - MEAN)[:, ~gap, None])[..., 0]
        covariance = COVARIANCE[:, gap][..., gap] - slope @ across.mT
        assert_normal(z[gap].T, mean[label], covariance[label])


def test_every_gap_of_a_row_with_many_is_as_likely_to_be_integrated_out():
    gap = np.array([True, False, True, True, True, True])
    chosen = np.asarray(rows.choose_gaps(uniforms(1)[0], copies(gap)))
    assert gap[chosen].all() and (np.diff(np.sort(chosen, 0), axis=0) > 0).all()
    for slot in chosen:
        assert_shares(np.searchsorted(np.flatnonzero(gap), slot), np.ones(5))


def test_factors_are_normal_given_z_and_the_label():
    label, regression = np.arange(N, dtype="i4") % 3, PARAMETERS.regression
    eta = quick_jit(rows.draw_factors)(uniforms(FACTORS), copies(Z), label, regression, LAWS)
    prior = np.linalg.inv(np.float64(PARAMETERS.components.precision))
    slope = prior @ regression.loading.T @ np.linalg.inv(COVARIANCE)
    mean = PARAMETERS.components.mean + (slope @ (Z - MEAN)[..., None])[..., 0]
    assert_normal(
        np.asarray(eta).T, mean[label], (prior - slope @ regression.loading @ prior)[label]
    )


def test_synthetic_rows_follow_the_mixture():
    law = LatentMixture.of(jax.tree.map(lambda x: x[None], PARAMETERS))
    rng = np.random.default_rng(0)
    mine, exact = law.sample(rng, N), model.draw_rows(rng, PARAMETERS, N).z
    for direction in [*np.eye(LATENT), *rng.normal(size=(4, LATENT))]:
        assert_alike(direction @ mine, direction @ exact)


@pytest.mark.parametrize("gaps", [[0, 1, 2, 3, 4], [0, 1, 2, 3], [0, 1, 4], [0], [1, 2, 3, 4]])
@pytest.mark.parametrize("row", [0, 1])
def test_new_rows_follow_the_law_that_rejection_gives(gaps, row):
    rng = np.random.default_rng(row)
    population = model.draw_rows(rng, PARAMETERS, 400_000).z
    every = cells_of(population, gaps)
    alike = (np.abs(every.low - every.low[:, [row]]) < 0.02).all(0)
    exact = population[:, alike & (every.outcome == every.outcome[:, [row]]).all(0)][:, :N]
    assert exact.shape[1] > 500
    keys = [new_key(row, b) for b in range(30)]
    cells = cells_of(copies(population[:, row], len(keys) * ROWS), gaps)
    mine = draw_given(keys, cells, PARAMETERS, Crew())
    for j in range(0 not in gaps, LATENT):
        assert_alike(mine[j], exact[j])
    assert_alike(mine[1] * mine[4], exact[1] * exact[4])
