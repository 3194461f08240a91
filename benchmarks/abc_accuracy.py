"""Error against time on the g-and-k distribution and on Lotka-Volterra, beside pyABC.

    python -m benchmarks.abc_accuracy [--peer PYTHON_WITH_PYABC]
    python -m benchmarks.abc_accuracy --seeds 20

Each run has a fresh process with an empty cache and all cores. Its clock starts after imports.
With --seeds, the default smc runs on that many g-and-k data sets, and its verdicts are counted.
"""

import argparse
import json
import os
import sys
import time
from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.abc_problems import PROBLEMS, RANKS, VALUES, Problem, error, exact_draws, g_and_k
from benchmarks.timing import measure

PEER_SIMULATIONS = 100_000
BOTH = {"adjust": True, "learn_summaries": True}
SETTINGS: dict[str, dict[str, Any]] = {
    "quick": BOTH | {"draws": 700, "particles": 200, "max_simulations": 30_000},
    "default": {},
    "learned": BOTH,
}
Answer = tuple[np.ndarray, np.ndarray | None, int]  # Draws, their weights, and simulations.


def for_gmcjax(problem: Problem) -> tuple[dict[str, Any], Callable[..., Any]]:
    import jax
    import numpyro.distributions as dist

    def simulator(key: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        theta = [params[name] for name in problem.priors]
        return problem.summaries(jax.numpy, theta, jax.random.normal(key, (problem.noise,)))

    kinds = {"uniform": dist.Uniform, "lognormal": dist.LogNormal}
    return {name: kinds[kind](a, b) for name, (kind, a, b) in problem.priors.items()}, simulator


def by_gmcjax(problem: Problem, seed: int, options: dict[str, Any]) -> Callable[[], Answer]:
    from gmcjax import abc

    def run() -> Answer:
        result = abc.smc(*for_gmcjax(problem), problem.observed(seed), seed=seed, **options)
        return np.column_stack(list(result.samples.values())), None, result.simulations

    return run


def by_pyabc(problem: Problem, seed: int) -> Callable[[], Answer]:
    """With its adaptive distance, and its default sampler, which uses every core."""
    import pyabc

    generators: dict[int, np.random.Generator] = {}

    def simulator(params: dict[str, float]) -> dict[str, np.ndarray]:
        if os.getpid() not in generators:  # Forked workers must not share their noise.
            generators[os.getpid()] = np.random.default_rng()
        noise = generators[os.getpid()].standard_normal(problem.noise)
        return {"s": problem.summaries(np, [float(params[n]) for n in problem.priors], noise)}

    def run() -> Answer:
        laws = {name: pyabc.RV(*law) for name, law in problem.scipy_priors().items()}
        distance = pyabc.AdaptivePNormDistance(p=2)
        sampler = pyabc.ABCSMC(simulator, pyabc.Distribution(**laws), distance, 1000)
        sampler.new("sqlite://", {"s": problem.observed(seed)})
        history = sampler.run(max_total_nr_simulations=PEER_SIMULATIONS)
        table, weights = history.get_distribution()
        return table[list(problem.priors)].to_numpy(), weights, history.total_nr_simulations

    return run


def work(name: str, program: str, seed: int) -> None:
    problem = PROBLEMS[name]
    peer = program == "pyABC"
    run = by_pyabc(problem, seed) if peer else by_gmcjax(problem, seed, SETTINGS[program])
    start, cpu = time.perf_counter(), sum(os.times()[:4])
    answer = run()
    clocks = time.perf_counter() - start, sum(os.times()[:4]) - cpu
    print(json.dumps([*answer, *clocks], default=lambda x: x.tolist()))


def side_by_side(options: argparse.Namespace) -> None:
    os.environ["ABC_LOG_LEVEL"] = "ERROR"
    print(
        "| Problem | Program | Simulations | Error | Seconds | CPU seconds |\n" + "|---" * 6 + "|"
    )
    for name in options.problems:
        exact = exact_draws(PROBLEMS[name], PROBLEMS[name].observed(options.seed))
        for program in options.programs:
            python = options.peer if program == "pyABC" else sys.executable
            words = ["-m", __spec__.name, "--seed", str(options.seed), "--work", name, program]
            done = measure([python, *words], timeout=3600)
            if done.failure:
                sys.exit(f"{program} failed on {name}: {done.failure}")
            draws, weights, simulations, seconds, cpu = json.loads(done.output)
            figures = f"{error(np.array(draws), exact, weights):.2f} | {seconds:.1f} | {cpu:.1f}"
            print(f"| {name} | {program} | {simulations:,} | {figures} |", flush=True)


def count_verdicts(seeds: int) -> None:
    """The octiles are drawn directly from gamma spacings, which is far quicker than a sort."""
    import jax

    from gmcjax import abc

    shapes = np.diff(RANKS, prepend=0, append=VALUES + 1)

    def simulator(key: jax.Array, params: dict[str, jax.Array]) -> jax.Array:
        # Wilson and Hilferty's cube of a normal, which is all but exact at these shapes.
        root = 1 - 1 / (9 * shapes) + jax.random.normal(key, shapes.shape) / (3 * shapes**0.5)
        sums = (shapes * root**3).cumsum()
        z = jax.scipy.special.ndtri(sums[:-1] / sums[-1])
        return g_and_k(jax.numpy, [params[name] for name in "ABgk"], z)

    problem, rows = PROBLEMS["g-and-k"], []
    prior = for_gmcjax(problem)[0]
    for seed in range(seeds):
        result = abc.smc(prior, simulator, problem.observed(seed), seed=seed)
        verdict = result.diagnose()
        rows.append(("ended early" not in str(verdict), verdict.ok, result.simulations))
        if not verdict.ok:
            print(f"Seed {seed}:", *verdict.problems, flush=True)
    finished, converged, used = np.array(rows).T
    print(f"Of {seeds} runs, {finished.sum()} ran to the end and {converged.sum()} converged.")
    print(f"Simulations: a median of {np.median(used):,.0f}, and at most {used.max():,}.")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--peer", default=sys.executable, help="a Python that has pyABC")
    parser.add_argument("--problems", nargs="+", choices=PROBLEMS, default=list(PROBLEMS))
    programs = ["pyABC", *SETTINGS]
    parser.add_argument("--programs", nargs="+", choices=programs, default=programs[:2])
    parser.add_argument("--seed", type=int, default=0, help="of the data and of gmcjax")
    parser.add_argument("--seeds", type=int)
    parser.add_argument("--work", nargs=2, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.work:
        work(*arguments.work, arguments.seed)
    elif arguments.seeds:
        count_verdicts(arguments.seeds)
    else:
        side_by_side(arguments)
