from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import gmcjax as gx
from gmcjax.gmc.checks import misfit
from gmcjax.gmc.checks.misfit import Tables, compare, misfits

LABELS = ["a", "b", "c", "y"]


def simulated(seed, product, modelled=0.0, square=0.0, share=0.4, n=1000):
    """Gaps in y, more where a is high, are filled by a model with the `modelled` product."""
    rng = np.random.default_rng(seed)

    def outcome(x, product, square=0.0):
        a, b, c = np.moveaxis(x, -2, 0)
        return 0.5 * a + product * a * b + square * (c**2 - 1) + rng.normal(size=a.shape)

    x, again = rng.normal(size=(3, n)), rng.normal(size=(20, 3, n))
    gaps, same = rng.random(n) < 2 * share * expit(2 * x[0]), np.tile(x, (20, 1, 1))
    y = np.where(gaps, outcome(same, modelled), outcome(x, product, square))
    return Tables(
        np.hstack([same, y[:, None]]),
        np.hstack([again, outcome(again, modelled)[:, None]]),
        np.vstack([np.ones((3, n), bool), ~gaps]),
        np.arange(4),
    )


def of(fit):
    return misfits(fit._training.chains, fit._posterior, fit.schema.modelled)


def test_a_lost_interaction_is_grave_and_named():
    first = compare(simulated(0, 0.4), LABELS)[0]
    assert first.grave and set(first.columns) == {"a", "b", "y"}
    assert "interaction" in first.sentence and "biased" in first.sentence


def test_a_lost_curve_is_grave_and_named():
    first = compare(simulated(0, 0, square=-0.3), LABELS)[0]
    assert first.grave and first.columns == ("y", "c")
    assert "the curve of y in c" in first.sentence


@pytest.mark.parametrize("product", [0.0, 0.5])
def test_a_right_model_is_seldom_blamed_for_cells_missing_at_random(product):
    """Its parameters are the true ones, so that the p-values of 16 tests are at face value."""
    found = [compare(simulated(seed, product, product, n=400), LABELS) for seed in range(60)]
    assert np.mean([any(m.grave for m in own) for own in found]) <= 16 * misfit.LEVEL


def test_a_misfit_without_gaps_is_only_a_note():
    found = compare(simulated(0, 0.4, share=0), LABELS)
    assert set(found[0].columns) == {"a", "b", "y"} and "Synthetic" in found[0].sentence
    assert not any(m.grave for m in found)


def test_a_slight_misfit_in_a_long_table_is_passed_over(monkeypatch):
    tables = simulated(0, 0.04, n=40_000)
    assert compare(tables, LABELS) == []
    monkeypatch.setattr(misfit, "LEAST_SLOPE", 0.005)
    assert compare(tables, LABELS)[0].grave


def test_constant_and_repeated_columns_hide_nothing():
    completed, replicated, seen, _ = simulated(0, 0.4)
    stacks = (np.hstack([x, x[:, 2:3], 0 * x[:, :1]]) for x in (completed, replicated))
    tables = Tables(*stacks, seen[[0, 1, 2, 3, 2, 2]], np.arange(6))
    assert set(compare(tables, [*LABELS, "copy", "zero"])[0].columns) == {"a", "b", "y"}


def test_a_gaussian_copula_misses_an_interaction_with_a_level():
    rng, n = np.random.default_rng(0), 800
    x, w, noise = rng.normal(size=(3, n))
    arm = rng.choice(["none", "pill", "diet"], n, p=[0.4, 0.35, 0.25])
    y = np.where(rng.random(n) < expit(w - 0.5), np.nan, 1.5 * (arm == "pill") * x + w + noise)
    table = pd.DataFrame({"arm": arm, "x": np.exp(x), "w": w, "y": y})
    fit = gx.fit_gmc(table, seed=0, components=1, chains=2, sweeps=100)
    found = of(fit)
    assert found[0].grave and set(found[0].columns) == {"arm", "x", "y"}
    assert found == of(fit)


def test_the_mixture_suits_a_table_of_five_kinds(fit):
    assert not any(m.grave for m in of(fit))


def test_completed_tables_hold_the_observed_cells_and_the_fills(fit, gappy):
    tables = misfit._tables(fit._training.chains, fit._posterior, fit.schema.modelled)
    assert (tables.seen == gappy.notna().to_numpy().T[tables.column]).all()
    for name in ["x", "spend", "visits"]:
        v = list(tables.column).index(gappy.columns.get_loc(name))
        scores, seen = tables.completed[:, v], tables.seen[v]
        assert gappy[name].corr(pd.Series(scores[0]), "spearman") > 0.999
        assert not np.ptp(scores[:, seen], axis=0).any() and scores[:, ~seen].std(0).mean() > 0.1
    for v in np.flatnonzero(tables.column == gappy.columns.get_loc("town")):
        assert gappy.town[tables.seen[v] & (tables.completed[0, v] == 1)].nunique() == 1


def test_the_work_is_bounded_and_goes_to_the_gaps(fit, gappy, monkeypatch):
    monkeypatch.setattr(misfit, "MOST_ROWS", 300)
    monkeypatch.setattr(misfit, "MOST_VARIABLES", 3)
    tables = misfit._tables(fit._training.chains, fit._posterior, fit.schema.modelled)
    assert tables.completed.shape[1:] == (3, 300)
    assert "visits" in gappy.columns[tables.column]


def test_a_column_that_keeps_empty_cells_is_left_out(fit, gappy):
    chains, j = fit._training.chains, gappy.columns.get_loc("y")
    skipped = replace(chains, wanted=chains.wanted | {j: chains.wanted[j][1:]})
    tables = misfit._tables(skipped, fit._posterior, fit.schema.modelled)
    assert set(tables.column) == set(range(gappy.shape[1])) - {j}
