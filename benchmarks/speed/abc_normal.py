"""ABC on the mean of 1000 normal values, against pyABC. Every simulation draws all 1000."""

from typing import Any

import numpy as np

from benchmarks.speed.worker import Task

EPSILON, YBAR, N = 0.5, 3.3883518580616596, 1000


def verdict(ess: float, simulations: int, theta: np.ndarray) -> dict[str, Any]:
    answer = f"mean {theta.mean():.3f}, sd {theta.std():.3f}, {simulations:,} simulations"
    return {"ess": float(ess), "answer": answer}


def by_gmcjax(sampler: str, draws: int) -> Task:
    import jax
    import numpyro.distributions as dist

    from gmcjax import abc

    def simulator(key: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        return params["theta"] + jax.random.normal(key, (N,))

    def judge(result: Any) -> dict[str, Any]:
        ess = min(result.diagnose().table["ess"].min(), result.distances.size)
        return verdict(ess, result.simulations, result.samples["theta"])

    problem = {"theta": dist.Normal(0, 10)}, simulator, np.full(N, YBAR)
    settings = {"summary": jax.numpy.mean, "epsilon": EPSILON, "draws": draws, "seed": 0}
    return Task(lambda: getattr(abc, sampler)(*problem, **settings), judge)


def compare() -> Task:
    import jax
    import numpyro.distributions as dist

    from gmcjax import abc

    def simulator(key: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        return params.get("theta", 3.4) + jax.random.normal(key, (N,))

    models = {"fixed": ({}, simulator), "free": ({"theta": dist.Normal(3.4, 0.2)}, simulator)}
    return Task(
        lambda: abc.compare(models, np.full(N, YBAR), summary=jax.numpy.mean, seed=0),
        lambda result: {"answer": f"P(fixed) = {result.probabilities['fixed']:.3f}"},
    )


def by_pyabc(draws: int) -> Task:
    """One generation at the final tolerance, which is rejection sampling."""
    import pyabc

    rng = np.random.default_rng(0)

    def sample() -> Any:
        run = pyabc.ABCSMC(
            lambda params: {"mean": rng.normal(params["theta"], 1, N).mean()},
            pyabc.Distribution(theta=pyabc.RV("norm", 0, 10)),
            lambda simulated, observed: abs(simulated["mean"] - observed["mean"]),
            population_size=draws,
            eps=pyabc.ListEpsilon([EPSILON]),
            sampler=pyabc.sampler.SingleCoreSampler(),
        )
        run.new("sqlite://", {"mean": YBAR})
        history = run.run(max_nr_populations=1)
        return *history.get_distribution(), history.total_nr_simulations

    def judge(result: Any) -> dict[str, Any]:
        table, weights, simulations = result
        return verdict(1 / np.sum(weights**2), simulations, table["theta"].to_numpy())

    return Task(sample, judge)
