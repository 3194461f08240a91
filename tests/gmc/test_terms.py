"""The regression layer: its blocks against brute force, and what a fit finds and keeps."""

import itertools

import jax
import numpy as np
import pandas as pd
import pytest
from numpyro.infer import MCMC
from pandas.testing import assert_frame_equal
from scipy import special, stats

import gmcjax as gx
from gmcjax.gmc.gibbs.coefficients import draw_coefficients, sum_terms
from gmcjax.gmc.model.density import component_laws
from gmcjax.gmc.model.latent_mixture import LatentMixture
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.model.residuals import linear_residuals
from gmcjax.gmc.posterior.conditional import draw_given
from gmcjax.gmc.posterior.likelihood import _log_mass
from gmcjax.gmc.posterior.particles import ROWS, blocks_of
from gmcjax.gmc.run.preparing import prepare
from gmcjax.numerics.draws import key_words, new_key
from gmcjax.parallel import WorkerPool
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.infer.schema import infer_schema
from tests.gmc import model
from tests.gmc.test_parameter_blocks import repeat
from tests.gmc.test_row_blocks import assert_same_rows, cells_of, copies
from tests.oracles import assert_alike, assert_normal, assert_shares

LAYERED = {name: model.layered(np.random.default_rng(3), name) for name in model.LAYERS}
NOISE = 0.5


def test_coefficients_are_included_as_often_as_the_marginal_likelihood_says():
    parameters = LAYERED["ordered parents"]
    terms, (mean, whiten, _) = parameters.terms, parameters.components
    u, _, label, group, _ = model.single(model.draw_rows(np.random.default_rng(0), parameters, 4))
    x, targets = model.features_of(parameters, u, group)
    x = np.float32(x / 2)
    sums = sum_terms(x, terms.target, u, label, jax.device_put(component_laws(parameters)))
    # The sums are of a move from the coefficients in `terms`, so each step starts from its own.
    drawn = repeat(
        lambda noise, now: (
            draw_coefficients(
                noise.uniform(len(now)),
                noise.normal(len(now)),
                sums._replace(pull=sums.pull - sums.precision @ (now - terms.coefficient)),
                terms._replace(log_odds=jax.device_put(terms.log_odds), coefficient=now),
            ).coefficient
        ),
        terms.coefficient,
        steps=30,
    )
    # Whitened, the rows are an ordinary regression with noise of variance 1.
    design = np.float64(whiten[label][..., targets] * x.T[:, None]).reshape(-1, 5)
    y = (whiten[label] @ (u.T - mean[label])[..., None]).ravel() + design @ terms.coefficient
    subsets = np.array([(False, *own) for own in itertools.product([False, True], repeat=4)])
    evidence = [
        stats.multivariate_normal.logpdf(y, cov=np.eye(len(y)) + a @ a.T * model.SLAB_SD**2)
        for a in (design[:, own] for own in subsets)
    ]
    exact = special.softmax(evidence + subsets[:, 1:] @ np.log(model.ODDS[1:]))
    assert not drawn[:, 0].any() and exact.max() < 0.6
    assert_shares((drawn[:, 1:] != 0) @ [8, 4, 2, 1], exact)
    best = subsets[exact.argmax()]
    covariance = np.linalg.inv((design.T @ design + np.eye(5) / model.SLAB_SD**2)[best][:, best])
    alike = drawn[((drawn != 0) == best).all(1)][:, best]
    assert_normal(alike, covariance @ design[:, best].T @ y, covariance)


@pytest.fixture(scope="module", params=model.LAYERS)
def population(request):
    parameters = LAYERED[request.param]
    rows = model.draw_rows(np.random.default_rng(0), parameters, 200_000)
    return parameters, rows, cells_of(rows.u, [], parameters, rows.group)


@pytest.mark.parametrize("gaps", [[0, 3, 5, 6], [0, 1, 5], [0, 2, 4, 6], [0, 1, 2, 3, 4, 5, 6]])
def test_new_rows_and_their_probability_are_those_of_rejection(population, gaps):
    parameters, rows, every = population
    hidden = np.isin([0, 1, 2, 3, 4, 4, 5, 6], gaps)
    shown = np.vstack([every.low + every.outcome, every.group])[~hidden]
    shares = ((shown == shown[:, [row]]).all(0).mean() for row in itertools.count())
    row = next(row for row, share in enumerate(shares) if share > 0.005)
    alike = (shown == shown[:, [row]]).all(0)
    u, group = (copies(x[:, row], 16 * ROWS) for x in (rows.u, rows.group))
    cells = cells_of(u, gaps, parameters, group)
    ungrouped, group = draw_given(new_key(0), cells, parameters, WorkerPool())
    exact = (rows.u + rows.offset)[:, alike][:, :6000], rows.group[:, alike][:, :6000]
    assert_same_rows(parameters._replace(terms=None), (ungrouped, group), exact)
    # The targets follow their own row's parents, and not only the right margins.
    own = ungrouped - model.offset_of(parameters, ungrouped, group)
    for j in set(parameters.terms.target):
        assert_alike(own[j], rows.u[j, alike][:6000])

    block = next(blocks_of(cells, parameters))
    mass = np.exp([_log_mass(key_words(seed), block, parameters)[0][0] for seed in range(60)])
    assert abs(mass.mean() - alike.mean()) < 4 * np.hypot(stats.sem(mass), stats.sem(alike)) + 1e-4


def test_the_law_of_a_draw_carries_its_terms(population):
    parameters, rows, _ = population
    law = LatentMixture.of(jax.tree.map(lambda x: x[None], parameters))
    exact = (rows.u + rows.offset)[:, :6000], rows.group[:, :6000]
    mine = law.sample(np.random.default_rng(0), 6000)
    assert_same_rows(parameters._replace(terms=None), mine, exact)
    cuts, z = np.linspace(-2, 2, 5), model.z_of(parameters, rows.u, rows.group)
    scores = model.follow(z[: model.ORDERED], parameters.knots, model.GRID)
    found = law.cdfs(np.arange(4), np.tile(cuts, (1, 4, 1)), 2**16)[0]
    assert np.allclose(found, (scores[..., None] < cuts).mean(1), atol=0.01)  # 4 standard errors.


def curved(seed, n):
    """`y` has a product, `bowl` a square, and `jump` a step. `other` is unrelated."""
    rng = np.random.default_rng(seed)
    x, w, other, *noise = rng.normal(size=(6, n))
    arm, noise = rng.random(n) < 0.5, NOISE * np.array(noise)
    return pd.DataFrame(
        {
            "x": x,
            "w": w,
            "arm": np.where(arm, "treated", "control"),
            "other": other,
            "y": x * (2 * arm - 0.5) + noise[0],
            "bowl": 0.4 * x**2 + noise[1],
            "jump": 2 * (w > 0) + noise[2],
        }
    )


def slope_gap(table):
    slopes = [np.polyfit(own.x, own.y, 1)[0] for _, own in table.groupby("arm")]
    return slopes[1] - slopes[0]


@pytest.fixture(scope="module")
def holes():
    table = curved(0, 600)
    return table.mask(np.random.default_rng(1).random(table.shape) < [0.15, 0, 0.1, 0, 0.3, 0, 0])


@pytest.fixture(scope="module")
def fit(holes):
    return gx.fit_gmc(holes, seed=0, sweeps=300, chains=2, draws=20, components=2)


def test_a_product_a_square_and_a_step_are_found_by_name(holes):
    # By chance, `bowl` steps on `other` here (t = 3.2), and that term's probability is about 0.44.
    # It takes many draws to tell that from a half.
    fit = gx.fit_gmc(holes, seed=0, sweeps=8000, chains=2, draws=2000, components=2)
    found = fit.terms[fit.terms.probability > 0.5].set_index(["column", "kind"])
    assert found.term["y", "product"] in ("x:arm", "arm:x")
    assert found.term["bowl", "square"] == "x^2"
    # A warp and two components can stand in for this step, so it need only have been tried.
    steps = fit.terms.query("column == 'jump' and kind == 'step'")
    name, threshold = steps.term.iloc[0].split(" > ")
    assert name == "w" and abs(float(threshold)) < 0.1
    assert not found.reset_index().map(lambda cell: "other" in str(cell)).any(axis=None)


def test_fills_new_rows_and_synthetic_rows_keep_the_product(fit):
    new = curved(1, 320)
    # The true gap is 2, and the standard error of the fitted one is near 0.06.
    for table in (
        fit.impute(m=4).long(),
        fit.impute(new.assign(y=np.nan), m=4).long(),
        fit.impute(new.assign(x=np.nan), m=4).long(),
        fit.simulate(4000, seed=0),
    ):
        assert slope_gap(table) == pytest.approx(2, abs=0.24)


def test_margins_and_correlations_are_those_of_synthetic_rows(fit):
    rows, truth = fit.simulate(40_000, seed=0), curved(2, 40_000).drop(columns="arm")
    for name, values in [("y", [-2, -0.5, 1]), ("bowl", [0, 1, 2]), ("jump", [0, 1, 2])]:
        margin = fit.margin(name, values).draws.mean(0)
        for table, tolerance in [(rows, 0.015), (truth, 0.06)]:
            shares = (table[[name]].to_numpy() <= values).mean(0)
            assert np.allclose(margin, shares, atol=tolerance)
    found = fit.correlation().loc[truth.columns, truth.columns]
    assert np.allclose(found, rows[truth.columns].corr("spearman"), atol=0.03)


def test_log_prob_is_near_the_true_conditional_density(fit):
    new = curved(1, 192)
    exact = stats.norm.logpdf(new.y, new.x * np.where(new.arm == "treated", 1.5, -0.5), NOISE)
    found = fit.log_prob(new, draws=8) - fit.log_prob(new.assign(y=np.nan), draws=8)
    assert abs((found - exact).mean()) < 0.2  # Without the product, a row loses 0.8.


def test_a_saved_fit_keeps_its_terms(fit, tmp_path):
    for rows in (False, True):
        fit.save(tmp_path / f"{rows}.nc", rows=rows)
        loaded = gx.load(tmp_path / f"{rows}.nc")
        assert_frame_equal(loaded.terms, fit.terms)
        assert_frame_equal(loaded.simulate(99, seed=1), fit.simulate(99, seed=1), check_exact=True)
    longer, expected = loaded.extend(20), fit.extend(20)
    assert_frame_equal(longer.terms, expected.terms)
    assert_frame_equal(longer.impute(m=2).long(), expected.impute(m=2).long())


def test_the_kernel_runs_with_terms(holes):
    table = holes[["x", "arm", "y"]].dropna(how="all")
    kernel = gx.GMCKernel(table, components=1, terms=True)
    mcmc = MCMC(kernel, num_warmup=100, num_samples=1, progress_bar=False)
    mcmc.run(jax.random.key(0))
    filled = kernel.complete(mcmc.last_state)
    assert_frame_equal(filled.mask(table.isna()), table)
    assert slope_gap(filled[table.y.isna()]) == pytest.approx(2, abs=0.4)


def layer_of(table, **options):
    return prepare(infer_schema(table), table, Options.parse(options), seed=0).layer


@pytest.mark.parametrize("options", [{"prior": "published"}, {"terms": False}, {"components": 1}])
def test_the_published_models_have_no_terms(holes, options):
    assert layer_of(holes) is not None and layer_of(holes, **options) is None


def test_terms_must_be_true_or_false(holes):
    with pytest.raises(gx.GmcjaxError, match="terms must be"):
        gx.fit_gmc(holes, terms=["x:arm"])


def test_a_slope_that_differs_by_school_is_shortlisted_and_an_even_one_is_not():
    rng, school = np.random.default_rng(0), np.arange(40).repeat(25)
    x, w, noise = rng.normal(size=(3, 1000))
    y = rng.normal(0.5, 0.6, 40)[school] * x + 0.5 * w + noise
    table = pd.DataFrame({"school": [f"s{k}" for k in school], "x": x, "w": w, "y": y})
    layer = prepare(infer_schema(table), table, Options(), seed=0).layer
    assert layer.varying == 1 and layer.terms.target[0] == 2
    assert layer.terms.parent[layer.terms.factor[0, 0]] == 0


def test_a_column_that_follows_a_target_inherits_its_term():
    x, w, a, b = np.random.default_rng(0).normal(size=(4, 600))
    y = x**2 + w + 0.7 * a
    table = pd.DataFrame({"x": x, "w": w, "y": y, "later": y + 2 * b})
    terms = prepare(infer_schema(table), table, Options(), seed=0).layer.terms
    squares = (terms.parent[terms.factor] == 0).all(0) & (terms.basis[1] == 1).all(0)
    assert terms.target[squares][:2].tolist() == [2, 3] and terms.log_odds[1] == 0


def shortlist(table):
    """Return each slot's target and parents, by their places among the latent entries."""
    terms = prepare(infer_schema(table), table, Options(), seed=0).layer.terms
    slots = zip(terms.target, *terms.parent[terms.factor], terms.log_odds > -1e3, strict=True)
    return [tuple(map(int, own)) for *own, used in slots if used], terms


def test_a_faint_heir_does_not_block_a_clear_product():
    a, b, c, noise = np.random.default_rng(0).normal(size=(4, 1500))
    a = a + 0.06 * c**2
    table = pd.DataFrame({"a": a, "b": b, "c": c, "y": 0.6 * c**2 + 0.3 * a * b + noise})
    assert {(3, 2, 2), (3, 0, 1)} <= set(shortlist(table)[0])


def test_a_product_with_one_level_brings_in_the_other_levels():
    rng = np.random.default_rng(0)
    (x, noise), region = rng.normal(size=(2, 900)), rng.choice([*"ABC"], 900, p=[0.5, 0.3, 0.2])
    table = pd.DataFrame({"x": x, "y": x * (region == "B") + noise, "region": region})
    assert {(1, 0, 2), (1, 0, 3)} <= set(shortlist(table)[0])


@pytest.mark.parametrize("last", [0, 7, 12])
def test_a_step_lies_on_the_edge_of_the_right_cell(last):
    rng = np.random.default_rng(0)
    count = rng.integers(1, 25, 2000) * (rng.random(2000) < 0.6)
    table = pd.DataFrame({"count": count, "y": 1.5 * (count > last) + rng.normal(size=2000)})
    slots, terms = shortlist(table.assign(other=rng.normal(size=2000)))
    assert slots[0] == (1, 0, 0)
    assert stats.norm.cdf(terms.basis[0, 0, 0]) == pytest.approx((count <= last).mean(), abs=1e-3)


def test_gaps_that_lie_to_one_side_leave_the_screen_no_trend():
    x, noise = np.random.default_rng(0).normal(size=(2, 4000))
    known = np.array([np.ones(4000, bool), x < 0.8])
    y = x + 0.5 * noise
    centred = known * np.array([x, y - y[known[1]].mean()], np.float32)
    left = linear_residuals(centred, known, np.arange(2), np.zeros((0, 4000), int))[1, known[1]]
    assert np.abs(left - 0.5 * noise[known[1]]).max() < 0.1


@pytest.mark.filterwarnings("ignore::gmcjax.GmcjaxWarning")
@pytest.mark.parametrize("seen", [slice(1, None, 2), slice(7, 9)])
def test_the_screen_copes_with_a_column_that_its_sample_of_rows_could_miss(seen, monkeypatch):
    monkeypatch.setattr("gmcjax.gmc.run.screening.MOST_ROWS", 300)
    table = curved(0, 600)
    table["other"] = table.other.iloc[seen]
    chains = prepare(
        infer_schema(table, parse_learned({"other": "continuous"})), table, Options(), 0
    )
    assert chains.layer is not None
