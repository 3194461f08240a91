"""The posterior of the support, in coordinates where it is close to a standard normal.

A position holds the support's log ratios, the house effects, the log of the extra variation and
the log of the effects' scale. The first two are centred and scaled by a normal approximation
given the last two, which leaves no funnel whether the polls say much or little about the houses.
"""

from dataclasses import dataclass
from typing import Literal, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.linalg import helmert
from scipy.special import softmax

from gmcjax.inference import laplace, nuts
from gmcjax.parallel import WorkerPool
from gmcjax.polls.likelihoods import Boxes, Term

EXTRA_SCALE = 0.1
MOST_KAPPA = 1e9  # Beyond it, differences of log gamma functions lose their digits.
Vector = Float[np.ndarray, " free"]
Matrix = Float[np.ndarray, "free free"]


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    parties: int
    houses: int
    kappa: Literal["extra", "concentration"] | None

    @property
    def effects(self) -> int:
        return (self.houses - 1) * (self.parties - 1)

    @property
    def size(self) -> int:
        return self.parties - 1 + self.effects + (self.houses > 1) + (self.kappa is not None)


class Model(NamedTuple):
    plan: Plan
    terms: tuple[Term, ...]
    prior: Float[np.ndarray, " party"]
    house_scale: float
    typical_size: float


class Whitening(NamedTuple):
    origin: Vector  # The log ratios when all house effects are 0.
    spread: Matrix
    slope: Matrix  # Of the log ratios in the effects.
    axes: Matrix  # Along which the effects are independent.
    precision: Vector  # What the polls say about each axis,
    pull: Vector  # and that times their estimate of it.
    scales_origin: Float[np.ndarray, " 2"]  # Of log s and log tau, where kappa = 1 / tau^2.
    scales_spread: Float[np.ndarray, " 2"]
    follows_tau: float  # 1 if precisions shrink with the extra variation, else 0.


class Target(NamedTuple):
    model: Model
    whitening: Whitening


def _unpack(target: Target, position: Array) -> tuple[dict[str, Array], Array, Array | None, Array]:
    """Return the named quantities, each house's shares, kappa, and the log prior with Jacobians."""
    model, whitening = target
    plan, free = model.plan, model.plan.parties - 1
    ratios, noise = position[:free], position[free : free + plan.effects]
    named, kappa, trust, log_prior = {}, None, jnp.ones(()), jnp.zeros(())
    if plan.kappa:
        log_tau = (
            whitening.scales_origin[1] + whitening.scales_spread[1] * position[free + plan.effects]
        )
        kappa = 1 / (jnp.exp(2 * log_tau) + 1 / MOST_KAPPA)
        both = jnp.exp(2 * jnp.stack([log_tau, whitening.scales_origin[1]]))
        information = 1 / (both + 1 / model.typical_size) + plan.parties
        trust = (information[0] / information[1]) ** whitening.follows_tau
        log_prior -= free / 2 * jnp.log(trust)
        if plan.kappa == "extra":
            named["extra_sd"] = jnp.exp(log_tau)
            log_prior += log_tau - (named["extra_sd"] / EXTRA_SCALE) ** 2 / 2
        else:
            named["concentration"] = kappa
            log_prior -= ((log_tau + 2) / 2) ** 2 / 2
    ratios, effects = (
        whitening.origin + whitening.spread @ ratios / jnp.sqrt(trust),
        jnp.zeros((1, 1)),
    )
    if plan.houses > 1:
        log_s = whitening.scales_origin[0] + whitening.scales_spread[0] * position[-1]
        s = named["house_sd"] = jnp.exp(log_s)
        kept = 1 / (1 + trust * whitening.precision * s**2)  # The share of the prior's variance.
        unit = trust * whitening.pull * s * kept + jnp.sqrt(kept) * noise
        log_prior += (jnp.log(kept) - unit**2).sum() / 2 + log_s - (s / model.house_scale) ** 2 / 2
        ratios += whitening.slope @ (s * unit)
        table = (whitening.axes @ (s * unit)).reshape(-1, free)
        effects = named["house_effect"] = helmert(plan.houses).T @ table @ helmert(plan.parties)
    logs = jax.nn.log_softmax(ratios @ helmert(plan.parties))
    named = {"support": jnp.exp(logs), **named}
    return named, jax.nn.softmax(logs + effects), kappa, log_prior + model.prior @ logs


def potential(target: Target, position: Array) -> Array:
    """Return minus the log density, with the rough form for rounded polls."""
    _, p, kappa, total = _unpack(target, position)
    for term in target.model.terms:
        total += (term.rough if isinstance(term, Boxes) else term).log_likelihood(p, kappa).sum()
    return jnp.where(jnp.isnan(total), jnp.inf, -total)


def record(target: Target, position: Array) -> dict[str, Array]:
    return _unpack(target, position)[0]


def _excess(target: Target, position: Array) -> Array:
    _, p, kappa, _ = _unpack(target, position)
    [boxes] = (term for term in target.model.terms if isinstance(term, Boxes))
    return (boxes.log_likelihood(p, kappa) - boxes.rough.log_likelihood(p, kappa)).sum()


def _posterior(model: Model, tuning: nuts.Tuning) -> nuts.Posterior[Target]:
    rough = any(isinstance(term, Boxes) for term in model.terms)
    return nuts.Posterior(potential, record, _excess if rough else None, tuning)


def sample(
    model: Model,
    guess: Float[np.ndarray, " party"],
    shape: tuple[int, int],
    seed: int,
    *,
    warmup: int,
    accept: float,
    progress: bool | None,
) -> tuple[nuts.Named, nuts.Named]:
    """Return the posterior and the sampler's statistics, with axes (chain, draw, ...)."""
    starts = np.random.default_rng(seed).uniform(-2, 2, (shape[0], model.plan.size))
    tuning = nuts.Tuning(warmup, accept, adapt_mass=False)
    with jax.enable_x64(True), WorkerPool("Pooling", "steps", progress) as workers:
        target = whiten(model, guess, tuning)
        return nuts.sample(_posterior(model, tuning), target, starts, shape[1], seed, workers)


def whiten(model: Model, guess: Float[np.ndarray, " party"], tuning: nuts.Tuning) -> Target:
    """Return the target whitened by a normal approximation at the mode, for a fixed s."""
    plan, free, count = model.plan, model.plan.parties - 1, model.plan.effects
    s, log_tau = min(model.house_scale, 0.3), np.log(0.02 if plan.kappa == "extra" else 0.3)
    start = Whitening(
        helmert(plan.parties) @ np.log(guess),
        np.eye(free) * s,
        np.zeros((free, count)),
        np.eye(count),
        np.zeros(count),
        np.zeros(count),
        np.array([np.log(s), log_tau]),
        np.array([0.0, 1.0]),
        0.0,
    )
    held = int(plan.houses > 1)  # The last coordinate is then log s.
    found = laplace.approximate(
        _posterior(model, tuning),
        jax.device_put(Target(model, start)),
        plan.size - held,
        held=held,
        refusal="the likelihood is zero. Check the sizes.",
    )
    mode, hessian = found.mode, found.precision

    own, across = hessian[:free, :free] / s**2, hessian[:free, free : free + count] / s**2
    values, vectors = np.linalg.eigh(own)
    spread = vectors / np.sqrt(np.maximum(np.abs(values), 0.01))
    slope = -spread @ spread.T @ across
    effects = s * mode[free : free + count]
    rest = (hessian[free : free + count, free : free + count] - np.eye(count)) / s**2
    precision, axes = np.linalg.eigh(rest + across.T @ slope)
    precision = np.maximum(precision, 0)
    pull = (precision + s**-2) * (axes.T @ effects)
    log_s, log_s_sd = _log_scale_moments(precision, pull, model.house_scale)
    whitening = Whitening(
        start.origin + s * mode[:free] - slope @ effects,
        spread,
        slope @ axes,
        axes,
        precision,
        pull,
        np.array([log_s, log_tau + mode[-1]]),
        np.array([log_s_sd, max(hessian[-1, -1], 1) ** -0.5]),
        1.0,
    )
    return jax.device_put(Target(model, whitening))


def _log_scale_moments(precision: Vector, pull: Vector, scale: float) -> tuple[float, float]:
    """Return the mean and sd of log s under the normal approximation."""
    log_s = np.log(scale) + np.arange(-12, 4, 0.02)
    variance = np.exp(2 * log_s)
    kept = 1 / (1 + np.outer(variance, precision))
    fit = (np.log(kept) + variance[:, None] * kept * pull**2).sum(1)
    weights = softmax((fit - variance / scale**2) / 2 + log_s)
    mean = weights @ log_s
    return mean, max(np.sqrt(weights @ (log_s - mean) ** 2), 0.02)
