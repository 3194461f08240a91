"""Effective draws per second on the mean of 1000 normal values, against pyABC.

Every simulation draws all 1000 values. Each program runs once in a fresh process, so compiling
counts and importing does not. Pass the path of another Python if pyABC is installed there.
"""

import subprocess
import sys
import time

import numpy as np

DRAWS, EPSILON, YBAR, N = 10_000, 0.5, 3.3883518580616596, 1000


def ours(name: str) -> tuple[float, float, int, np.ndarray]:
    import jax
    import numpyro.distributions as dist

    from gmcjax import abc

    start = time.process_time()
    result = getattr(abc, name)(
        {"theta": dist.Normal(0, 10)},
        lambda key, params: params["theta"] + jax.random.normal(key, (N,)),
        np.full(N, YBAR),
        summary=jax.numpy.mean,
        epsilon=EPSILON,
        draws=DRAWS,
        seed=0,
    )
    seconds = time.process_time() - start
    ess = min(result.diagnose().table["ess"].min(), result.distances.size)
    return seconds, ess, result.simulations, result.samples["theta"]


def peer() -> tuple[float, float, int, np.ndarray]:
    """One generation at the final tolerance, which is rejection sampling."""
    import logging

    import pyabc

    logging.disable(logging.INFO)
    rng, start = np.random.default_rng(0), time.process_time()
    run = pyabc.ABCSMC(
        lambda params: {"mean": rng.normal(params["theta"], 1, N).mean()},
        pyabc.Distribution(theta=pyabc.RV("norm", 0, 10)),
        lambda simulated, observed: abs(simulated["mean"] - observed["mean"]),
        population_size=DRAWS,
        eps=pyabc.ListEpsilon([EPSILON]),
        sampler=pyabc.sampler.SingleCoreSampler(),
    )
    run.new("sqlite://", {"mean": YBAR})
    history = run.run(max_nr_populations=1)
    table, weights = history.get_distribution()
    seconds = time.process_time() - start
    return seconds, 1 / np.sum(weights**2), history.total_nr_simulations, table["theta"].to_numpy()


def compare(peer_python: str) -> None:
    print("| Program | CPU seconds | Simulations | ESS | Mean | sd | ESS a second | Ratio |")
    print("|---" * 8 + "|")
    rates = []
    for name in ("pyABC", "rejection", "smc", "mcmc"):
        command = [peer_python if name == "pyABC" else sys.executable, __file__, "--run", name]
        output = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
        seconds, ess, count, mean, sd = map(float, output.split()[-5:])
        rates.append(ess / seconds)
        print(
            f"| {name} | {seconds:.1f} | {count:,.0f} | {ess:,.0f} | {mean:.3f} | {sd:.3f} | "
            f"{rates[-1]:,.0f} | {rates[-1] / rates[0]:.1f} |",
            flush=True,
        )


if __name__ == "__main__":
    if sys.argv[1:2] == ["--run"]:
        *figures, theta = peer() if sys.argv[2] == "pyABC" else ours(sys.argv[2])
        print(*figures, theta.mean(), theta.std())
    else:
        compare(sys.argv[1] if sys.argv[1:] else sys.executable)
