"""Exact simulation, by `CopulaModel.simulate` and by statsmodels' copulas, of the same models."""

from itertools import combinations

from benchmarks.speed.worker import Task

# Each margin for gmcjax, then its name and parameters in SciPy.
MARGINS = {
    "normal": ({"dist": "Normal", "loc": 1, "scale": 2}, "norm", (1, 2)),
    "lognormal": ({"dist": "LogNormal", "loc": 0, "scale": 0.5}, "lognorm", (0.5,)),
    "exponential": ({"dist": "Exponential", "rate": 2}, "expon", (0, 0.5)),
    "gamma": ({"dist": "Gamma", "concentration": 2.5, "rate": 2}, "gamma", (2.5, 0, 0.5)),
    "beta": ({"dist": "Beta", "concentration1": 2, "concentration0": 5}, "beta", (2, 5)),
    "t": ({"dist": "StudentT", "df": 5, "loc": 0, "scale": 1}, "t", (5,)),
    "poisson": ({"dist": "Poisson", "rate": 4}, "poisson", (4,)),
    "nbinom": ({"dist": "NegativeBinomial", "total_count": 3, "probs": 0.5}, "nbinom", (3, 0.5)),
}
RHO, DF, THETA = 0.5, 4, 2


def by_gmcjax(copula: str, margins: list[str], rows: int) -> Task:
    from gmcjax import CopulaModel

    spec = {f"V{k}": MARGINS[margin][0] for k, margin in enumerate(margins)}
    rho = {f"rho_{a}_{b}": RHO for a, b in combinations(spec, 2)}
    params = {"gaussian": rho, "student_t": {**rho, "df": DF}}.get(copula, {"theta": THETA})
    model = CopulaModel({**spec, "copula": {"class": copula, "vars": list(spec), **params}})
    return Task(lambda: model.simulate(rows, seed=0))


def by_statsmodels(copula: str, margins: list[str], rows: int) -> Task:
    import numpy as np
    from scipy import stats
    from statsmodels.distributions.copula import api as sm

    matrix = RHO + (1 - RHO) * np.eye(len(margins))
    params = {"gaussian": [matrix], "student_t": [matrix, DF]}.get(copula, [THETA])
    tie = getattr(sm, f"{copula.title().replace('_', '')}Copula")(*params, k_dim=len(margins))
    laws = [getattr(stats, name)(*values) for _, name, values in map(MARGINS.get, margins)]
    model = sm.CopulaDistribution(tie, laws)
    return Task(lambda: model.rvs(rows, rng=0))
