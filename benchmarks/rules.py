"""Rules between columns: the bias of pooled analyses, false rules, and the search's time.

python -m benchmarks.rules bias false time
"""

import argparse
import time
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import gmcjax as gx
from benchmarks.scale import mixed_table
from benchmarks.study import as_pair, mean_of, slopes
from gmcjax.rules.learning import describe_rules, learn_rules
from gmcjax.tables.declared import LearnedSpec
from gmcjax.tables.infer.schema import infer_schema


def patients(rng: np.random.Generator, n: int) -> pd.DataFrame:
    """Two dates in order, a total of two costs, and a part under its whole."""
    age = rng.normal(size=n)
    stay = rng.geometric(expit(-1.5 - 0.4 * age)) - 1
    admitted = pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(600, size=n), "D")
    care, drugs = (
        rng.gamma(5, (60 + 8 * stay) * np.exp(0.1 * age)),
        rng.gamma(3, 70 * np.exp(0.3 * age)),
    )
    t = pd.DataFrame(
        {"age": age, "admitted": admitted, "care": care.round(), "drugs": drugs.round()}
    )
    t = t.assign(left=admitted + pd.to_timedelta(stay, "D"), total=t.care + t.drugs)
    return t.assign(covered=(t.drugs * rng.beta(3, 1, n)).round())


def analyse(t: pd.DataFrame) -> tuple[dict[str, float], dict[str, float]]:
    stay = (t.left - t.admitted).dt.days
    found = {f"mean {name}": mean_of(t[name]) for name in ("care", "drugs", "total", "covered")}
    found |= {"mean stay": mean_of(stay), "stay on age": slopes(stay, t.age)[0]}
    found |= {"total on age": slopes(t.total, t.age)[0], "care on stay": slopes(t.care, stay)[0]}
    return as_pair(found | {"covered on drugs": slopes(t.covered, t.drugs)[0]})


def bias(replicates: int) -> None:
    truth, rows = pd.Series(analyse(patients(np.random.default_rng(10**6), 10**6))[0]), []
    for seed in range(replicates):
        whole = patients(rng := np.random.default_rng(seed), 500)
        chance = expit(-1.2 + 0.6 * whole.age)
        gaps = {k: whole[k].mask(rng.random(len(whole)) < chance) for k in whole if k != "age"}
        pooled = gx.impute(whole.assign(**gaps), m=10, seed=seed, progress=False).pool(analyse)
        complete, variance = map(pd.Series, analyse(whole))
        found = {
            "error": pooled.estimate - complete,
            "coverage": pooled.low.le(truth) & pooled.high.ge(truth),
            "without gaps": (complete - truth).abs() < 1.96 * variance**0.5,
        }
        rows.append(pooled.assign(**found))
    each = pd.concat(rows).groupby(level=0, sort=False)
    figures = {"bias in se": each.error.mean(), "its noise": each.error.sem()}
    table = pd.DataFrame(figures).div(each.se.mean(), axis=0)
    print(table.join(each[["coverage", "without gaps"]].mean()).round(2).to_string())


def unruled(rng: np.random.Generator) -> pd.DataFrame:
    """Correlated columns of many kinds, with 30 to 3,000 rows."""
    n, d = round(30 * 100 ** rng.random()), rng.integers(3, 16)
    loading = rng.uniform(-0.9, 0.9, d)
    z = loading * rng.normal(size=(n, 1)) + np.sqrt(1 - loading**2) * rng.normal(size=(n, d))
    kinds = [
        lambda x: x,
        lambda x: (rng.uniform(20, 200) + rng.uniform(5, 30) * x).round(1),
        lambda x: np.exp(rng.uniform(0, 4) + rng.uniform(0.3, 1) * x).round(2),
        lambda x: rng.poisson(np.exp(rng.uniform(0, 3) + 0.5 * x)),
        lambda x: 1 + np.digitize(x, [-1.3, -0.5, 0.4, 1.2]),
        lambda x: 1 * (x > rng.uniform(-1, 1)),
        lambda x: np.array([*"abcd"])[
            (x * np.arange(4)[:, None] / 2 + rng.gumbel(size=(4, n))).argmax(0)
        ],
    ]
    table = pd.DataFrame({f"v{j}": kinds[rng.integers(len(kinds))](x) for j, x in enumerate(z.T)})
    return table.mask(rng.random(table.shape) < rng.uniform(0, 0.3))


def search(table: pd.DataFrame) -> tuple[pd.DataFrame, float]:
    schema, start = infer_schema(table), time.perf_counter()
    return describe_rules(learn_rules(schema, table, LearnedSpec())), time.perf_counter() - start


def false_rules(tables: int) -> None:
    found = [
        search(unruled(np.random.default_rng(seed)))[0].rule.tolist() for seed in range(tables)
    ]
    print(f"{sum(map(bool, found))} of {tables} tables have a rule:", *filter(None, found))


def times() -> None:
    for rows, columns in [(5000, 200), (1_000_000, 20)]:
        seconds = search(mixed_table(rows, columns))[1]
        print(f"{rows:,} rows of {columns} columns: {seconds:.1f} s", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("studies", nargs="+", choices=["bias", "false", "time"])
    parser.add_argument("--replicates", type=int, default=40)
    parser.add_argument("--tables", type=int, default=1000)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", gx.GmcjaxWarning)
    if "bias" in arguments.studies:
        bias(arguments.replicates)
    if "false" in arguments.studies:
        false_rules(arguments.tables)
    if "time" in arguments.studies:
        times()
