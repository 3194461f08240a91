"""Tables that each keep one kind of rule, with a check of it that owes nothing to gmcjax."""

import numpy as np
import pandas as pd

from gmcjax.rules.learning import learn_rules, rule_options
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.infer.schema import infer_schema

N = 500


def dates(rng):
    sent = pd.Timestamp("2023-03-01") + pd.to_timedelta(rng.integers(500, size=N), "D")
    paid = sent + pd.to_timedelta(rng.poisson(4, N), "D")
    closed = paid + pd.to_timedelta(rng.geometric(0.3, N) - 1, "D")
    t = pd.DataFrame({"sent": sent, "paid": paid, "closed": closed})
    return t, lambda t: (t.sent <= t.paid) & (t.paid <= t.closed)


def part_under_whole(rng):
    tries = 5 + rng.poisson(rng.gamma(3, 8, N))
    t = pd.DataFrame({"tries": tries, "hits": rng.binomial(tries, rng.beta(4, 0.7, N))})
    return t, lambda t: t.hits <= t.tries


def difference(rng):
    t = pd.DataFrame({"gross pay": rng.gamma(9, 300, N), "tax": rng.gamma(5, 40, N)}).round(2)
    t["net"] = (t["gross pay"] - t.tax).round(2)
    return t, lambda t: np.isclose(t.net, t["gross pay"] - t.tax)


def sum_of_items(rng):
    t = pd.DataFrame(rng.integers(4, size=(N, 4)), columns=[*"abcd"])
    return t.assign(score=t.sum(axis=1)), lambda t: t.score == t[[*"abcd"]].sum(axis=1)


def rounded_shares(rng):
    t = pd.DataFrame(100 * rng.dirichlet([3, 2, 2, 1], N), columns=[*"abcd"]).round(1)
    return t, lambda t: (t[[*"abcd"]].sum(axis=1) - 100).abs() < 0.2001


def two_units(rng):
    celsius = rng.normal(12, 8, N)
    t = pd.DataFrame({"celsius": celsius.round(1), "fahrenheit": (1.8 * celsius + 32).round(1)})
    return t, lambda t: (t.fahrenheit - 1.8 * t.celsius - 32).abs() < 0.1401


def product(rng):
    t = pd.DataFrame({"price": rng.gamma(4, 5, N).round(2), "amount": rng.poisson(20, N) + 1})
    t["cost"] = (t.price * t.amount).round(2)
    return t, lambda t: (t.cost - t.price * t.amount).abs() <= 0.005 * t.amount + 0.0051


def indicators(rng):
    t = pd.get_dummies(pd.Series(rng.choice([*"abc"], N, p=[0.5, 0.3, 0.2])), dtype=int)
    return t, lambda t: t[[*"abc"]].sum(axis=1) == 1


def band(rng):
    def group(x):
        return np.array(["young", "middle", "old"])[np.digitize(x, [30, 60])]

    age = rng.integers(18, 85, N)
    return pd.DataFrame({"age": age, "group": group(age)}), lambda t: t.group == group(t.age)


def look_up(rng):
    make = {f"m{k}": "xyz"[k % 3] for k in range(10)}
    t = pd.DataFrame({"model": rng.choice(list(make), N)})
    return t.assign(make=t.model.map(make)), lambda t: t.make == t.model.map(make)


def forbidden(rng):
    licence, trip = rng.choice(["yes", "no"], N), rng.choice(["bus", "car", "foot"], N)
    t = pd.DataFrame(
        {"licence": licence, "trip": np.where((licence == "no") & (trip == "car"), "bus", trip)}
    )
    return t, lambda t: (t.licence == "yes") | (t.trip != "car")


def steps(rng):
    monday = pd.Timestamp("2024-01-01") + pd.to_timedelta(7 * rng.integers(150, size=N), "D")
    t = pd.DataFrame({"dose": rng.integers(1, 80, N) / 4, "week": monday})
    return t, lambda t: (t.dose % 0.25 == 0) & (t.week.dt.day_of_week == 0)


def many_parts(rng):
    t = pd.DataFrame(rng.gamma(3, 40, (4 * N, 11)).round()).add_prefix("p")
    t = t.assign(fee=rng.poisson(0.1, len(t)))
    return t.assign(total=t.sum(axis=1)), lambda t: t.total == t.filter(regex="^p|fee").sum(axis=1)


def months_and_years(rng):
    month = rng.integers(240, size=N)
    return pd.DataFrame({"m": month, "y": month // 12}), lambda t: t.y == t.m // 12


def towns(rng):
    def where(town):
        return {"county": "c" + (town // 4).astype(str), "region": "r" + (town // 12).astype(str)}

    def holds(t):
        return (
            pd.DataFrame(where(t.town.str[1:].astype(int))).eq(t[["county", "region"]]).all(axis=1)
        )

    town = pd.Series(rng.integers(36, size=2 * N))
    return pd.DataFrame({"town": "t" + town.astype(str), **where(town)}), holds


KINDS = {
    months_and_years: ["identity"],
    dates: ["order", "order"],
    part_under_whole: ["order"],
    difference: ["identity"],
    sum_of_items: ["identity"],
    rounded_shares: ["identity"],
    two_units: ["identity"],
    product: ["product"],
    indicators: ["identity"],
    band: ["band"],
    look_up: ["look-up"],
    forbidden: ["forbidden pair"],
    steps: ["steps", "steps"],
}


def punched(table, rng, share=0.2):
    return table.mask(rng.random(table.shape) < share).assign(other=rng.normal(size=len(table)))


def schema_of(table, spec=None, **options):
    learned = parse_learned(spec)
    return learn_rules(infer_schema(table, learned), table, learned, *rule_options(options))
