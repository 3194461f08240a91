"""Simulate in batches until enough proposals have hit, within the budget."""

import math
from typing import NamedTuple, Protocol

import numpy as np
from scipy.special import gammainccinv

from gmcjax.abc.priors import Column, Points, Prior, Values
from gmcjax.abc.problem import Problem, Tolerance
from gmcjax.errors import GmcjaxError

FIRST_BATCH = 256
GIVE_UP = 1e-6  # The chance of ending a search that the budget would have been enough for.


class Particles(NamedTuple):
    values: Values
    points: Points
    log_weight: Column
    distance: Column

    def take(self, rows: slice | np.ndarray) -> "Particles":
        return Particles(*(part[rows] for part in self))

    @property
    def weights(self) -> Column:
        weights = np.exp(self.log_weight - self.log_weight.max())
        return weights / weights.sum()

    @property
    def ess(self) -> float:
        """Kish's effective sample size, rounded so that equal weights give their count."""
        return round(1 / float(np.sum(self.weights**2)), 3) if len(self.values) else 0.0


def join(parts: list[Particles]) -> Particles:
    return Particles(*map(np.concatenate, zip(*parts, strict=True)))


class Proposal(Protocol):
    def draw(self, n: int) -> tuple[Values, Points, Column]:
        """Return `n` independent proposals, and their log prior density if `weigh` needs it."""

    def weigh(self, points: Points, log_prior: Column) -> Column:
        """Return the log of the prior's density over the proposal's."""


class FromPrior(NamedTuple):
    prior: Prior

    def draw(self, n: int) -> tuple[Values, Points, Column]:
        return self.prior.draw(n), np.empty((n, 0)), np.zeros(n)

    def weigh(self, points: Points, log_prior: Column) -> Column:
        return log_prior


class Accepted(NamedTuple):
    particles: Particles  # In the order of their simulation, so independent of each other.
    simulations: int

    @property
    def rate(self) -> float:
        return len(self.particles.values) / self.simulations


def search(
    problem: Problem, proposal: Proposal, epsilon: Tolerance, wanted: int, advice: str
) -> Accepted:
    """Return hits whose effective sample size is at least `wanted`."""
    parts: list[Particles] = []
    tried, ess, allowed, start = 0, 0.0, problem.budget - problem.simulations, problem.simulations
    log_sum = log_squares = -math.inf
    problem.workers.plan(wanted)
    while ess < wanted:
        left = allowed - (used := problem.simulations - start)
        # Uneven weights make `ess` jump, so the most hopeful rate is judged by the count of hits.
        count = sum(len(part.values) for part in parts)
        hopeless = gammainccinv(count + 1, GIVE_UP) * allowed < wanted * used
        if left <= 0 or hopeless or tried > 100 * allowed:
            raise GmcjaxError(f"{shortfall(problem, epsilon, ess, wanted, used)} {advice}")
        expected = 1.05 * (wanted - ess + 1) * tried / ess if ess else max(tried, wanted)
        n = math.ceil(min(expected, max(tried, FIRST_BATCH), problem.most_rows, left))
        values, points, log_prior = proposal.draw(n)
        batch = Particles(values, points, log_prior, np.empty(n)).take(log_prior > -np.inf)
        batch = batch._replace(distance=problem.distances(batch.values))
        batch = batch.take(problem.hits(batch.values, batch.distance, epsilon))
        tried, shown = tried + n, min(int(ess), wanted)
        if len(batch.values):
            log_weight = proposal.weigh(batch.points, batch.log_weight)
            parts.append(batch._replace(log_weight=log_weight))
            log_sum = float(np.logaddexp.reduce(log_weight, initial=log_sum))
            log_squares = float(np.logaddexp.reduce(2 * log_weight, initial=log_squares))
            ess = round(math.exp(2 * log_sum - log_squares), 2)
        problem.workers.tick(min(int(ess), wanted) - shown)
    return Accepted(join(parts), problem.simulations - start)


def shortfall(
    problem: Problem, epsilon: Tolerance | None, found: float, wanted: int, used: int
) -> str:
    within = f"within epsilon = {epsilon:.4g}" if isinstance(epsilon, float) else "near enough"
    sentences = [
        f"Only {found:,.0f} of {wanted:,} draws were {within} after {used:,} simulations, so the "
        f"budget of max_simulations = {problem.budget:,} is not enough.",
        f"The smallest distance seen was {problem.closest:.4g}.",
    ]
    if found >= 1:
        sentences.append(f"At this rate it takes about {used * wanted / found:,.0f} simulations.")
    if problem.failures:
        sentences.append(f"{problem.failures:,} simulations gave NaN or an infinity.")
    return " ".join(sentences)
