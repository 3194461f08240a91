"""Are synthetic rows nearer to members than to strangers? python -m benchmarks.disclosure

A row is near somebody if it is within a month of their birth and half a centimetre of their height.
"""

import warnings

import numpy as np
import pandas as pd

import gmcjax as gx
from benchmarks.timing import markdown
from tests.gmc.panels import near, patients, with_numeric_key

SEEDS = 3
PANELS = {
    "12 people, 80 visits": lambda seed: patients(seed, 12, 80),
    "800 people, 3 visits": lambda seed: patients(seed, 800, 3),
    "120 people, 8 visits, a numeric key, shuffled": lambda seed: with_numeric_key(
        patients(seed, 120, 8)
    ),
}


def shares(real: pd.DataFrame, strangers: pd.DataFrame) -> list[float]:
    fake = gx.fit_gmc(real, seed=0).simulate(40_000, seed=0)
    return [fake.chart.isin(real.chart).mean(), near(fake, real), near(fake, strangers)]


def jobs() -> str:
    rng = np.random.default_rng(0)
    job, age = rng.integers(30, size=1200), rng.integers(18, 66, 1200)
    pay = rng.normal(0, 2, 30)[job] + age / 20 + rng.normal(size=1200)
    real = pd.DataFrame({"job": [f"j{k}" for k in job], "age": age, "pay": pay})
    fake = gx.fit_gmc(real, seed=0).simulate(40_000, seed=0)
    truth, made = (table.groupby("job").pay.mean() for table in (real, fake))
    return (
        f"{made.index.isin(truth.index).sum()} of 30 jobs keep their labels. Their mean pay, whose "
        f"sd is {truth.std():.2f}, is off by {(made - truth).abs().mean():.2f} on average."
    )


if __name__ == "__main__":
    warnings.simplefilter("ignore", gx.ConvergenceWarning)
    rows = []
    for name, make in PANELS.items():
        found = np.mean([shares(make(seed), make(SEEDS + seed)) for seed in range(SEEDS)], 0)
        rows.append([name, *(f"{share:.1%}" for share in found)])
    print(markdown(["Panel", "Real ids", "Near a member", "Near a stranger"], rows))
    print(f"\n{jobs()}")
