"""The log likelihoods of polls, given each poll's expected shares `p`.

A poll's categories are its listed parties and a last one for its remainder. With a `kappa`, the
poll's own probabilities are Dirichlet(kappa p): extra variation between polls.
"""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from jax.scipy.special import gammaln, logsumexp
from jaxtyping import Bool, Float, Int
from scipy import special

from gmcjax.numerics.compiling import barrier
from gmcjax.numerics.scores import FAR, normal_cdf, normal_log_density
from gmcjax.polls.polls import ByPoll, Polls

WIDEST_BOX = 50  # Counts in one rounding step. The cost of a box grows as its square.
ROUNDOFF = 1e-13  # Of a probability that has been through a Fourier transform.

Expected = Float[Array, "house party"]
Categories = Float[np.ndarray, "poll party+1"]


class Layout(NamedTuple):
    house: Int[np.ndarray, " poll"]
    listed: Bool[np.ndarray, "poll party"]
    merged: Bool[np.ndarray, " poll"]

    @classmethod
    def of(cls, polls: Polls, rows: np.ndarray | slice = slice(None)) -> "Layout":
        return cls(polls.house[rows], polls.listed[rows], polls.merged[rows])

    def probabilities(self, p: Expected | np.ndarray) -> tuple[Array, Array]:
        """Return the categories' probabilities, and which categories a poll has. Others get 1."""
        p = p[self.house]
        xp = np if isinstance(p, np.ndarray) else jnp
        rest = (p * ~self.listed).sum(1) * self.merged
        q = xp.column_stack([p * self.listed, rest])
        live = xp.column_stack([self.listed, self.merged])
        return xp.where(live, q / q.sum(1, keepdims=True), 1), live


def _log_rising(a: Array, count: Array | np.ndarray) -> Array:
    return gammaln(a + count) - gammaln(a)


class Counts(NamedTuple):
    """Multinomial counts, which may be fractions. The constant is left out."""

    layout: Layout
    counts: Categories

    def log_likelihood(self, p: Expected, kappa: Array | None) -> Array:
        q, _ = self.layout.probabilities(p)
        if kappa is None:
            return (self.counts * jnp.log(q)).sum(1)
        return _log_rising(kappa * q, self.counts).sum(1) - _log_rising(kappa, self.counts.sum(1))


class Span(NamedTuple):
    """Consecutive counts, and -log(count!) for those that are possible."""

    counts: Float[np.ndarray, "*party poll count"]
    offset: Float[np.ndarray, "*party poll count"]

    @classmethod
    def of(cls, counts: np.ndarray, possible: np.ndarray) -> "Span":
        kept = np.maximum(counts, 0)
        return cls(kept, np.where(possible & (counts >= 0), -special.gammaln(kept + 1), -np.inf))

    def weights(self, q: Array, size: ByPoll, kappa: Array | None) -> tuple[Array, Array]:
        """Return Poisson or negative binomial weights that sum to one, and the log of the sum."""
        if kappa is None:
            logs = self.counts * jnp.log(size * q)[..., None]
        else:
            a, width = kappa * q[..., None], self.counts.shape[-1]
            rises = jnp.diff(self.counts) * jnp.log(a + self.counts[..., :-1])
            logs = _log_rising(a, self.counts[..., :1]) + rises @ np.tri(width, width - 1, -1).T
            logs += self.counts * jnp.log(size / (size + kappa))[:, None]
        total = logsumexp(logs + self.offset, -1)
        return jnp.exp(logs + self.offset - total[..., None]), total


class Boxes(NamedTuple):
    """Rounded polls: the exact probability of all the counts that round to the reported shares.

    Multinomial counts are independent Poisson counts given their sum, so that probability is one
    entry of a convolution. Negative binomial counts do the same for the Dirichlet-multinomial.
    """

    layout: Layout
    size: ByPoll
    parties: Span
    rest: Span  # Its last count goes with the least count of every party.
    waves: Float[np.ndarray, "sum 2*frequency"]  # A real Fourier transform, as a matrix.
    rough: "Normals"  # Far cheaper, and close enough to steer NUTS.

    def log_likelihood(self, p: Expected, kappa: Array | None) -> Array:
        q, _ = self.layout.probabilities(p)
        weights, scale = self.parties.weights(q[:, :-1].T, self.size, kappa)
        rest, rest_scale = self.rest.weights(q[:, -1], self.size, kappa)
        spectra = lax.complex(*jnp.split(weights @ self.waves[: weights.shape[-1]], 2, -1))
        product = spectra.prod(0)
        real, imaginary = jnp.split(rest[:, ::-1] @ self.waves, 2, -1)
        terms = product.real * real + product.imag * imaginary
        mass, n = (2 * terms.sum(-1) - terms[:, 0]) / len(self.waves), self.size
        norm = n * jnp.log(n if kappa is None else n / (n + kappa))
        norm += 0 if kappa is None else _log_rising(kappa, n)
        found = jnp.log(jnp.maximum(mass, ROUNDOFF)) + scale.sum(0) + rest_scale
        return found + gammaln(n + 1) - norm


def _between(scores: Float[Array, "2 poll party"]) -> tuple[Array, Array]:
    """Return log P(low < Z < high), and its slopes as each end falls."""
    sign = jnp.where(scores.sum(0) > 0, -1, 1)  # Mirror into the lower tail, which keeps precision.
    near = jnp.maximum(*barrier(sign * scores))
    lift = jnp.maximum(-25 - near, 0)  # Further out, the square of the mass would underflow.
    ends = barrier(sign * scores + lift)
    below, heights = barrier(normal_cdf(ends)), barrier(jnp.exp(normal_log_density(ends)))
    mass = sign * (below[1] - below[0])
    return jnp.log(mass) + lift * (near + lift / 2), jnp.stack([heights[0], -heights[1]]) / mass


class Normals(NamedTuple):
    """N(p, S(p) / size + step^2 / 12) on the listed parties: a diagonal less a rank-one matrix.

    With `edges`, each party's density gives way to the probability of its rounding interval, on
    a scale where counts are nearly normal. That holds for small shares too, and for
    polls so large that they all round alike.
    """

    layout: Layout
    shares: Float[np.ndarray, "poll party"]
    size: ByPoll
    step: ByPoll
    edges: Float[np.ndarray, "2 poll party"] | None = None
    implied: Bool[np.ndarray, "poll party"] | np.bool_ = np.False_  # Listed, but left in the rest.

    def log_likelihood(self, p: Expected, kappa: Array | None) -> Array:
        listed, merged = self.layout.listed & ~self.implied, self.layout.merged
        q, _ = self.layout.probabilities(p)
        n = self.size if kappa is None else self.size * (1 + kappa) / (self.size + kappa)
        own, blur = q[:, :-1] * listed, self.step[:, None] ** 2 / 12
        variance = jnp.where(listed, own / n[:, None] + blur, 1)
        error, singular = self.shares * listed - own, ~merged & (self.step == 0)
        # What the rank-one term leaves of the determinant, or of the pseudo-determinant.
        left = q[:, -1] * merged + (q[:, :-1] * self.implied + own * blur / variance).sum(1)
        left = jnp.where(singular, listed.sum(1) * n, left)
        if self.edges is None:
            cells = normal_log_density(error / jnp.sqrt(variance)) - jnp.log(variance) / 2
            pulls = own * error / variance
        else:
            means, ends = n[:, None] * q[:, :-1], n[:, None] * jnp.maximum(self.edges, 0)
            if kappa is None:  # Wilson and Hilferty's cube roots, for Poisson counts.
                a = ends + 0.5
                slopes = barrier(a ** (1 / 6)) * barrier(jnp.cbrt(means))
                scores = 3 * (jnp.sqrt(a) - slopes) - 1 / (3 * jnp.sqrt(a))
            else:  # Square roots suit the greater skew.
                slopes, scores = jnp.sqrt(means), jnp.sqrt(4 * ends + 1) - 2 * jnp.sqrt(means)
            cells, heights = _between(jnp.where(self.edges < 0, -FAR, scores))
            # How far each count is expected to lie from its mean, given its interval.
            pulls = jnp.where(listed, (slopes * heights).sum(0), 0)
        jointly = jnp.log(left) + pulls.sum(1) ** 2 / (n * left) - singular * np.log(2 * np.pi)
        return jnp.where(listed, cells, 0).sum(1) - jointly / 2


class Compositions(NamedTuple):
    """Dirichlet(size p). A kappa lowers the size as extra variation does, or stands for it."""

    layout: Layout
    log_shares: Categories
    size: ByPoll

    def log_likelihood(self, p: Expected, kappa: Array | None) -> Array:
        q, live = self.layout.probabilities(p)
        total = self.size if kappa is None else 1 / (1 / self.size + 1 / kappa)
        a = total[:, None] * q
        return gammaln(total) + jnp.where(live, (a - 1) * self.log_shares - gammaln(a), 0).sum(1)


class Quadratic(NamedTuple):
    """All the polls of the published model at once: -|root @ p - target|^2 / 2."""

    root: Float[np.ndarray, "row party"]
    target: Float[np.ndarray, " row"]

    def log_likelihood(self, p: Expected, kappa: Array | None) -> Array:
        return -((self.root @ p[0] - self.target) ** 2) / 2


Term = Counts | Boxes | Normals | Compositions | Quadratic


def build(polls: Polls, likelihood: str) -> tuple[Term, ...]:
    """Sort the polls by the form that their likelihood takes."""
    if likelihood == "dirichlet":
        return (_compositions(polls),)
    if likelihood == "normal":
        rounded = polls.step[:, None] > 0
        shares = np.where(rounded, np.nan_to_num(polls.shares), polls.categories[:, :-1])
        return (Normals(Layout.of(polls), shares, polls.size, polls.step),)
    size, low, high = count_ranges(polls)

    def intervals(rows: np.ndarray) -> Normals:
        edges = np.stack([low - 0.5, high + 0.5])[:, rows] / size[rows, None]
        layout, shares = Layout.of(polls, rows), edges.mean(0)
        # A dominant or only rival party repeats the others' rounding error, and adds nothing.
        top = np.arange(len(polls.parties)) == shares.argmax(1)[:, None]
        repeats = ~layout.merged & ((layout.listed.sum(1) == 2) | (shares.max(1) > 0.8))
        return Normals(layout, shares, size[rows], polls.step[rows], edges, top & repeats[:, None])

    # Weighting can give a total that no whole counts do. Such a poll counts as unrounded.
    fits = (low.sum(1) <= size) & (polls.merged | (size <= high.sum(1))) & (low <= high).all(1)
    wide = polls.size * polls.step > WIDEST_BOX
    boxed = (polls.step > 0) & fits & ~wide
    terms: list[Term] = []
    if (plain := ~boxed & ~wide).any():
        counts = polls.size[:, None] * polls.categories
        terms.append(Counts(Layout.of(polls, plain), counts[plain]))
    if boxed.any():
        terms.append(_boxes(intervals(boxed), low[boxed], high[boxed]))
    if wide.any():
        terms.append(intervals(wide))
    return tuple(terms)


def count_ranges(polls: Polls) -> tuple[ByPoll, np.ndarray, np.ndarray]:
    """Return whole sizes, and the least and greatest count that rounds to each share."""
    size, step = polls.size.round(), (polls.step + (polls.step == 0))[:, None]
    units = (np.nan_to_num(polls.shares) / step).round()
    # The margin puts an edge that is a whole count on the right side, whatever its rounding error.
    low, beyond = (np.ceil(size[:, None] * step * (units + half) - 1e-7) for half in (-0.5, 0.5))
    return size, np.maximum(low, 0) * polls.listed, (beyond - 1) * polls.listed


def _boxes(rough: Normals, low: np.ndarray, high: np.ndarray) -> Boxes:
    layout, size = rough.layout, rough.size
    counts = low.T[..., None] + np.arange((high - low).max() + 1)
    room = (high - low).sum(1)
    length = int(room.max() + 1) | 1  # Odd, so that all frequencies but the first come in pairs.
    above = np.arange(length)[::-1]
    rest = (size - low.sum(1))[:, None] - above
    possible = (above <= room[:, None]) & (layout.merged[:, None] | (rest == 0))
    angles = 2 * np.pi / length * (np.outer(np.arange(length), np.arange(length // 2 + 1)) % length)
    spans = Span.of(counts, counts <= high.T[..., None]), Span.of(rest, possible)
    return Boxes(layout, size, *spans, np.hstack([np.cos(angles), np.sin(angles)]), rough)


def _compositions(polls: Polls) -> Compositions:
    remedy = "which has no Dirichlet density. Use likelihood='multinomial', with size."
    if (zero := polls.shares == 0).any():
        polls.refuse(zero, f"is zero, {remedy}")
    if (full := polls.merged & (polls.total >= 1)).any():
        polls.refuse(full, f"leaves a share of zero for its unreported parties, {remedy}")
    shares = polls.categories
    return Compositions(
        Layout.of(polls), np.log(shares + (shares == 0)), np.nan_to_num(polls.size, nan=np.inf)
    )
