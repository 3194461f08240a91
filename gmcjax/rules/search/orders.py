"""Columns of which one never exceeds the other, though their spread and relation say it would."""

from collections.abc import Iterator, Mapping
from itertools import permutations

import numpy as np
from jaxtyping import Float
from scipy.special import ndtr, ndtri

from gmcjax.rules.kinds import Cells, Relation
from gmcjax.rules.relations import name
from gmcjax.rules.variables import Values, Variable

FIRST_ROWS = 50  # These few rule out most pairs.
FEWEST_ROWS = 10
TIGHTEST = 0.9999  # Correlation.


def find_orders(
    sample: Cells, cells: Cells, variables: Mapping[str, Variable]
) -> Iterator[Relation]:
    """Yield the orders, the tightest first: so each comes after any two from which it follows."""
    labels = [k for k in sample if variables[k].levels is None and np.isfinite(sample[k]).any()]
    if len(labels) < 2:
        return
    x = np.array([sample[k] for k in labels])
    first = x[:, :: -(-x.shape[1] // FIRST_ROWS)]
    possible = ~(first[:, None] > first).any(2) & (np.nanmax(x, 1)[:, None] > np.nanmin(x, 1))
    found = []
    for a, b in permutations(range(len(labels)), 2):
        low, high = labels[a], labels[b]
        if not possible[a, b] or variables[low].scale != variables[high].scale:
            continue
        if (x[a] > x[b]).any() or (cells[low] > cells[high]).any():
            continue
        if (both := np.isfinite(x[a] + x[b])).sum() < FEWEST_ROWS:
            continue
        rows = int(np.isfinite(cells[low] + cells[high]).sum())
        # The rows outside the sample would only add to the evidence of a slight misfit.
        expected = _expected_breaches(x[a, both], x[b, both])
        ties = _expected_breaches(x[a, both], x[b, both], ties=True) - expected
        strict = ties > np.log(rows) + FEWEST_ROWS and not (cells[low] == cells[high]).any()
        step = min(variables[low].step, variables[high].step)
        rule = Relation(
            text=f"{name(high)} {'>' if strict else '>='} {name(low)}",
            kind="order",
            columns=(low, high),
            rows=rows,
            log_chance=float(np.log(len(labels) * (len(labels) - 1)) - expected),
            expression=f"{name(high)} - {name(low)}",
            low=strict * step / 2,
            high=np.inf,
        )
        found.append((float((x[b] - x[a])[both].mean()), rule))
    yield from (rule for _, rule in sorted(found, key=lambda own: own[0]))


def _expected_breaches(a: Values, b: Values, ties: bool = False) -> float:
    """Return in how many rows a would exceed b, under a Gaussian copula with their margins."""
    n, scores = len(a), [_scores(a), _scores(b)]
    if not all(map(np.ptp, scores)):
        return 0.0
    rho = min(np.corrcoef(scores)[0, 1], TIGHTEST)
    own = ndtri((np.arange(n) + 0.5) / n)
    below = np.searchsorted(np.sort(b), np.sort(a), "right" if ties else "left") / n
    return float(ndtr((ndtri(below) - rho * own) / np.sqrt(1 - max(rho, -TIGHTEST) ** 2)).sum())


def _scores(x: Values) -> Float[np.ndarray, " row"]:
    ordered = np.sort(x)
    ranks = np.searchsorted(ordered, x) + np.searchsorted(ordered, x, "right")
    return ndtri(ranks / (2 * len(x)))
