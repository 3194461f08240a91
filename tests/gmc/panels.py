"""Made-up patients, each with several visits."""

import numpy as np
import pandas as pd


def patients(seed, people, visits):
    rng = np.random.default_rng(seed)
    male, level = rng.random(people) < 0.4, rng.normal(size=people)
    each = pd.DataFrame(
        {
            "chart": [f"K{k}" for k in 10_000 + rng.choice(90_000, people, replace=False)],
            "born": pd.Timestamp("1950") + pd.to_timedelta(rng.integers(15_000, size=people), "D"),
            "height": (165 + 12 * male + rng.normal(0, 7, people)).round(1),
            "sex": np.where(male, "m", "f"),
        }
    )
    who = np.arange(people).repeat(visits)
    rows = each.iloc[who].reset_index(drop=True).assign(visit=np.tile(np.arange(visits), people))
    weight = rows.height - 95 + 9 * level[who] + rng.normal(0, 5, len(who))
    return rows.assign(weight=weight.round(1))


def with_numeric_key(table):
    return table.assign(chart=table.chart.str[1:].astype(int)).sample(frac=1, random_state=0)


def near(rows, people):
    """Return the share of rows within a month and half a centimetre of somebody."""
    people = people.drop_duplicates(["born", "height"])
    days = abs(rows.born.to_numpy()[:, None] - people.born.to_numpy()) / np.timedelta64(1, "D")
    apart = abs(rows.height.to_numpy()[:, None] - people.height.to_numpy())
    return ((days < 30) & (apart < 0.5)).any(1).mean()
