"""Each block of the rows against its conditional. The rows are copies of one, so replicates."""

import jax
import numpy as np
import pytest
from scipy import special, stats

from gmcjax.gmc.gibbs import entries
from gmcjax.gmc.gibbs.factors import draw_factors
from gmcjax.gmc.gibbs.labels import SLOTS, LabelUniforms, choose_gaps, draw_labels
from gmcjax.gmc.gibbs.relabelling import move_labels
from gmcjax.gmc.gibbs.rows import Model, draw_rows
from gmcjax.gmc.model.density import component_laws, log_joint
from gmcjax.gmc.model.latent_mixture import LatentMixture
from gmcjax.gmc.model.state import Rows
from gmcjax.gmc.posterior.conditional import draw_given, with_new_groups
from gmcjax.gmc.posterior.particles import ROWS
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.parallel import WorkerPool
from tests.gmc import model
from tests.gmc.model import FACTORS, LATENT, ORDERED
from tests.oracles import assert_alike, assert_follows, assert_normal, assert_shares

N = 6000
PARAMETERS = model.separated(np.random.default_rng(3))
MEAN, COVARIANCE = model.component_moments(PARAMETERS)
Z = np.float32(0.4 * MEAN[0] + 0.6 * MEAN[1])
LAWS = component_laws(PARAMETERS)
GROUPED = model.grouped(np.random.default_rng(3))
draw_labels = quick_jit(draw_labels)


@quick_jit
def draw_entries(uniforms, u, label, cells):
    given = entries.conditionals(LAWS)
    return entries.draw_entries(uniforms, (u, None), None, label, cells, given, PARAMETERS.knots)[0]


@quick_jit
def one_turn(key, turn, block, cells, parameters):
    return draw_rows(key, turn, block, cells, Model.of(parameters))


def copies(x, n=N):
    return np.repeat(np.asarray(x)[..., None], n, -1)


def uniforms(count, seed=0):
    return np.random.default_rng(seed).uniform(1e-7, 1 - 1e-7, (count, N)).astype("f4")


def cells_of(u, gaps, parameters=PARAMETERS, group=None):
    group = np.zeros((0, u.shape[1]), "i4") if group is None else group
    return model.observe(parameters, u, group, copies(np.isin(np.arange(7), gaps), u.shape[1]))


def test_ordered_entries_are_truncated_normals_given_the_others():
    cells, label = cells_of(copies(Z), gaps=[3]), np.arange(N, dtype="i4") % 3
    z = draw_entries(uniforms(LATENT), copies(Z), label, cells)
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
        z = draw_entries(uniforms(LATENT, step), z, label, cells)
    free = np.random.default_rng(0).multivariate_normal(MEAN[2], COVARIANCE[2], 10 * N).T
    kept = free[:, (cells_of(free, gaps=[]).outcome == cells.outcome[:, :1]).all(0)]
    for mix in np.array([[1, 0], [0, 1], [1, -1]]):
        assert_alike(mix @ np.asarray(z)[ORDERED:], mix @ kept[ORDERED:])


@pytest.mark.parametrize("missing", [[], [2], [0, 5], [0, 3, 4]])
def test_labels_have_their_gaps_integrated_out(missing):
    gap = np.isin(np.arange(LATENT), missing)
    start = copies(np.where(gap, np.float32(5), Z))  # A fill far from every component.
    label, z = map(
        np.asarray,
        draw_labels(
            LabelUniforms((x := uniforms(SLOTS + 2))[:SLOTS], *x[SLOTS:]), start, copies(gap), LAWS
        ),
    )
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
    chosen = np.asarray(choose_gaps(uniforms(1)[0], copies(gap)))
    assert gap[chosen].all() and (np.diff(np.sort(chosen, 0), axis=0) > 0).all()
    for slot in chosen:
        assert_shares(np.searchsorted(np.flatnonzero(gap), slot), np.ones(5))


def test_factors_are_normal_given_z_and_the_label():
    label, regression = np.arange(N, dtype="i4") % 3, PARAMETERS.regression
    eta = quick_jit(draw_factors)(uniforms(FACTORS), copies(Z), label, PARAMETERS)
    prior = np.linalg.inv(np.float64(PARAMETERS.components.precision))
    slope = prior @ regression.loading.T @ np.linalg.inv(COVARIANCE)
    mean = PARAMETERS.components.mean + (slope @ (Z - MEAN)[..., None])[..., 0]
    assert_normal(
        np.asarray(eta).T, mean[label], (prior - slope @ regression.loading @ prior)[label]
    )


def assert_same_rows(parameters, mine, exact, first=0):
    """Compare two samples of (u, groups), from the entry `first` on."""
    ours, theirs = (model.z_of(parameters, *map(np.asarray, x)) for x in (mine, exact))
    for j in range(first, LATENT):
        assert_alike(ours[j], theirs[j])
    assert_alike(ours[1] * ours[4], theirs[1] * theirs[4])
    cells = np.concatenate([4 ** np.arange(len(x[1])) @ x[1] for x in (mine, exact)])
    if np.ptp(cells):
        counts = stats.contingency.crosstab(np.arange(len(cells)) < ours.shape[1], cells).count
        assert stats.chi2_contingency(counts[:, counts.sum(0) > 20]).pvalue > 1e-4


@pytest.mark.parametrize("parameters", [PARAMETERS, GROUPED])
def test_synthetic_rows_and_their_margins_follow_the_model(parameters):
    law, rng = (
        LatentMixture.of(jax.tree.map(lambda x: x[None], parameters)),
        np.random.default_rng(0),
    )
    u, _, _, group, _ = model.draw_rows(rng, parameters, N)
    assert_same_rows(parameters, law.sample(rng, N), (u, group))
    z, (weight, mean, sd) = model.z_of(parameters, u, group), law.marginal
    for power, moment in [(1, mean), (2, mean**2 + sd**2)]:
        assert (abs((z**power).mean(1) - weight @ moment[0]) < 4 * stats.sem(z**power, 1)).all()
    scores = model.follow(z[:ORDERED, :2000], parameters.knots, model.GRID)
    assert_follows(law.tabulated().adjustment(2).cdf(scores[2])[0], stats.uniform.cdf)


def rows_like(parameters, row, gaps):
    """Return one row's cells, and by rejection the rows of a population that show the same."""
    population = model.draw_rows(np.random.default_rng(row), parameters, 600_000)
    every = cells_of(population.u, gaps, parameters, population.group)
    alike = (np.abs(every.low - every.low[:, [row]]) < 0.02).all(0)
    alike &= np.vstack([x == x[:, [row]] for x in (every.outcome, every.group)]).all(0)
    assert alike.sum() > 500
    u, group = (copies(x[:, row], 30 * ROWS) for x in (population.u, population.group))
    exact = population.u[:, alike][:, :N], population.group[:, alike][:, :N]
    return cells_of(u, gaps, parameters, group), exact


@pytest.mark.parametrize("gaps", [[0, 1, 2, 3, 4], [0, 1, 2, 3], [0, 1, 4], [0], [1, 2, 3, 4]])
@pytest.mark.parametrize("row", [0, 1])
def test_new_rows_follow_the_law_that_rejection_gives(gaps, row):
    cells, exact = rows_like(PARAMETERS, row, gaps)
    mine = draw_given(new_key(row), cells, PARAMETERS, WorkerPool())
    assert_same_rows(PARAMETERS, mine, exact, first=0 not in gaps)


@pytest.mark.parametrize("gaps", [[0, 5, 6], [0, 1, 5], [0, 1, 6], [1, 2, 3, 4, 5, 6], [0, 1, 2]])
def test_new_rows_with_groups_follow_it_too(gaps):
    cells, exact = rows_like(GROUPED, 0, gaps)
    assert_same_rows(
        GROUPED, draw_given(new_key(0), cells, GROUPED, WorkerPool()), exact, 0 not in gaps
    )


def test_a_row_of_an_unseen_group_has_its_effect_integrated_out():
    fresh, rng = with_new_groups(GROUPED, [0, 1]), np.random.default_rng(0)
    u, _, _, group, _ = model.draw_rows(rng, fresh, N)
    exact = model.draw_rows(rng, GROUPED, N).u + rng.normal(0, 0.5**0.5, u.shape)
    for direction in rng.normal(size=(4, LATENT)):
        assert_alike(direction @ model.z_of(fresh, u, group), direction @ exact)


def test_a_row_of_gaps_leaves_its_component_at_once():
    cells, label = cells_of(copies(MEAN[0].astype("f4")), gaps=range(5)), np.zeros(N, "i4")
    far = LAWS._replace(mean=30 * LAWS.mean)
    u = copies(np.asarray(far.mean[0]))
    rows = Rows(u, u[:0], label, cells.group)
    u, _, label, *_ = quick_jit(move_labels)(uniforms(2), rows, 0, cells, PARAMETERS, far, 0)
    assert np.allclose(u.T, far.mean[label], atol=1e-4) and len(np.unique(label)) == 3


def test_steps_for_rows_with_unknown_groups_keep_their_law():
    rng = np.random.default_rng(0)
    start, exact = (model.single(model.draw_rows(rng, GROUPED, N)) for _ in range(2))
    cells = model.observe(GROUPED, start.u, start.group, rng.random((7, N)) < 0.6)
    end = start
    for turn in range(40):
        end = jax.tree.map(np.asarray, one_turn(new_key(0, turn), turn, end, cells, GROUPED))
    assert_same_rows(GROUPED, (end.u, end.group), (exact.u, exact.group))
    assert_alike(*((x.u - MEAN[x.label].T).var(0) for x in (end, exact)))
    assert (end.group == start.group)[cells.group >= 0].all()
    assert (end.group != start.group)[cells.group < 0].mean() > 0.3
    shown = model.observe(GROUPED, end.u, end.group, np.zeros((7, N), bool))
    assert np.allclose(shown.low[cells.bounded], cells.low[cells.bounded], atol=1e-3)


@pytest.mark.parametrize("turn", [0, 1])
def test_labels_still_fit_the_groups_after_either_turn(turn):
    """A step that integrates the label out leaves it stale, unless a fresh draw follows."""
    first, second = GROUPED.groupings
    first = first._replace(log_affinity=6 * np.eye(*first.log_affinity.shape, dtype="f4"))
    tied = GROUPED._replace(groupings=(first, second))
    start = model.single(model.draw_rows(np.random.default_rng(0), tied, N))
    cells = cells_of(start.u, [5, 6], tied, start.group)
    end = jax.tree.map(np.asarray, one_turn(new_key(0), turn, start, cells, tied))
    chance = special.softmax(np.float64(first.log_share + first.log_affinity), 1)[:, :4]
    joint = np.exp(np.float64(GROUPED.sticks.log_weight))[:, None] * chance
    assert_shares(4 * end.label + end.group[0], joint.ravel())


def test_a_rows_own_density_is_scipys():
    u, _, label, *_ = model.single(model.draw_rows(np.random.default_rng(0), PARAMETERS, 50))
    each = [
        stats.multivariate_normal(*own).logpdf(u.T) for own in zip(MEAN, COVARIANCE, strict=True)
    ]
    exact = np.choose(label, each) + LAWS.log_weight[label] + LATENT / 2 * np.log(2 * np.pi)
    assert np.allclose(quick_jit(log_joint)(u, label, LAWS), exact, atol=1e-3)
