"""Rows per second of `CopulaModel.simulate` and of statsmodels' copula samplers, warm.

Both draw the same models. Each figure is the best of three runs of a million rows.
"""

from collections.abc import Callable
from itertools import combinations
from typing import Any

import numpy as np
from frugal_clock import clock
from scipy import stats
from statsmodels.distributions.copula import api as sm

import gmcjax as gx
from gmcjax.parallel import core_count

ROWS = 1_000_000
MARGINS = {
    "normal": ({"dist": "Normal", "loc": 1, "scale": 2}, stats.norm(1, 2)),
    "lognormal": ({"dist": "LogNormal", "loc": 0, "scale": 0.5}, stats.lognorm(0.5)),
    "exponential": ({"dist": "Exponential", "rate": 2}, stats.expon(scale=0.5)),
    "gamma": ({"dist": "Gamma", "concentration": 2.5, "rate": 2}, stats.gamma(2.5, scale=0.5)),
    "beta": ({"dist": "Beta", "concentration1": 2, "concentration0": 5}, stats.beta(2, 5)),
}
PLAIN, SKEWED = ["normal", "lognormal", "exponential"], ["normal", "gamma", "beta"]
CASES = [
    ("gaussian", [*PLAIN, "normal", "lognormal"]),
    ("gaussian", SKEWED),
    ("student_t", ["normal"] * 5),
    ("student_t", SKEWED),
    *((name, margins) for name in ("clayton", "gumbel", "frank") for margins in (PLAIN, SKEWED)),
]


def copulas(name: str, size: int) -> tuple[dict[str, Any], Any]:
    """Return one copula's parameters for gmcjax, and the same copula in statsmodels."""
    rho = {f"rho_V{i}_V{j}": 0.5 for i, j in combinations(range(size), 2)}
    matrix = (np.eye(size) + 1) / 2
    if name == "gaussian":
        return rho, sm.GaussianCopula(matrix, k_dim=size)
    if name == "student_t":
        return {**rho, "df": 4}, sm.StudentTCopula(matrix, df=4, k_dim=size)
    return {"theta": 2}, getattr(sm, f"{name.title()}Copula")(2, k_dim=size)


def seconds(draw: Callable[[], Any]) -> float:
    start = clock()
    draw()
    return clock() - start


def compare(name: str, margins: list[str]) -> str:
    spec = {f"V{k}": MARGINS[margin][0] for k, margin in enumerate(margins)}
    params, theirs = copulas(name, len(margins))
    model = gx.CopulaModel({**spec, "copula": {"class": name, "vars": list(spec), **params}})
    peer = sm.CopulaDistribution(theirs, [MARGINS[margin][1] for margin in margins])
    first, *warm = (seconds(lambda: model.simulate(ROWS, seed=0)) for _ in range(4))
    ours = min(warm)
    other = min(seconds(lambda: peer.rvs(ROWS, rng=0)) for _ in warm)
    cells = [name, ", ".join(margins), f"{first:.1f}", f"{ours:.3f}", f"{other:.2f}"]
    return f"| {' | '.join(cells)} | {other / ours:.1f} |"


if __name__ == "__main__":
    print(f"{core_count()} cores. Seconds for {ROWS:,} rows.")
    print("| Copula | Margins | First call | Warm | statsmodels | Ratio |\n" + "|---" * 6 + "|")
    for case in CASES:
        print(compare(*case), flush=True)
