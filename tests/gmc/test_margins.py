import numpy as np
import pytest
from scipy import stats

from gmcjax.gmc.model.margins import UNADJUSTED, Margin, Scale

SCORES = stats.norm.ppf((np.arange(20_000) + 0.5) / 20_000)


def quantiles(margin, scores):
    return margin.to_values(np.asarray(scores, float)[None], UNADJUSTED)[0]


def random_column(rng):
    n = rng.choice([3, 30, 300])
    return [
        (rng.normal(size=n), Scale()),
        (rng.lognormal(size=n).round(1) + 0.1, Scale(0, step=0.1)),
        (rng.lognormal(size=n) * (rng.random(n) < 0.6), Scale(0)),
        (rng.poisson(4, n).astype(float), Scale(0, step=1, whole=True)),
        (rng.beta(2, 2, n), Scale(0, 1)),
        (rng.integers(5, size=n).astype(float), Scale(0, 4, 1, True, True)),
    ][rng.integers(6)]


@pytest.mark.parametrize("seed", range(60))
def test_a_cell_comes_back_from_its_scores_and_quantiles_rise_within_the_bounds(seed):
    values, scale = random_column(np.random.default_rng(seed))
    margin = Margin.learn(values, values, scale)
    middle = np.clip(margin.to_scores(values, values), -8, 8).mean(0)
    assert np.allclose(quantiles(margin, middle), values, atol=scale.step / 2 + 1e-9)
    curve = quantiles(margin, np.linspace(-9, 9, 500))
    assert (np.diff(curve) >= 0).all() and scale.low <= curve[0] and curve[-1] <= scale.high
    assert np.isfinite(curve).all()


def test_point_masses_keep_their_shares_and_levels_stay_levels():
    values = np.repeat([0.0, 1, 3], [5, 1, 4])
    margin = Margin.learn(values, values, Scale(0, 4, 1, True, True))
    assert np.allclose(np.bincount(quantiles(margin, SCORES).astype(int)) / 2000, [5, 1, 0, 4])


@pytest.mark.parametrize(
    ("law", "scale"), [(stats.norm(3, 2), Scale()), (stats.lognorm(1), Scale(0))]
)
@pytest.mark.parametrize("censored", [False, True])
def test_tails_go_on_as_the_column_does(law, scale, censored):
    low, high = np.tile(law.ppf((np.arange(1000) + 0.5) / 1000), (2, 1))
    if censored:
        bottom, top = law.ppf([0.3, 0.8])
        low[:300], high[:300], low[800:], high[800:] = -np.inf, bottom, top, np.inf
    far = np.array([-4, -3.5, -1, 1.5, 3.5, 4])
    exact = law.ppf(stats.norm.cdf(far))
    assert np.allclose(quantiles(Margin.learn(low, high, scale), far), exact, rtol=0.02)


GRID = (np.arange(1000) + 0.5) / 1000


def test_a_few_values_under_a_detection_limit_do_not_absorb_the_censored_cells():
    low, high = np.tile(stats.lognorm(1).ppf(GRID), (2, 1))
    low[:297], high[:297] = -np.inf, high[300]
    drawn = quantiles(Margin.learn(low, high, Scale(0)), SCORES)
    assert stats.kstest(drawn, stats.lognorm(1).cdf).statistic < 0.005


@pytest.mark.parametrize(
    ("law", "zeros"), [(stats.lognorm(1), 1), (stats.lognorm(1), 450), (stats.expon(), 0)]
)
def test_an_upper_tail_takes_the_shape_of_the_positive_values(law, zeros):
    values, beyond = np.r_[np.zeros(zeros), law.ppf(GRID)], stats.norm.sf(4)
    exact = law.isf(beyond * len(values) / 1000)
    assert quantiles(Margin.learn(values, values, Scale(0)), [4]) == pytest.approx(exact, rel=0.15)


@pytest.mark.parametrize(("last", "goes_on"), [(30, True), (120, False)])
def test_a_falling_count_goes_on_and_a_ceiling_does_not(last, goes_on):
    values = np.repeat(np.arange(6.0), [100, 200, 250, 180, 90, last])
    assert Margin.learn(values, values, Scale(0, step=1, whole=True)).goes_on == (False, goes_on)


def test_a_threshold_between_counts_is_the_lower_count():
    values = np.repeat([0.0, 1, 2, 3], 25)
    margin = Margin.learn(values, values, Scale(0, step=1, whole=True))
    assert np.allclose(margin.observed(np.array([-0.5, 0, 1.9, 2.5, 7])), [0, 0.25, 0.5, 0.75, 1])


@pytest.mark.parametrize(("rows", "wild"), [(40, 1), (300, 1), (300, 3)])
@pytest.mark.parametrize("sign", [1, -1])
@pytest.mark.parametrize("law", [stats.lognorm(0.5), stats.norm(0, 1)])
def test_wild_values_neither_stretch_the_tail_nor_pile_up(law, sign, rows, wild):
    values = law.ppf((np.arange(rows) + 0.5) / rows)
    values[-wild:] = 2000 * np.arange(1, wild + 1) / wild
    values *= sign
    scale = Scale(0) if values.min() > 0 else Scale()
    drawn = quantiles(Margin.learn(values, values, scale), SCORES)
    assert drawn.mean() == pytest.approx(values.mean(), rel=0.15) and abs(drawn).max() < 4000
    assert (abs(drawn - sign * 2000) < 20).mean() < 0.1 / rows
