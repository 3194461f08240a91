from itertools import combinations, permutations

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from benchmarks.scoreboard import __main__ as scoreboard
from benchmarks.scoreboard import tools
from benchmarks.scoreboard.report import report
from benchmarks.scoreboard.scores import score
from benchmarks.scoreboard.tables import RECIPES, digest, select

NUMBERS = {"x": {"kind": "continuous"}, "y": {"kind": "continuous"}}
LEVELS = {name: {"kind": "nominal", "levels": ["a", "None", "c"]} for name in "xy"}


def tied(rng, rows, shape):
    x, noise = rng.normal(size=(2, rows))
    if shape == "levels":
        labels, codes = np.array(LEVELS["x"]["levels"]), rng.integers(3, size=rows)
        return pd.DataFrame({"x": labels[codes], "y": labels[codes - 1]})
    return pd.DataFrame({"x": x, "y": {"falling": -x, "curved": x**2}[shape] + 0.2 * noise})


def scored(truth, kinds, fills):
    """Remove the second half of the rows, and put each of `fills` in its place."""
    kept = truth[: len(truth) // 2]
    completed = [pd.concat([kept, fill], ignore_index=True) for fill in fills]
    return score(truth, kept.reindex(truth.index), kinds, completed)


def assert_mean(values, expected):
    assert abs(np.mean(values) - expected) < 5 * stats.sem(values)


@pytest.mark.parametrize("m", [2, 10])
def test_loss_and_coverage_of_exact_draws_do_not_depend_on_m(m):
    rng, results, sd = np.random.default_rng(0), [], 0.5
    for _ in range(20):
        x = rng.normal(size=2000) * np.sqrt(1 - sd**2)
        truth, *fills = (
            pd.DataFrame({"x": x, "y": x + sd * rng.normal(size=2000)}) for _ in range(m + 1)
        )
        holes = truth.assign(y=truth["y"][:1000])
        results.append(score(truth, holes, NUMBERS, [holes.fillna(fill) for fill in fills]))
    # A normal's expected CRPS is proportional to its sd, and the hot deck's sd is 1.
    assert_mean([result["loss"] for result in results], sd)
    assert_mean([result["coverage"] for result in results], 0.8)
    assert np.isnan(results[0]["pair_loss"])


@pytest.mark.parametrize("shape", ["falling", "curved", "levels"])
def test_shuffling_each_cells_draws_costs_only_the_pair_loss(shape):
    rng, kinds, m, rows = (
        np.random.default_rng(0),
        LEVELS if shape == "levels" else NUMBERS,
        5,
        1000,
    )
    before, after = [], []
    for _ in range(12):
        truth, fills = tied(rng, 2 * rows, shape), [tied(rng, rows, shape) for _ in range(m)]
        shuffled = [pd.DataFrame(t, columns=["x", "y"]) for t in rng.permuted(fills, axis=0)]
        before.append(scored(truth, kinds, fills))
        after.append(scored(truth, kinds, shuffled))
    before, after = pd.DataFrame(before), pd.DataFrame(after)
    np.testing.assert_allclose(after["loss"], before["loss"])
    rise = after["pair_loss"] - before["pair_loss"]
    assert rise.mean() > 5 * rise.sem()
    # A shuffle leaves one pair in m as it was, so it takes at most the whole gain.
    assert rise.mean() < before["pair_gain"].mean()


@pytest.mark.parametrize("shape", ["curved", "levels"])
def test_a_hot_deck_has_no_skill_and_the_truth_no_loss(shape):
    rng, kinds, results = np.random.default_rng(0), LEVELS if shape == "levels" else NUMBERS, []
    for _ in range(12):
        truth = tied(rng, 600, shape)
        decks = [truth[:300].apply(lambda cells: rng.choice(cells, 300)) for _ in range(4)]
        results.append(scored(truth, kinds, decks))
    for figure, expected in {"loss": 1, "pair_loss": 1, "pair_gain": 0}.items():
        assert_mean([result[figure] for result in results], expected)
    perfect = scored(truth, kinds, [truth[300:]] * 4)
    assert [perfect[k] for k in ("loss", "pair_loss", "pair_gain")] == pytest.approx([0, 0, 0])


def test_pair_scores_equal_their_definitions():
    rng, m = np.random.default_rng(0), 5
    truth, *fills = (pd.DataFrame(t) for t in rng.integers(3, size=(m + 1, 20, 3)))
    holes = truth.mask(rng.random(truth.shape) < 0.5)
    kinds = {name: {"kind": "nominal", "levels": [0, 1, 2]} for name in truth}

    def kernel(row, name):
        shares = np.bincount(holes[name].dropna().astype(int), minlength=3) / holes[name].count()
        features = np.eye(3)[[table.loc[row, name] for table in (*fills, truth)]] - shares
        return features @ features.T / (1 - shares @ shares)

    deck = paired = unpaired = 0
    for row, gaps in holes.isna().iterrows():
        for p, q in combinations([kernel(row, name) for name in truth.columns[gaps]], 2):
            own = p[m, m] * q[m, m]
            orders = list(permutations(range(m), 4))
            deck += own
            paired += own + np.mean(
                [p[a, b] * q[a, b] - 2 * p[a, m] * q[a, m] for a, b, _, _ in orders]
            )
            unpaired += own + np.mean(
                [p[a, b] * q[c, d] - 2 * p[a, m] * q[c, m] for a, b, c, d in orders]
            )
    result = score(truth, holes, kinds, [holes.fillna(fill) for fill in fills])
    assert result["pair_loss"] == pytest.approx(paired / deck)
    assert result["pair_gain"] == pytest.approx((unpaired - paired) / deck)


def test_invalid_fills_and_changed_cells_are_counted():
    kinds = {"n": {"kind": "count"}, "x": LEVELS["x"]}
    truth = pd.DataFrame({"n": range(6), "x": ["a", "None", "c"] * 2})
    holes = truth[:3].reindex(truth.index)
    bad = pd.DataFrame({"n": [9, 1, 2, -1, 2.5, None], "x": ["a", "None", "c", "a", "None", "z"]})
    result = score(truth, holes, kinds, [truth, bad])
    assert (result["invalid"], result["changed"]) == (4, 1)
    with pytest.raises(ValueError, match="two imputations"):
        score(truth, holes, kinds, [truth])
    with pytest.raises(ValueError, match="rows and columns"):
        score(truth, holes, kinds, [truth, truth[:3]])


def test_the_held_out_third_is_the_seeded_one_and_stays_shut():
    wide = sorted(select(["development", "held-out"]))
    drawn = set(np.random.default_rng(0).permutation(wide)[:11])
    assert (len(wide), set(select(["held-out"]))) == (33, drawn)
    assert set(select(["all"])) == set(RECIPES) - drawn
    sources = [recipe["source"] for recipe in RECIPES.values() if "source" in recipe]
    assert len(set(sources)) == len(sources)


def test_peers_run_once_for_each_version_of_a_table(tmp_path, monkeypatch):
    (folder := tmp_path / "frogs").mkdir()
    for name in ("truth.csv", "holes.csv", "kinds.json"):
        (folder / name).write_text("first")
    ran, losses = [], {"gmcjax": 0.45, "mice": 0.6, "mice-cart": 0.5}

    def trial(tool, folder, m, seed, timeout):
        ran.append(tool.name)
        row = {"table": folder.name, "digest": digest(folder), "tool": tool.name, "version": "1.10"}
        row |= {"m": m, "seed": seed, "failure": "", "loss": losses[tool.name], "wall": 1, "cpu": 1}
        return row | ({"verdict": float(seed == 1)} if tool.name == "gmcjax" else {})

    def run(*words):
        ran.clear()
        words = ["--results", str(tmp_path / "results.csv"), "--seeds", "1", "2", *words]
        results = scoreboard.run([folder], scoreboard.parser().parse_args(words))
        return set(ran), report(results)

    monkeypatch.setattr(tools, "find", lambda name, _: tools.Tool(name, "1.10", []))
    monkeypatch.setattr(tools, "trial", trial)
    reusing = "--tools", *losses, "--reuse-peers"
    first, second = run(*reusing), run(*reusing)
    assert (first[0], second[0]) == (set(losses), {"gmcjax"})
    assert "| frogs | 0.450 | 0.600 | 0.500 | 0.900 | 1 of 2 |" in first[1]
    assert second[1] == first[1] == report(scoreboard.read_results(tmp_path / "results.csv"))
    assert run("--tools", *losses)[0] == run(*reusing, "-m", "5")[0] == set(losses)

    (folder / "holes.csv").write_text("second")
    assert run("--tools", "gmcjax", "mice", "--reuse-peers")[0] == {"gmcjax", "mice"}
    assert "mice-cart" not in report(scoreboard.read_results(tmp_path / "results.csv"))
