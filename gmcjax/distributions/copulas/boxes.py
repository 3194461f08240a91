"""The copula's part of the likelihood, where a discrete member is known only to an interval."""

from collections.abc import Collection, Mapping
from itertools import product, takewhile

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jaxtyping import Float
from scipy.special import logsumexp, ndtri

from gmcjax.distributions.copulas.base import Copula, Params
from gmcjax.numerics.scores import FAR, Rows, normal_interval, normal_log_mass

Ends = Float[Array, "2 *#row"]
Nodes = tuple[Float[Array, "axis node *#row"], Float[Array, "node *#row"]]


def quadrature(axes: int, fine: bool = True, row_axes: int = 1) -> tuple[np.ndarray, np.ndarray]:
    """Return points and log weights that integrate against `axes` standard normals.

    Up to three axes take the trapezoid rule, which converges geometrically on smooth integrands.
    More take scrambled Sobol points. The arrays are new each time, as JAX would keep a shared one
    in the precision of its first use.
    """
    if axes <= 3:
        reach = (0.0, 7.0, 6.0, 5.2)[axes]
        count = ((1, 161, 61, 27) if fine else (1, 41, 21, 13))[axes]
        points = np.array(list(product(np.linspace(-reach, reach, count), repeat=axes))).T
        points = points[:, (points**2).sum(0) <= reach**2 + 1e-9]
        log_weight = -(points**2).sum(0) / 2
    else:
        from scipy.stats import qmc

        points = ndtri(qmc.Sobol(axes, seed=0).random(8192 if fine else 1024)).T
        log_weight = np.zeros(points.shape[1])
    by_row = (..., *[None] * row_axes)
    return points[by_row], (log_weight - logsumexp(log_weight))[by_row]


def integral_axes(copula: Copula, discrete: Collection[int]) -> int:
    """Return the number of discrete members that some other member must follow."""
    everyone = range(copula.size)
    return len(discrete) - any(copula.can_be_last(member, everyone) for member in discrete)


def log_likelihood(
    copula: Copula,
    points: Mapping[int, Rows],
    intervals: Mapping[int, Ends],
    params: Params,
    nodes: Nodes | None = None,
) -> Rows:
    """Return log c(points) + log P(intervals | points), all given as normal scores.

    The probability is a product of conditional ones (Genz, 1992), averaged over where each member
    but the last lies in its interval. `nodes` gives those places; the default is `quadrature`.
    Points come first, except those that the copula can take only after an interval.
    """
    order = copula.drawing_order([*points, *intervals])
    leading = {member: points[member] for member in takewhile(points.__contains__, order)}
    total, state = copula.absorb(leading, params) if leading else (jnp.zeros(()), None)
    if not intervals:
        return total
    row_axes = max(ends.ndim for ends in intervals.values()) - 1
    axes = integral_axes(copula, intervals)
    places, log_weight = nodes or quadrature(axes, True, row_axes)
    assert len(places) == axes
    log_mass, rules = jnp.asarray(log_weight), iter(places)
    for member in order[len(leading) :]:
        if member in points:
            _, log_density, state = copula.observe(state, member, points[member], params)
            log_mass += log_density
            continue
        bounds = intervals[member]
        if state is not None:
            bounds = conditional(copula, state, member, bounds[:, None], params)
        if member == order[-1]:
            log_mass += normal_log_mass(bounds[0], bounds[1])
            break
        mass, noise = normal_interval(bounds[0], bounds[1], jnp.asarray(next(rules)))
        log_mass += mass
        # An interval of no mass has no inside. Any stand-in does: the row is impossible anyway.
        noise = jnp.where(jnp.abs(noise) < FAR / 2, noise, 0.0)
        if state is None:
            state = copula.begin(member, noise, params)
        else:
            state = copula.draw(state, member, noise, params)[1]
    return total + (log_mass[0] if len(log_mass) == 1 else jax.nn.logsumexp(log_mass, axis=0))


def conditional(copula: Copula, state: object, member: int, ends: Ends, params: Params) -> Ends:
    """Return an interval's ends as scores of the member's conditional law."""
    open_ended = jnp.abs(ends) >= FAR / 2
    noise = copula.observe(state, member, jnp.where(open_ended, 0.0, ends), params).noise
    return jnp.where(open_ended, ends, noise)
