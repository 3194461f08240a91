"""The Student-t copula: given m members, the next is Student-t with df + m degrees of freedom."""

from collections.abc import Mapping
from typing import ClassVar

import jax.numpy as jnp
from jax import lax

from gmcjax.distributions.copulas.base import Params, Step
from gmcjax.distributions.copulas.gaussian import Chain, Elliptical, Link, first_link, next_row
from gmcjax.numerics import folded
from gmcjax.numerics.domains import POSITIVE, Domain
from gmcjax.numerics.scores import Rows
from gmcjax.numerics.student import score_from_t, t_from_score, t_log_density


class StudentT(Elliptical):
    """A correlation for each pair, and `df`: the smaller, the more the extremes come together."""

    name = "student_t"
    typical: ClassVar = {"df": 8.0}

    def shared(self) -> dict[str, Domain]:
        return {"df": POSITIVE}

    def begin(self, member: int, score: Rows, params: Params) -> Chain:
        return first_link(member, _latent(score, params["df"]))

    def observe(self, state: Chain, member: int, score: Rows, params: Params) -> Step:
        df = params["df"]
        latent = _latent(score, df)
        standard, log_density, after = _take(state, member, latent, params)
        noise = score_from_t(standard, df + len(state))
        return Step(noise, log_density - t_log_density(latent, df), after)

    def absorb(self, scores: Mapping[int, Rows], params: Params) -> tuple[Rows, Chain]:
        # One call for all members, so that the quantile function is compiled once.
        df = params["df"]
        stacked = jnp.stack(jnp.broadcast_arrays(df, *scores.values())[1:])
        latents = _latent(stacked, df)
        joint, state = _joint_log_density(dict(zip(scores, latents, strict=True)), params)
        return joint - t_log_density(latents, df).sum(0), state

    def draw(self, state: Chain, member: int, noise: Rows, params: Params) -> tuple[Rows, Chain]:
        df = params["df"]
        latent, after = _place(state, member, t_from_score(noise, df + len(state)), params)
        return score_from_t(latent, df), after

    def draw_all(self, noise: Mapping[int, Rows], params: Params) -> list[Rows]:
        # As `draw`, with loops over the members so that each function is compiled once.
        df, (first, *later) = params["df"], noise
        stacked = jnp.stack(jnp.broadcast_arrays(df, *noise.values())[1:])
        standard = lax.map(lambda x: _latent(x[0], df + x[1]), (stacked, jnp.arange(len(noise))))
        latents, state = [], first_link(first, standard[0])
        for member, own in zip(later, standard[1:], strict=True):
            latent, state = _place(state, member, own, params)
            latents.append(latent)
        return [noise[first], *lax.map(lambda t: score_from_t(t, df), jnp.stack(latents))]

    def draw_pair(self, given: Rows, noise: Rows, params: Params) -> tuple[Rows, Rows]:
        rho, df = params[0, 1], params["df"]
        dfs, scores = jnp.stack([df, df + 1]), folded.to_score(jnp.stack([given, noise]))
        x, w = lax.map(lambda both: _latent(*both), (scores, dfs))
        rest = jnp.sqrt((1 - rho) * (1 + rho) / (df + 1))
        v = rho * x + rest * jnp.hypot(jnp.sqrt(df), x) * w
        back = (x - rho * v) / (rest * jnp.hypot(jnp.sqrt(df), v))
        scores = lax.map(lambda both: score_from_t(*both), (jnp.stack([v, back]), dfs))
        drawn, back = folded.from_score(scores)
        return drawn, back


def _joint_log_density(latents: Mapping[int, Rows], params: Params) -> tuple[Rows, Chain]:
    """Return the multivariate Student-t log density of the members' latent variables."""
    (first, latent), *later = latents.items()
    total, state = t_log_density(latent, params["df"]), first_link(first, latent)
    for member, latent in later:
        _, log_density, state = _take(state, member, latent, params)
        total += log_density
    return total, state


def _take(state: Chain, member: int, latent: Rows, params: Params) -> tuple[Rows, Rows, Chain]:
    """Return a latent standardised by its conditional law, its log density, and the next state."""
    centre, row = next_row(state, member, params)
    white, spread = (latent - centre) / row[-1], _spread(state, params["df"])
    log_density = t_log_density(white / spread, params["df"] + len(state))
    after = (*state, Link(member, row, white))
    return white / spread, log_density - jnp.log(spread * row[-1]), after


def _place(state: Chain, member: int, standard: Rows, params: Params) -> tuple[Rows, Chain]:
    """Invert `_take`."""
    centre, row = next_row(state, member, params)
    white = _spread(state, params["df"]) * standard
    return centre + row[-1] * white, (*state, Link(member, row, white))


def _latent(score: Rows, df: Rows) -> Rows:
    return t_from_score(_held(score, df), df)


def _held(score: Rows, df: Rows) -> Rows:
    """Hold a score where the square of its Student-t variable cannot overflow."""
    edge = jnp.sqrt(0.85 * df * jnp.log(jnp.finfo(score.dtype).max))
    return jnp.clip(score, -edge, edge)


def _spread(state: Chain, df: Rows) -> Rows:
    return jnp.sqrt((df + sum(link.white**2 for link in state)) / (df + len(state)))
