"""The Student-t copula: given m members, the next is Student-t with df + m degrees of freedom."""

from typing import ClassVar

import jax.numpy as jnp

from gmcjax.copulas.base import Copula, Params, Step
from gmcjax.copulas.gaussian import Chain, Link, first_link, next_row
from gmcjax.numerics.domains import POSITIVE, Domain
from gmcjax.numerics.quantiles import score_from_t, t_from_score, t_log_density
from gmcjax.numerics.scores import Rows


class StudentT(Copula):
    """A correlation for each pair, and `df`: the smaller, the more the extremes come together."""

    name = "student_t"
    pairwise = True
    typical: ClassVar = {"df": 8.0}

    def shared(self) -> dict[str, Domain]:
        return {"df": POSITIVE}

    def begin(self, member: int, score: Rows, params: Params) -> Chain:
        return first_link(member, _latent(score, params["df"]))

    def observe(self, state: Chain, member: int, score: Rows, params: Params) -> Step:
        df = params["df"]
        centre, row = next_row(state, member, params)
        latent, spread = _latent(score, df), _spread(state, df)
        white = (latent - centre) / row[-1]
        log_density = (
            t_log_density(white / spread, df + len(state))
            - jnp.log(spread * row[-1])
            - t_log_density(latent, df)
        )
        noise = score_from_t(white / spread, df + len(state))
        return Step(noise, log_density, (*state, Link(member, row, white)))

    def draw(self, state: Chain, member: int, noise: Rows, params: Params) -> tuple[Rows, Chain]:
        df = params["df"]
        centre, row = next_row(state, member, params)
        white = _spread(state, df) * t_from_score(noise, df + len(state))
        return score_from_t(centre + row[-1] * white, df), (*state, Link(member, row, white))


def _latent(score: Rows, df: Rows) -> Rows:
    """Return the Student-t variable with this score, held where its square cannot overflow."""
    edge = jnp.sqrt(0.85 * df * jnp.log(jnp.finfo(score.dtype).max))
    return t_from_score(jnp.clip(score, -edge, edge), df)


def _spread(state: Chain, df: Rows) -> Rows:
    return jnp.sqrt((df + sum(link.white**2 for link in state)) / (df + len(state)))
