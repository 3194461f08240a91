"""Is the verdict calibrated? Needs statsmodels.

Runs that are cut short should fail it where their imputations are biased, and intervals should
cover where it passes. Without the regression layer it should name the columns of an interaction.
"""

import numpy as np
import pandas as pd
from study import replicates
from validity import DESIGNS, Design, Rng, Tables, covariates, replicate, summarise

LENGTHS = (16, 32, 64, None)


def sparse(rng: Rng) -> Tables:
    """Two close measurements, of which most rows have only one. Chains move slowly here."""
    t = covariates(rng, 1000, "xw")
    t["y"] = (t.x + rng.normal(0, 0.3, 1000) > 0.5).astype(int)
    which = rng.choice(3, 1000, p=[0.2, 0.4, 0.4])
    return t, t.assign(x=t.x.mask(which == 1), y=t.y.mask(which == 2))


def tail(rng: Rng) -> Tables:
    """The outcome is missing wherever its cause is in the top third."""
    t = covariates(rng, 1000, "xw")
    t["y"] = 0.9 * t.x + rng.normal(0, 0.4, 1000)
    return t, t.assign(y=t.y.mask(t.x > 0.43))


CUT_SHORT = {
    "sparse": Design(sparse, "x ~ y", {"y": 1.5763}),  # E(x | y = 1) - E(x | y = 0)
    "tail": Design(tail, "y ~ x", {"x": 0.9}),
    "curves": DESIGNS["curves"]._replace(truth={"a:b": 0.35}),
    "dropout": DESIGNS["dropout"]._replace(truth={"visit": 0.2}),
}
INTERACTIONS = {"modifier": ["arm", "x", "y"], "curves": ["a", "b", "y"]}


def names_all(verdict: str, columns: list[str]) -> bool:
    lines = (line.replace(":", "").split() for line in verdict.splitlines() if "misses the" in line)
    return any(set(columns) <= set(words) for words in lines)


def main() -> None:
    seeds = replicates(__doc__, 20)
    for name, design in CUT_SHORT.items():
        found = {}
        for sweeps in LENGTHS:
            rows = pd.concat(replicate(design, seed, sweeps=sweeps) for seed in seeds)
            figures = summarise(rows).iloc[0][["bias in se", "coverage", "positive"]]
            passed = rows.coverage[rows.positive].mean() if rows.positive.any() else np.nan
            found[f"{sweeps or 'default'} sweeps"] = {**figures, "coverage if positive": passed}
        print(f"{name}\n{pd.DataFrame(found).T.round(2).to_string()}\n", flush=True)
    for name, columns in INTERACTIONS.items():
        rows = pd.concat(replicate(DESIGNS[name], seed, terms=False).head(1) for seed in seeds)
        named = np.mean([names_all(verdict, columns) for verdict in rows.verdict])
        print(f"{name}, terms=False: positive {rows.positive.mean():.2f}, named {named:.2f}")


if __name__ == "__main__":
    main()
