"""The result of the three samplers."""

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
import pandas as pd
from jaxtyping import Bool, Float

from gmcjax.abc.problem import Problem
from gmcjax.arguments import listing
from gmcjax.atomic import PathLike
from gmcjax.errors import GmcjaxWarning
from gmcjax.inference.diagnostics import FEWEST_DRAWS, Diagnosis, judge
from gmcjax.inference.results import Draws, Result, read_groups, write_groups
from gmcjax.inference.storage import Saved

GENERATION = ("epsilon", "simulations", "acceptance_rate", "ess")
MANY_DRAWS = 400


def as_chains(rows: np.ndarray) -> np.ndarray:
    """Cut a sequence of draws into up to four equal chains, which ArviZ can compare."""
    count = np.gcd(len(rows), 4) if len(rows) >= 4 * FEWEST_DRAWS else 1
    return rows.reshape(count, -1, *rows.shape[1:])


@dataclass(repr=False, eq=False)
class ABCResult(Result):
    """Equally weighted draws from prior(theta) P(distance < epsilon | theta).

    `epsilon` is None if it had a prior. `simulations` counts all of the run's, and `failures` those
    with a NaN or infinite summary. `acceptance_rate` is the share of simulations that hit (in the
    last of the `generations`), or for `mcmc` of steps that moved. `scales` divide the summaries.
    """

    groups: Mapping[str, Draws]
    seed: int
    epsilon: float | None
    acceptance_rate: float
    chain_acceptance_rates: Float[np.ndarray, " chain"] | None
    simulations: int
    failures: int
    scales: Float[np.ndarray, " summary"]
    generations: pd.DataFrame | None
    _notes: Sequence[str]
    _constant: Bool[np.ndarray, " value"]

    @classmethod
    def of(
        cls,
        problem: Problem,
        values: Float[np.ndarray, "chain draw value"],
        distances: Float[np.ndarray, "chain draw"],
        epsilon: float | None,
        acceptance_rate: float,
        *,
        chain_rates: Float[np.ndarray, " chain"] | None = None,
        generations: Sequence[tuple[Any, ...]] | None = None,
    ) -> Self:
        prior = problem.prior
        dims = {n: [f"{n}_dim_{k}" for k in range(len(s))] for n, s in prior.shapes.items()}
        groups = {
            "posterior": Draws(prior.unpack(values), dims),
            "sample_stats": Draws({"distance": distances}),
        }
        if epsilon and epsilon < 10 * problem.resolution:
            warnings.warn(
                f"epsilon = {epsilon:.3g} is near the summaries' rounding error, "
                f"{problem.resolution:.3g}. Centre the data, or use `with jax.enable_x64(True)`.",
                GmcjaxWarning,
                stacklevel=4,
            )
        return cls(
            groups,
            problem.seed,
            epsilon,
            acceptance_rate,
            chain_rates,
            problem.simulations,
            problem.failures,
            problem.scales,
            generations and pd.DataFrame(generations, columns=GENERATION),
            list(problem.engine.notes),
            problem.constant,
        )

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `gx.load` reads. It holds no code and no observed value."""
        plain = {field.name: getattr(self, field.name) for field in fields(self)[1:]}
        plain |= {name: x.tolist() for name, x in plain.items() if isinstance(x, np.ndarray)}
        if self.generations is not None:
            plain["generations"] = self.generations.to_dict("list")
        write_groups(path, "abc", self.groups, **plain)

    @property
    def distances(self) -> Float[np.ndarray, "chain draw"]:
        return self.groups["sample_stats"].values["distance"]

    @property
    def samples(self) -> dict[str, np.ndarray]:
        """The draws by name, chain after chain."""
        values = self.groups["posterior"].values
        return {name: a.reshape(-1, *a.shape[2:]) for name, a in values.items()}

    def __repr__(self) -> str:
        tolerance = "a prior on epsilon" if self.epsilon is None else f"epsilon {self.epsilon:.4g}"
        return (
            f"ABCResult({self.distances.size:,} draws of {listing(self.samples)} with {tolerance}; "
            f"{self.simulations:,} simulations, acceptance rate {self.acceptance_rate:.3g})"
        )

    def diagnose(self) -> Diagnosis:
        draws, rates = self.groups["posterior"].scalars(), self.chain_acceptance_rates
        still = np.array([np.ptp(x) == 0 for x in draws.values()])
        notes, stuck = list(self._notes), 0
        if rates is None:
            remedy = "Run again with more draws."
            if still.all() and self.distances.size >= MANY_DRAWS:
                remedy = (
                    "This sampler has no chain to get stuck: the posterior is all but certain of "
                    "that value, and more draws will not change it."
                )
            if len(self.distances) == 1:
                half = self.distances.size // 2
                draws = {name: x[0, : 2 * half].reshape(2, half) for name, x in draws.items()}
        else:
            remedy = "Run again with more draws or a larger epsilon, or use gx.abc.smc."
            still, stuck = still & self._constant, int((rates == 0).sum())
        if still.any() and not still.all():
            fixed = [name for name, is_still in zip(draws, still, strict=True) if is_still]
            draws = {name: x for name, x in draws.items() if name not in fixed}
            notes.append(
                f"These have one value in all draws, and are not judged: {listing(fixed)}."
            )
        if self.failures:
            notes.append(
                f"{self.failures:,} of {self.simulations:,} simulations gave NaN or an infinity, "
                "and count as misses."
            )
        notes.append("This judges the sampling only: a smaller epsilon may change the posterior.")
        verdict = judge(draws, remedy)
        found = (f"{stuck} of the chains never moved.",) if stuck else ()
        return replace(verdict, problems=(*found, *verdict.problems), notes=tuple(notes))


def from_saved(saved: Saved) -> ABCResult:
    parts = dict(saved.settings)
    for name in ("chain_acceptance_rates", "scales", "_constant"):
        parts[name] = parts[name] and np.array(parts[name])
    parts["generations"] = parts["generations"] and pd.DataFrame(parts["generations"])
    return ABCResult(read_groups(saved), **parts)
