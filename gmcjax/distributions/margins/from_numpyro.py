"""Any other NumPyro family with a CDF. Its upper tail is only as fine as 1 - CDF, about 1e-16."""

import inspect
import math
from collections.abc import Callable
from functools import cache
from typing import Any, TypeGuard

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
from jax import lax
from numpyro.distributions import constraints

from gmcjax.distributions.margins.continuous import location_and_scale
from gmcjax.distributions.margins.family import Family, Guess
from gmcjax.numerics.domains import POSITIVE, REAL, Domain
from gmcjax.numerics.roots import find_quantile, first_count
from gmcjax.numerics.scores import FAR, Rows, Tails, normal_cdf, score_from_quantile

Maker = Callable[..., dist.Distribution]
_EDGES = {"Pareto": ("scale",), "Levy": ("loc",)}


def is_maker(thing: object) -> TypeGuard[Maker]:
    """Tell whether this is a distribution's class, or one of NumPyro's functions that make one."""
    if inspect.isclass(thing):
        return issubclass(thing, dist.Distribution)
    return inspect.isfunction(thing) and thing.__module__.startswith("numpyro.distributions")


def makers() -> dict[str, Maker]:
    return {name: thing for name, thing in vars(dist).items() if is_maker(thing)}


def parameters(maker: Maker) -> dict[str, bool]:
    """Return each parameter's name, and whether a spec must state it."""
    listed = inspect.signature(maker).parameters
    return {
        name: parameter.default is not None
        for name, parameter in listed.items()
        if name != "validate_args" and parameter.kind is not parameter.VAR_KEYWORD
    }


@cache
def adapt(maker: Maker, keys: tuple[str, ...]) -> Family | None:
    """Return the family with these parameters, or None unless it is scalar and has a CDF."""

    def make(params: dict[str, Rows]) -> dist.Distribution:
        return maker(**params, validate_args=False)

    found = _inspect(make, keys)
    if found is None:
        return None
    stated, support, has_icdf = found
    if not isinstance(stated, dict):
        stated = {}
    domains = {key: _domain(stated.get(key)) for key in keys}
    domains |= {k: POSITIVE for k in ("scale", "rate", "concentration") if domains.get(k) == REAL}

    def value(z: Rows, **params: Rows) -> Rows:
        z, *arrays = jnp.broadcast_arrays(z, *params.values())
        params = dict(zip(params, arrays, strict=True))
        limits = jnp.finfo(z.dtype)
        q = jnp.clip(normal_cdf(z), limits.tiny, 1 - limits.epsneg)
        if support.whole:
            law, q = make(lax.stop_gradient(params)), lax.stop_gradient(q)
            low, high = _bounds(law.support)
            return first_count(lambda k: law.cdf(k) - q, jnp.zeros_like(q) + low, low, high)
        return make(params).icdf(q) if has_icdf else _solve(make, score_from_quantile(q), params)

    def score(x: Rows, **params: Rows) -> Rows:
        law = make(params)
        z = score_from_quantile(law.cdf(x))
        if not support.whole:
            return z
        low, high = _bounds(law.support)
        return jnp.where(x < low, -FAR, jnp.where(x >= high, FAR, z))

    def log_density(x: Rows, **params: Rows) -> Rows:
        law = make(params)
        low, high = _bounds(law.support)
        return jnp.where((low <= x) & (x <= high), law.log_prob(x), -jnp.inf)

    def guess(x: np.ndarray) -> Guess:
        size = np.median(np.abs(x)) or 1.0
        return location_and_scale(x) if "loc" in keys else {"scale": size, "rate": 1 / size}

    name, bounds = maker.__name__, tuple(key for key in ("low", "high") if key in keys)
    rule = (lambda **p: p["low"] < p["high"], "low must be below high") if bounds[1:] else None
    held = bounds + _EDGES.get(name, ())
    return Family(name, domains, support, value, score, log_density, guess, held, rule)


def _inspect(make: Maker, keys: tuple[str, ...]) -> tuple[Any, Domain, bool] | None:
    """Trace one law of the family, to learn its constraints, its support and what it can do."""
    found: list[Any] = []

    def probe(x: Rows) -> None:
        law = make(dict.fromkeys(keys, x))
        if law.event_shape == ():
            law.cdf(x)
            found.extend([law.arg_constraints, _domain(law.support), False])
            law.icdf(x)
            found[2] = True

    # NumPyro signals a missing method, or a parameter that is no scalar, in all these ways.
    errors = (NotImplementedError, ImportError, TypeError, ValueError, AttributeError, IndexError)
    try:
        jax.eval_shape(probe, 0.5)
    except (*errors, AssertionError):
        return (found[0], found[1], False) if found else None
    return (found[0], found[1], found[2]) if found else None


def _bounds(constraint: constraints.Constraint) -> tuple[Any, Any]:
    low = getattr(constraint, "lower_bound", -math.inf)
    return low, getattr(constraint, "upper_bound", math.inf)


def _domain(constraint: constraints.Constraint) -> Domain:
    """Return the part of a constraint that depends on no parameter."""
    if constraint is None or constraints.is_dependent(constraint):
        return REAL
    low, high = (
        float(bound) if isinstance(bound, int | float) else default
        for bound, default in zip(_bounds(constraint), (-math.inf, math.inf), strict=True)
    )
    kind = type(constraint).__name__
    closed = constraint.is_discrete or kind.endswith("Eq") or kind in ("_Interval", "_UnitInterval")
    return Domain(low, high, closed or "Nonnegative" in kind, constraint.is_discrete)


def _solve(make: Maker, z: Rows, params: dict[str, Rows]) -> Rows:
    """Invert a CDF, on the real line that NumPyro maps onto the support."""

    def tails(y: Rows, params: dict[str, Rows]) -> Tails:
        law = make(params)
        q = jnp.clip(law.cdf(dist.biject_to(law.support)(y)), 0, 1)
        return Tails(jnp.log(q), jnp.log1p(-q))

    def log_density(y: Rows, params: dict[str, Rows]) -> Rows:
        law = make(params)
        onto = dist.biject_to(law.support)
        return law.log_prob(onto(y)) + onto.log_abs_det_jacobian(y, onto(y))

    y = find_quantile(tails, log_density, z, jnp.zeros_like(z), params)
    return dist.biject_to(make(params).support)(y)
