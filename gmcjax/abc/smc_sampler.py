"""Sequential Monte Carlo: generations of importance sampling under a shrinking tolerance."""

import math
import warnings
from collections.abc import Mapping

import numpy as np
from jaxtyping import PyTree
from numpyro.distributions import Distribution

from gmcjax.abc.problem import Distance, Inputs, Options, Problem, open_problem, read_epsilon
from gmcjax.abc.proposal import Mixture, resample
from gmcjax.abc.result import ABCResult, as_chains
from gmcjax.abc.search import Accepted, FromPrior, Particles, Proposal, search
from gmcjax.abc.simulators import Model, Simulator, Summary
from gmcjax.arguments import real_number, refuses_unknown_options, whole_number
from gmcjax.errors import GmcjaxWarning

MOST_GENERATIONS = 100
SURPLUS = 2  # Effective particles for each draw, so that resampling seldom repeats one.


@refuses_unknown_options
def smc(
    prior: Mapping[str, Distribution],
    simulator: Simulator | Model,
    observed: PyTree,
    summary: Summary | None = None,
    epsilon: float | None = None,
    draws: int = 1000,
    seed: int | None = None,
    *,
    min_acceptance: float = 0.02,
    particles: int | None = None,
    distance: Distance = "euclidean",
    standardize: bool | PyTree = False,
    max_simulations: int | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> ABCResult:
    """Sample by sequential Monte Carlo, under a tolerance that shrinks with each generation.

    Args:
        prior: Independent NumPyro distributions, by name.
        simulator: `simulator(key, params)` returns one data set, in JAX, or in NumPy with a
            `Generator` for the key. A `CopulaModel` works too.
        observed: The real data set.
        summary: Returns the numbers to compare for one data set. By default, the data.
        epsilon: The last tolerance.
        draws: How many to return. The last generation's effective size is twice that.
        seed: None draws a fresh one, which the result records.
        min_acceptance: Without `epsilon`, stop when a smaller share of simulations is accepted.
        particles: The effective size of the earlier generations.
        distance: "euclidean", "manhattan", "chebyshev", or a function of two summaries.
        standardize: True divides each summary by its spread under the prior; or give the divisors.
        max_simulations: The budget. A run that cannot finish within it raises `GmcjaxError`.
        batch_size: How many data sets are simulated side by side.
        progress: Show a bar. By default only terminals and notebooks get one.
    """
    draws = whole_number("draws", draws)
    epsilon = None if epsilon is None else read_epsilon(epsilon)
    floor = real_number("min_acceptance", min_acceptance, high=1)
    particles = None if particles is None else whole_number("particles", particles, least=50)
    given = Inputs(prior, simulator, observed, summary, epsilon, seed)
    most = max(draws, particles or 1000)
    options = Options(distance, standardize, max_simulations, batch_size, progress)
    with open_problem("smc", given, 2 * SURPLUS * most, 3000 * most, options) as problem:
        problem.prior.require_density()
        size = particles or 400 + 20 * problem.prior.size
        found, history = _evolve(problem, epsilon, floor, size, max(SURPLUS * draws, size))
    kept = found.particles.take(resample(problem.rng, found.particles.weights, draws))
    values, distances = as_chains(kept.values), as_chains(kept.distance)
    return ABCResult.of(problem, values, distances, history[-1][0], found.rate, generations=history)


def _evolve(
    problem: Problem, goal: float | None, floor: float, size: int, wanted: int
) -> tuple[Accepted, list[tuple[float, int, float, float]]]:
    prior, rng, history = problem.prior, problem.rng, []
    proposal: Proposal = FromPrior(prior)
    epsilon, last, advice = math.inf, False, "Check the simulator, or raise max_simulations."
    while True:
        found = search(problem, proposal, epsilon, wanted if last else size, advice)
        population = found.particles
        history.append((epsilon, found.simulations, found.rate, population.ess))
        if last:
            return found, history
        if len(history) == 1:
            population = population._replace(points=prior.release(population.values))
        advice = f"The run reached epsilon = {epsilon:.4g}. Raise epsilon or max_simulations."

        epsilon, last = _next_tolerance(population)
        if goal is None and last and epsilon:
            warnings.warn(
                f"smc could not shrink epsilon below {epsilon:.4g}, the distance of every "
                "particle, so the draws may say little about the data. Give a smaller epsilon, "
                "narrow the prior, or use a summary that varies more.",
                GmcjaxWarning,
                stacklevel=4,
            )
        last |= len(history) == MOST_GENERATIONS
        if goal is not None and (last or epsilon <= goal):
            epsilon, last = goal, True
        inside = problem.hits(population.values, population.distance, epsilon)
        if goal is None:
            rate = found.rate * population.weights[inside].sum()
            cost = wanted / rate * len(population.values) / population.ess
            # Going on would take this generation, and a last one of about twice the cost.
            last |= rate < floor or 5 * cost > problem.budget - problem.simulations
        if (near := population.take(inside)).ess > size / 5:
            population = near
        proposal = Mixture(prior, population.points[resample(rng, population.weights, size)], rng)


def _next_tolerance(population: Particles) -> tuple[float, bool]:
    """Return a tolerance that about half the weight meets, and whether none can follow it."""
    distances = population.distance
    bound = np.quantile(distances, 0.5, weights=population.weights, method="inverted_cdf")
    nearer = distances[distances < distances.max()]
    if nearer.size:  # With ties, the median may be the largest distance.
        bound = min(bound, nearer.max())
    return (math.nextafter(bound, math.inf) if bound else 0.0), not (bound and nearer.size)
