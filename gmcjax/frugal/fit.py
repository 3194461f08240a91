"""Fit a spec with stated margins by NUTS, and use its posterior."""

import warnings
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING, TypedDict

import numpy as np
import pandas as pd
from jaxtyping import Float

from gmcjax.arguments import real_number, resolve_seed, whole_number
from gmcjax.atomic import PathLike
from gmcjax.errors import ConvergenceWarning, GmcjaxError, GmcjaxWarning, SpecError
from gmcjax.frugal import effects, frames, likelihood
from gmcjax.frugal.columns import Table
from gmcjax.frugal.covariates import Given
from gmcjax.frugal.effects import Contrast, Estimand
from gmcjax.frugal.regimes import Interventions
from gmcjax.inference.diagnostics import Diagnosis, judge
from gmcjax.inference.results import Draws, Result, read_groups, write_groups
from gmcjax.inference.storage import Saved
from gmcjax.memory import check_memory
from gmcjax.spec.design import Design, Stated
from gmcjax.spec.formulas import label
from gmcjax.spec.stated import parse_stated
from gmcjax.spec.visits import unroll
from gmcjax.spec.writing import plain_spec
from gmcjax.tables.codec.chunks import CHUNK_ROWS

if TYPE_CHECKING:
    from gmcjax.frugal.priors import Priors

MOST_POINTWISE = 5e7  # Draws times rows times nodes: 400 MB, or about a minute.


class FrugalOptions(TypedDict, total=False):
    """The keywords of `fit_frugal`."""

    draws: int
    warmup: int
    chains: int
    priors: "Priors | None"
    target_accept: float
    log_likelihood: bool | None
    progress: bool | None


@dataclass(frozen=True, eq=False)
class PosteriorEffect:
    """An average causal effect's posterior mean, standard deviation and central 95% interval."""

    estimate: float
    sd: float
    low: float
    high: float
    simulation_se: float  # It shrinks with more simulated rows, while `sd` needs more data.
    seed: int
    draws: Float[np.ndarray, " draw"] = field(repr=False)

    def __float__(self) -> float:
        return self.estimate


class FrugalFit(Result):
    """The posterior of a spec's coefficients, named as in `Y_loc[X]`: variable, parameter, term."""

    def __init__(
        self,
        design: Design | None,
        coefs: Mapping[str, Float[np.ndarray, "chain draw term"]],
        groups: Mapping[str, Draws],
        seed: int,
    ) -> None:
        super().__init__(groups, seed)
        self._design, self._coefs = design, coefs

    def __repr__(self) -> str:
        chains, draws = next(iter(self._coefs.values())).shape[:2]
        names = ", ".join(self.groups["posterior"].values)
        return f"FrugalFit({chains} chains of {draws} draws: {names})"

    def diagnose(self) -> Diagnosis:
        verdict = judge(self.groups["posterior"].scalars(), "Run again with more draws and warmup.")
        verdict = verdict.with_divergences(
            self.groups["sample_stats"].values["diverging"],
            "Run again with target_accept=0.95, or use links that keep parameters valid.",
        )
        if "log_likelihood" in self.groups:
            return verdict
        return verdict.with_notes(
            "For az.loo and az.compare, fit a complete table with log_likelihood=True."
        )

    def simulate(
        self,
        n: int | None = None,
        seed: int | None = None,
        *,
        do: Interventions | None = None,
        given: Given | None = None,
        draw: int | None = None,
    ) -> pd.DataFrame:
        """As `CopulaModel.simulate`, with a posterior draw of the coefficients for each row.

        With `draw`, all rows take that one draw, counted chain after chain.
        """
        return frames.Simulation(self._stated(draw), n, seed, do, given, fitted=True).table()

    def simulate_chunks(
        self,
        n: int | None = None,
        seed: int | None = None,
        *,
        rows: int = CHUNK_ROWS,
        do: Interventions | None = None,
        given: Given | None = None,
        draw: int | None = None,
    ) -> Iterator[pd.DataFrame]:
        """Yield the table of `simulate`, `rows` rows at a time, in bounded memory."""
        return frames.Simulation(self._stated(draw), n, seed, do, given, fitted=True).chunks(rows)

    def average_effect(
        self,
        outcome: str,
        do: Interventions,
        versus: Interventions | None,
        *,
        n: int = 8000,
        seed: int | None = None,
        given: Given | None = None,
        contrast: Contrast = "difference",
        among: str | None = None,
        at: int | None = None,
        draws: int = 1000,
    ) -> PosteriorEffect:
        """Return the posterior of `CopulaModel.average_effect`, from evenly spaced `draws`.

        All draws share their `n` rows of noise, so the simulation does not widen the interval.
        """
        count, seed = self.groups["sample_stats"].values["diverging"].size, resolve_seed(seed)
        picks = np.linspace(0, count - 1, min(whole_number("draws", draws, least=2), count))
        estimand = Estimand(outcome, do, versus, contrast, among, at)
        found = [
            effects.average_effect(self._stated(int(pick)), estimand, n, seed, given, fitted=True)
            for pick in picks
        ]
        values, errors = np.array([(effect.estimate, effect.se) for effect in found]).T
        figures = values.mean(), values.std(), *np.quantile(values, [0.025, 0.975]), errors.mean()
        estimate, sd, low, high, error = map(float, figures)
        return PosteriorEffect(estimate, sd, low, high, error, seed, values)

    def _stated(self, draw: int | None) -> Stated:
        if self._design is None:
            raise GmcjaxError(
                "This fit was saved without its model, which used a Python function. Fit it again "
                "to simulate, or name the links, families and copula so that a file can hold them."
            )
        coefs = {name: c.reshape(-1, c.shape[2]).T for name, c in self._coefs.items()}
        if draw is not None:
            draw = whole_number("draw", draw, 0, next(iter(coefs.values())).shape[1] - 1)
        # Those that never vary lose the axis of draws, which keeps the faster paths open.
        coefs = {
            name: c if draw is None and np.ptp(c, axis=1).any() else c[:, draw or 0]
            for name, c in coefs.items()
        }
        return Stated(self._design, coefs).without_zeros()

    def save(self, path: PathLike) -> None:
        """Write a netCDF file that `gx.load` reads. It holds no code and no row of the table."""
        try:
            spec = self._design and plain_spec(self._design)
        except SpecError as error:
            spec = None
            warnings.warn(
                f"A file cannot hold code, and {error}. The saved fit will have its trace, but "
                "cannot simulate.",
                GmcjaxWarning,
                stacklevel=2,
            )
        coefs = Draws(self._coefs, {name: [f"{name}_term"] for name in self._coefs})
        groups = {**self.groups, "coefficients": coefs}
        write_groups(path, "frugal", groups, spec=spec, seed=self.seed, conditional=True)


def from_saved(saved: Saved) -> FrugalFit:
    groups = read_groups(saved)
    spec, coefs = saved.settings["spec"], groups.pop("coefficients").values
    design = None if spec is None else parse_stated(spec)[0].design
    if design and not saved.settings.get("conditional"):
        # Its copula was fitted with no regard to which members are parents.
        design = replace(design, treatments=design.members)
    if design and any(coefs[p.name].shape[2:] != (len(p.terms),) for p in design.predictors):
        raise GmcjaxError("The saved fit is damaged: its parts do not match. Save it again.")
    return FrugalFit(design, coefs, groups, saved.settings["seed"])


def fit_frugal(
    stated: Stated,
    table: Table,
    seed: int | None = None,
    *,
    draws: int = 1000,
    warmup: int = 500,
    chains: int = 4,
    priors: "Priors | None" = None,
    target_accept: float = 0.8,
    log_likelihood: bool | None = None,
    progress: bool | None = None,
) -> FrugalFit:
    """Estimate every coefficient, whatever the spec states, by NUTS on `posterior_model`.

    `CopulaModel.fit` describes the options.
    """
    from gmcjax.frugal import posterior  # Loading a saved fit needs no NumPyro.
    from gmcjax.inference.nuts import Tuning

    draws, chains = whole_number("draws", draws), whole_number("chains", chains)
    warmup, seed = whole_number("warmup", warmup, least=0), resolve_seed(seed)
    accept = real_number("target_accept", target_accept, high=1)
    model, values, start, spread = posterior.build(stated, table, priors, stacklevel=3)
    design, n = model.layout.design, int(model.counts.sum())
    latent = model.layout.latents_per_row > 0
    if model.copies is not None:
        if log_likelihood:
            raise GmcjaxError(
                "log_likelihood=True needs each row's likelihood, which these gaps leave as an "
                "integral. Compare models on the complete rows, or leave the option out."
            )
        log_likelihood = False
    if log_likelihood:
        remedy = "Use fewer draws, or log_likelihood=False."
        check_memory(8 * n * draws * chains, "The pointwise log likelihoods", remedy)
    if log_likelihood is None:
        nodes = likelihood.node_count(unroll(design), fine=False) if latent else 1
        log_likelihood = draws * chains * n * max(1, nodes / 5) <= MOST_POINTWISE
    coefs, stats, by_row = posterior.sample(
        posterior.Target(model, start, spread),
        Tuning(warmup, accept),
        draws=draws,
        chains=chains,
        seed=seed,
        pointwise=log_likelihood and not latent,
        progress=progress,
    )

    free: dict[str, list[int]] = {}
    for entry in model.prior.unknowns:
        free.setdefault(entry.predictor, []).append(entry.term)
    terms = {p.name: [label(term) for term in p.terms] for p in design.predictors}
    estimated = Draws(
        {name: coefs[name][..., kept] for name, kept in free.items()},
        {name: [f"{name}_term"] for name in free},
        {f"{name}_term": [terms[name][k] for k in kept] for name, kept in free.items()},
    )
    groups = {"posterior": estimated, "sample_stats": Draws(stats)}
    if log_likelihood and latent:  # The chains saw the rows only given their latent scores.
        flat = {name: c.reshape(draws * chains, -1) for name, c in coefs.items()}
        by_row = likelihood.pointwise(unroll(design), flat, values, fine=False)
        by_row = by_row.reshape(chains, draws, n)
    if by_row is not None:
        groups["log_likelihood"] = Draws({"joint": by_row}, {"joint": ["row"]})
    fit = FrugalFit(design, coefs, groups, seed)
    if not (verdict := fit.diagnose()).ok:
        warnings.warn(str(verdict), ConvergenceWarning, stacklevel=3)
    return fit
