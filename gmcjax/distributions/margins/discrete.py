"""Discrete families on 0, 1, 2, ..., under NumPyro's names and parameters."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, reduce
from itertools import accumulate
from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.nn import log_sigmoid
from jax.scipy.special import gammaln

from gmcjax.distributions.margins.family import Family, Guess
from gmcjax.numerics.domains import (
    COUNT,
    NON_NEGATIVE,
    POSITIVE,
    PROBABILITY,
    REAL,
    Domain,
)
from gmcjax.numerics.incomplete import beta_tails, gamma_tails
from gmcjax.numerics.roots import first_count
from gmcjax.numerics.scores import (
    FAR,
    Rows,
    Tails,
    both_tails,
    log1mexp,
    normal_cdf,
    normal_log_cdf,
    score_from_tails,
)

NEVER = -FAR * FAR  # The log of probability 0, kept finite for the gradients.


class Counts(NamedTuple):
    """A law on 0 to `top`, at given parameters. `tails` is asked only about 0 to `top` - 1."""

    tails: Callable[[Rows], Tails]
    log_mass: Callable[[Rows], Rows]
    value: Callable[[Rows], Rows]
    top: Rows | float = np.inf


def _family(
    name: str,
    domains: Mapping[str, Domain],
    law: Callable[..., Counts],
    guess: Callable[[np.ndarray], Guess],
    support: Domain = COUNT,
) -> Family:
    def score(x: Rows, **params: Rows) -> Rows:
        counts = law(**params)
        z = score_from_tails(counts.tails(jnp.clip(x, 0, jnp.maximum(counts.top - 1, 0))))
        return jnp.where(x < 0, -FAR, jnp.where(x >= counts.top, FAR, z))

    def log_density(x: Rows, **params: Rows) -> Rows:
        counts = law(**params)
        log_mass = counts.log_mass(x)
        return jnp.where((x > counts.top) | (log_mass <= NEVER / 2), -jnp.inf, log_mass)

    def value(z: Rows, **params: Rows) -> Rows:
        return law(**lax.stop_gradient(params)).value(lax.stop_gradient(z))

    held = ("total_count",) if domains.get("total_count") == COUNT else ()
    return Family(name, domains, support, value, score, log_density, guess, held)


def _log(p: Rows) -> Rows:
    return jnp.where(p > 0, jnp.log(jnp.where(p > 0, p, 1.0)), NEVER)


def _log_chances(probs: Rows | None, logits: Rows | None) -> tuple[Rows, Rows]:
    """Return the logs of p and of 1 - p."""
    if probs is None:
        assert logits is not None
        return log_sigmoid(logits), log_sigmoid(-logits)
    return _log(probs), jnp.where(probs < 1, jnp.log1p(-jnp.where(probs < 1, probs, 0.0)), NEVER)


def _searched(
    tails: Callable[[Rows], Tails],
    log_mass: Callable[[Rows], Rows],
    mean: Rows,
    spread: Rows,
    top: Rows | float = np.inf,
) -> Counts:
    """Complete a law whose quantile has no formula. `spread` is its variance over its mean."""

    def value(z: Rows) -> Rows:
        target = normal_log_cdf(-jnp.abs(z))

        def reached(k: Rows) -> Rows:
            lower, upper = tails(jnp.minimum(k, jnp.maximum(top - 1, 0)))
            return jnp.where(k >= top, 0.0, jnp.where(z < 0, lower - target, target - upper))

        skew = jnp.minimum(2 * spread - 1, 3 * mean) * (z * z - 1) / 6
        guess = mean + jnp.sqrt(mean * spread) * z + skew
        return first_count(reached, guess, jnp.zeros(()), jnp.asarray(top))

    return Counts(tails, log_mass, value, top)


def _bernoulli(probs: Rows | None = None, logits: Rows | None = None) -> Counts:
    yes, no = _log_chances(probs, logits)
    chance = jnp.exp(yes) if probs is None else probs
    return Counts(
        lambda k: Tails(no, yes),
        lambda k: jnp.where(k > 0, yes, no),
        lambda z: jnp.where((normal_cdf(-z) < chance) | (chance == 1), 1.0, 0.0),
        1.0,
    )


def _geometric(probs: Rows | None = None, logits: Rows | None = None) -> Counts:
    yes, no = _log_chances(probs, logits)
    return Counts(
        lambda k: both_tails((k + 1) * no, jnp.asarray(False)),
        lambda k: yes + k * no,
        lambda z: jnp.where(no < 0, jnp.maximum(jnp.ceil(normal_log_cdf(-z) / no), 1) - 1, jnp.inf),
    )


def _binomial(total_count: Rows, probs: Rows | None = None, logits: Rows | None = None) -> Counts:
    n, (yes, no) = total_count, _log_chances(probs, logits)
    return _searched(
        lambda k: beta_tails(no - yes, jnp.maximum(n - k, 1), k + 1),
        lambda k: gammaln(n + 1) - gammaln(k + 1) - gammaln(n - k + 1) + k * yes + (n - k) * no,
        n * jnp.exp(yes),
        jnp.exp(no),
        n,
    )


def _poisson(rate: Rows) -> Counts:
    log_rate = _log(rate)
    return _searched(
        lambda k: Tails(*gamma_tails(log_rate, k + 1)[::-1]),
        lambda k: k * log_rate - rate - gammaln(k + 1),
        rate,
        jnp.ones(()),
    )


def _negative_binomial(
    total_count: Rows, probs: Rows | None = None, logits: Rows | None = None
) -> Counts:
    r, (yes, no) = total_count, _log_chances(probs, logits)
    return _searched(
        lambda k: beta_tails(no - yes, r, k + 1),
        lambda k: gammaln(k + r) - gammaln(r) - gammaln(k + 1) + k * yes + r * no,
        r * jnp.exp(yes - no),
        jnp.exp(-no),
    )


def _negative_binomial_2(mean: Rows, concentration: Rows) -> Counts:
    return _negative_binomial(concentration, logits=_log(mean) - jnp.log(concentration))


def _gamma_poisson(concentration: Rows, rate: Rows) -> Counts:
    return _negative_binomial(concentration, logits=-jnp.log(rate))


def _zero_inflated(base: Callable[..., Counts]) -> Callable[..., Counts]:
    def law(gate: Rows | None = None, gate_logits: Rows | None = None, **params: Rows) -> Counts:
        counts, (shut, passed) = base(**params), _log_chances(gate, gate_logits)

        def tails(k: Rows) -> Tails:
            lower, upper = counts.tails(k)
            return Tails(jnp.logaddexp(shut, passed + lower), passed + upper)

        def log_mass(k: Rows) -> Rows:
            return jnp.logaddexp(jnp.where(k == 0, shut, NEVER), passed + counts.log_mass(k))

        def value(z: Rows) -> Rows:
            upper = normal_log_cdf(-z) - passed
            inner = jnp.where(upper < 0, upper, -1.0)
            return jnp.where(
                upper < 0, counts.value(score_from_tails(Tails(log1mexp(inner), inner))), 0.0
            )

        return Counts(tails, log_mass, value, counts.top)

    return law


@cache
def categorical(key: str, size: int) -> Family:
    """Return the family on 0 to `size` - 1, with parameters probs_0, ... or logits_0, ...."""
    names = [f"{key}_{k}" for k in range(size)]

    def law(**params: Rows) -> Counts:
        weights = [_log(params[name]) if key == "probs" else params[name] for name in names]
        total = reduce(jnp.logaddexp, weights)
        logs = [weight - total for weight in weights]
        lower = list(accumulate(logs[:-1], jnp.logaddexp))
        upper = list(accumulate(logs[:0:-1], jnp.logaddexp))[::-1]

        def at(k: Rows, table: list[Rows]) -> Rows:
            return sum((jnp.where(k == i, x, 0.0) for i, x in enumerate(table)), jnp.zeros(()))

        def value(z: Rows) -> Rows:
            above = normal_log_cdf(-z)
            return sum((jnp.where(above < tail, 1.0, 0.0) for tail in upper), jnp.zeros(()))

        return Counts(
            lambda k: Tails(at(k, lower), at(k, upper)), lambda k: at(k, logs), value, size - 1.0
        )

    def guess(x: np.ndarray) -> Guess:
        counts = np.bincount(x.astype(int), minlength=size) + 0.5
        values = counts / counts.sum() if key == "probs" else np.log(counts / counts[0])
        return dict(zip(names, values, strict=True))

    domains = dict.fromkeys(names, PROBABILITY if key == "probs" else REAL)
    family = _family("Categorical", domains, law, guess, Domain(0, size - 1, True, True))
    if key == "logits":
        return family
    wording = "the probabilities must sum to 1 (or use the link 'softmax')"
    return replace(family, rule=(lambda **p: abs(sum(p.values()) - 1) < 1e-6, wording))


def _by_chance(
    name: str,
    law: Callable[..., Counts],
    odds: Callable[[np.ndarray], float],
    support: Domain = COUNT,
    **domains: Domain,
) -> list[Family]:
    """Return a family twice, with `probs` and with `logits`."""

    def guess(x: np.ndarray) -> Guess:
        return {"probs": odds(x) / (1 + odds(x)), "logits": np.log(odds(x))}

    return [
        _family(name, {**domains, key: domain}, law, guess, support)
        for key, domain in (("probs", PROBABILITY), ("logits", REAL))
    ]


def _mean(x: np.ndarray) -> float:
    return (x.sum() + 0.5) / len(x)


def _count_guess(x: np.ndarray) -> Guess:
    return {"rate": _mean(x), "mean": _mean(x), "concentration": 2.0}


_RATE = {"rate": NON_NEGATIVE}
_MEAN = {"mean": NON_NEGATIVE, "concentration": POSITIVE}
_GATES = ({"gate": PROBABILITY}, {"gate_logits": REAL})
FAMILIES = (
    *_by_chance(
        "Bernoulli", _bernoulli, lambda x: _mean(x) / _mean(1 - x), Domain(0, 1, True, True)
    ),
    *_by_chance("Binomial", _binomial, lambda x: 1.0, total_count=COUNT),
    *_by_chance("Geometric", _geometric, lambda x: 1 / _mean(x)),
    *_by_chance("NegativeBinomial", _negative_binomial, _mean, total_count=POSITIVE),
    _family("Poisson", _RATE, _poisson, _count_guess),
    _family("NegativeBinomial2", _MEAN, _negative_binomial_2, _count_guess),
    _family(
        "GammaPoisson",
        {"concentration": POSITIVE, "rate": POSITIVE},
        _gamma_poisson,
        lambda x: {"concentration": 2.0, "rate": 2 / _mean(x)},
    ),
    *(
        _family(f"ZeroInflated{name}", {**gate, **domains}, _zero_inflated(law), _count_guess)
        for name, domains, law in (
            ("Poisson", _RATE, _poisson),
            ("NegativeBinomial2", _MEAN, _negative_binomial_2),
        )
        for gate in _GATES
    ),
)
