"""Pooling of simulated polls, beside a nudged full-rank normal model in plain NumPyro.

Each poll has 1,000 respondents and no party below 4%, so the normal law fits. The nudge adds a
millionth of the identity to the covariance at the support. Each run gives 4 chains of 1,000 draws.
"""

from typing import Any

import numpy as np
import pandas as pd

from benchmarks.speed.worker import Task
from gmcjax import polls
from gmcjax.inference.diagnostics import bulk_ess

RESPONDENTS, CHAINS, DRAWS = 1000, 4, 1000


def simulate(count: int, parties: int, houses: int) -> tuple[pd.DataFrame, np.ndarray]:
    """With several houses, each leans its own way."""
    rng = np.random.default_rng(0)
    log_group_prior = np.linspace(1, 4, parties) * rng.lognormal(0, 0.1, (houses, parties))
    house = np.arange(count) % houses
    votes = rng.multinomial(
        RESPONDENTS, (log_group_prior / log_group_prior.sum(1, keepdims=True))[house]
    )
    return pd.DataFrame(votes / RESPONDENTS).add_prefix("party "), house


def judge(support: Any) -> dict[str, Any]:
    draws = np.asarray(support, float).T.reshape(-1, CHAINS, DRAWS)
    answer = f"party 0: {draws[0].mean():.4f} ± {draws[0].std():.4f}"
    return {"ess": float(bulk_ess(draws).min()), "answer": answer}


def fit(count: int, parties: int, houses: int, variant: str = "") -> Task:
    shares, house = simulate(count, parties, houses)
    options: Any = {"house": house, "likelihood": "normal" if variant == "normal" else None}
    if variant == "rounded":
        shares, options["extra_variation"] = np.floor(100 * shares + 0.5), False
    return Task(lambda: polls.fit(shares, RESPONDENTS, seed=0, **options).support, judge)


def dated(count: int, parties: int, houses: int, days: int) -> Task:
    shares, house = simulate(count, parties, houses)
    day = np.random.default_rng(0).integers(days, size=count)
    shares["date"] = pd.Timestamp("2020-01-01") + pd.to_timedelta(day, "D")
    return Task(lambda: polls.fit(shares, RESPONDENTS, house=house, seed=0).support, judge)


def nudged(count: int, parties: int) -> Task:
    import jax
    import jax.numpy as jnp
    import numpyro
    import numpyro.distributions as dist
    from numpyro.infer import MCMC, NUTS

    numpyro.set_host_device_count(CHAINS)
    shares = simulate(count, parties, 1)[0].to_numpy()

    def model() -> None:
        mu = numpyro.sample("support", dist.Dirichlet(jnp.ones(parties)))
        covariance = (jnp.diag(mu) - jnp.outer(mu, mu)) / RESPONDENTS + 1e-6 * jnp.eye(parties)
        numpyro.sample("y", dist.MultivariateNormal(mu, covariance), obs=shares)

    mcmc = MCMC(
        NUTS(model), num_warmup=500, num_samples=DRAWS, num_chains=CHAINS, progress_bar=False
    )

    def sample() -> np.ndarray:
        mcmc.run(jax.random.key(0))
        return np.asarray(mcmc.get_samples()["support"])

    return Task(sample, judge)
