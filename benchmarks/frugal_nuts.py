"""Effective draws per second of `simulate_data`, and of plain NUTS on the unit cube.

Each run is a fresh process of 4 chains, each with 1,000 warm-up steps and 1,000 draws. The time
includes compiling, and leaves out imports. The plain sampler is NumPyro's NUTS at its defaults,
on uniform sites with the copula's log density as a factor, as in frugalCopyla.
"""

import subprocess
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpyro
import numpyro.distributions as dist
from frugal_clock import clock
from jax.scipy.special import ndtri
from numpyro.infer import MCMC, NUTS

import gmcjax as gx

MODELS = Path(__file__).parents[1] / "models"


def exponential_treatment() -> None:
    q = {name: numpyro.sample(f"q_{name}", dist.Uniform()) for name in "ZXY"}
    z = numpyro.deterministic("Z", ndtri(q["Z"]))
    x = numpyro.deterministic("X", dist.Exponential(jnp.exp(1 + z)).icdf(q["X"]))
    w = ndtri(q["Y"])
    numpyro.deterministic("Y", x - 0.5 + w)
    rho = jax.nn.sigmoid(1.0)
    numpyro.factor("copula", dist.Normal(rho * z, jnp.sqrt(1 - rho**2)).log_prob(w) + w * w / 2)


def student_t() -> None:
    q = jnp.stack([numpyro.sample(f"q_{name}", dist.Uniform()) for name in ("Z1", "Z2", "Y")])
    numpyro.deterministic("values", ndtri(q))
    t = (2 * q - 1) / jnp.sqrt(2 * q * (1 - q))  # At df = 2 the peer can use a closed form.
    factor = jnp.linalg.cholesky(jnp.array([[1, 0, 0.5], [0, 1, 0.2], [0.5, 0.2, 1]]))
    joint = dist.MultivariateStudentT(2.0, jnp.zeros(3), factor).log_prob(t)
    numpyro.factor("copula", joint - dist.StudentT(2.0).log_prob(t).sum())


PLAIN = {model.__name__: model for model in (exponential_treatment, student_t)}


def measure(name: str, sampler: str) -> tuple[float, float]:
    """Return the seconds taken and the smallest effective sample size."""
    model_class = gx.CopulaModel
    start = clock()
    if sampler == "gmcjax":
        model = model_class.from_file(MODELS / f"{name}.toml")
        mcmc = model.simulate_data(1000, 1000, "continuous", seed=0)["model"]
    else:
        settings = {"num_warmup": 1000, "num_samples": 1000, "num_chains": 4}
        mcmc = MCMC(NUTS(PLAIN[name]), **settings, chain_method=sampler, progress_bar=False)
        mcmc.run(jax.random.key(0))
        jax.block_until_ready(mcmc.get_samples())
    return clock() - start, gx.diagnostics.check_ess(mcmc)


def main() -> None:
    print("| Model | Sampler | Seconds | Smallest ESS | Per second |\n" + "|---" * 5 + "|")
    for name in PLAIN:
        for sampler in ("gmcjax", "parallel", "vectorized"):
            command = [sys.executable, __file__, name, sampler]
            output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
            took, ess = map(float, output.split())
            print(f"| {name} | {sampler} | {took:.1f} | {ess:.0f} | {ess / took:.0f} |", flush=True)


if __name__ == "__main__":
    if len(sys.argv) == 3:
        if sys.argv[2] == "parallel":
            numpyro.set_host_device_count(4)
        print(*measure(*sys.argv[1:]))
    else:
        main()
