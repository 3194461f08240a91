"""Rejection: keep the draws from the prior whose simulated data come near the observed."""

import math
from collections.abc import Mapping

import numpy as np
from jaxtyping import PyTree
from numpyro.distributions import Distribution

from gmcjax.abc.problem import (
    Distance,
    Inputs,
    Options,
    Problem,
    Tolerance,
    open_problem,
    read_epsilon,
)
from gmcjax.abc.result import ABCResult, as_chains
from gmcjax.abc.search import Accepted, FromPrior, Particles, join, search, shortfall
from gmcjax.abc.simulators import Model, Simulator, Summary
from gmcjax.arguments import real_number, refuses_unknown_options, whole_number
from gmcjax.errors import GmcjaxError

ADVICE = "Raise epsilon or max_simulations, or use gx.abc.smc."


def usual_budget(wanted: int) -> int:
    return 10_000 * max(wanted, 100)


@refuses_unknown_options
def rejection(
    prior: Mapping[str, Distribution],
    simulator: Simulator | Model,
    observed: PyTree,
    summary: Summary | None = None,
    epsilon: Tolerance | None = None,
    draws: int = 1000,
    seed: int | None = None,
    *,
    keep: float | None = None,
    distance: Distance = "euclidean",
    standardize: bool | PyTree = False,
    max_simulations: int | None = None,
    batch_size: int | None = None,
    progress: bool | None = None,
) -> ABCResult:
    """Return independent draws whose distance is below `epsilon`, or is 0.

    Args:
        epsilon: The tolerance, or a NumPyro prior for it.
        draws: How many to return.
        keep: A fraction, in place of `epsilon`: return the nearest of `draws / keep` simulations.
        prior, simulator, observed, summary, seed: As for `smc`.
        distance, standardize, max_simulations, batch_size, progress: As for `smc`.
    """
    draws = whole_number("draws", draws)
    if (epsilon is None) == (keep is None):
        raise GmcjaxError(
            "Give either epsilon, a tolerance such as 0.5 (0 matches exactly), or keep, the "
            "fraction of simulations to keep, such as 0.01. gx.abc.smc needs neither."
        )
    if keep is not None:
        keep = real_number("keep", keep, 1e-15, 1, ends="(]")
    elif not isinstance(epsilon, Distribution):
        epsilon = read_epsilon(epsilon)
    given = Inputs(prior, simulator, observed, summary, epsilon, seed)
    options = Options(distance, standardize, max_simulations, batch_size, progress)
    with open_problem("rejection", given, draws, usual_budget(draws), options) as problem:
        if keep is None:
            found = search(problem, FromPrior(problem.prior), epsilon, draws, ADVICE)
        else:
            found = _nearest(problem, draws, round(draws / keep))
            epsilon = float(found.particles.distance.max())
    kept = found.particles.take(slice(draws))
    values, distances = as_chains(kept.values), as_chains(kept.distance)
    epsilon = None if problem.epsilon_varies else epsilon
    return ABCResult.of(problem, values, distances, epsilon, found.rate)


def _nearest(problem: Problem, draws: int, total: int) -> Accepted:
    if total + problem.simulations > problem.budget:
        raise GmcjaxError(
            f"draws / keep is {total:,} simulations, which max_simulations = {problem.budget:,} "
            "does not allow. Raise keep or max_simulations."
        )
    proposal, parts, shown = FromPrior(problem.prior), list[Particles](), 0
    problem.workers.plan(draws)
    for start in range(0, total, problem.most_rows):
        end = min(start + problem.most_rows, total)
        values, points, log_weight = proposal.draw(end - start)
        parts.append(Particles(values, points, log_weight, problem.distances(values)))
        if end == total or sum(len(part.values) for part in parts) > 2 * draws:
            # The order of simulation, which the values do not affect, breaks ties and is kept.
            pool = join(parts)
            parts = [pool.take(np.sort(np.argsort(pool.distance, kind="stable")[:draws]))]
        problem.workers.tick(draws * end // total - shown)
        shown = draws * end // total
    if (finite := int((parts[0].distance < math.inf).sum())) < draws:
        reason = shortfall(problem, None, finite, draws, total)
        raise GmcjaxError(f"{reason} Lower keep, or narrow the prior to where the simulator works.")
    return Accepted(parts[0], total)
