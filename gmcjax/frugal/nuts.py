"""frugalCopyla's way of simulating a spec, by NUTS."""

import warnings
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from numpyro.infer import MCMC, NUTS

from gmcjax.arguments import listing
from gmcjax.distributions.copulas.gaussian import Gaussian
from gmcjax.distributions.copulas.student_t import StudentT
from gmcjax.errors import ConvergenceWarning, GmcjaxWarning, SpecError
from gmcjax.frugal import exact, faults, law
from gmcjax.inference.diagnostics import Diagnosis, judge
from gmcjax.inference.results import Draws, Result
from gmcjax.memory import check_memory
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from gmcjax.numerics.scores import Rows, normal_cdf, normal_log_density
from gmcjax.numerics.student import score_from_t
from gmcjax.spec.design import Design, Stated, trace_name, used_by
from gmcjax.spec.order import ancestors, sampling_order, why_invalid
from gmcjax.spec.reasons import tied_parents, why_not_stated

PILOT_ROWS = 8192
DIVISOR = "~divisor"  # No variable's name can have a tilde.


def _check(stated: Stated) -> None:
    design = stated.design
    if design.visits:
        raise SpecError("simulate_data knows no 'visits'. Use model.simulate, which is exact.")
    if given := [variable.name for variable in design.variables if variable.family is None]:
        raise SpecError(
            f"simulate_data needs a 'dist' for every variable, but {listing(given)} is marked as "
            "given. Use model.simulate(given=...)."
        )
    faults.require_coefficients(stated, design.predictors, "simulate")
    sites = [*design.names, *(f"q_{name}" for name in design.names), *(t.key for t in design.ties)]
    if twice := [site for site in sites if sites.count(site) > 1]:
        raise SpecError(f"To simulate, {twice[0]!r} would name two things. Rename that variable.")
    faults.warn_if_invalid(design, stacklevel=4)
    if why_invalid(design) is None:
        for reason in filter(None, [why_not_stated(design), *tied_parents(design)]):
            warnings.warn(
                f"{reason} NUTS samples it as it is written.", GmcjaxWarning, stacklevel=4
            )


def _as_written(design: Design) -> Design:
    """Return frugalCopyla's reading, in which the copula is conditional on no member's parent."""
    parents = {name for member in design.members for name in design[member].parents}
    return replace(design, treatments=tuple(n for n in design.members if n in parents))


def _sites(stated: Stated, scores: law.Named, values: law.Named) -> dict[str, Rows]:
    """Return what frugalCopyla records: the values, their quantiles and the correlations."""
    design = stated.design
    ties = [tie for tie in design.ties if not tie.held or tie.slot is None]
    return {
        **values,
        **{f"q_{name}": normal_cdf(scores[name]) for name in design.names},
        **{tie.key: jnp.asarray(tie.value(stated.coefs, values, jnp)) for tie in ties},
    }


class Float64MCMC(MCMC):
    """NumPyro's MCMC, which runs in float64 and hands out NumPy arrays, so that they stay so."""

    def run(self, *args: object, **kwargs: object) -> None:
        with jax.enable_x64(True):
            super().run(*args, **kwargs)

    def get_samples(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        return _joined(super().get_samples(group_by_chain=True), group_by_chain)

    def get_extra_fields(self, group_by_chain: bool = False) -> dict[str, np.ndarray]:
        return _joined(super().get_extra_fields(group_by_chain=True), group_by_chain)

    def print_summary(self, *args: object, **kwargs: object) -> None:
        with jax.enable_x64(True):
            super().print_summary(*args, **kwargs)


def _joined(draws: Mapping[str, Any], group_by_chain: bool) -> dict[str, np.ndarray]:
    arrays = {name: np.array(array) for name, array in draws.items()}
    return arrays if group_by_chain else {k: a.reshape(-1, *a.shape[2:]) for k, a in arrays.items()}


class NutsRun(Result, Mapping[str, Any]):
    """Has the keys "data" (arrays, chain after chain), "model" (the MCMC) and "trace"."""

    _KEYS = ("data", "model", "trace")

    def __init__(self, mcmc: MCMC, names: list[str], seed: int) -> None:
        draws = mcmc.get_samples(group_by_chain=True)
        self.model, self.data = mcmc, {name: draws[name].ravel() for name in names}
        moving = {trace_name(n): draws[n] for n in names if np.ptp(draws[n]) or n[:2] == "q_"}
        stats = mcmc.get_extra_fields(group_by_chain=True)
        super().__init__({"posterior": Draws(moving), "sample_stats": Draws(stats)}, seed)

    def __getitem__(self, key: str) -> Any:  # noqa: ANN401
        if key not in self._KEYS:
            raise KeyError(key)
        return getattr(self, key)

    def __contains__(self, key: object) -> bool:
        return key in self._KEYS  # Without building the trace, which needs ArviZ.

    def __iter__(self) -> Iterator[str]:
        return iter(self._KEYS)

    def __len__(self) -> int:
        return len(self._KEYS)

    def diagnose(self) -> Diagnosis:
        draws = self.groups["posterior"].values
        quantiles = {name: array for name, array in draws.items() if name.startswith("q_")}
        return judge(
            quantiles, "Run again with more samples, or use model.simulate, which is exact."
        )


def simulate_data(stated: Stated, warmup: int, draws: int, chains: int, seed: int) -> NutsRun:
    """Run NUTS on the copula's density, in coordinates where it is nearly Gaussian."""
    _check(stated)
    design, coefs = stated = stated._replace(design=_as_written(stated.design))
    rows = draws * chains
    check_memory(24 * rows * len(design.names), f"{rows:,} rows", "Lower num_samples.")
    steering = ancestors(design, used_by(design.ties_among(design.names)))
    if steering:
        _try_pilot(stated, seed)

    def potential(position: law.Named) -> Rows:
        return -_scores_and_density(stated, position, steering)[1]

    def record(position: law.Named) -> dict[str, Rows]:
        scores, _ = _scores_and_density(stated, position, steering)
        return _sites(stated, scores, law.values_at(design, coefs, scores, design.names))

    # Where a discrete variable steers the copula, the density jumps. No step is then small enough
    # to reach a target acceptance, and adapting would shrink it to nothing.
    jumps = any(family.discrete for name in steering if (family := design[name].family))
    kernel = NUTS(
        potential_fn=potential,
        dense_mass=True,
        adapt_step_size=not jumps,
        step_size=0.25 if jumps else 1.0,
    )
    mcmc = Float64MCMC(
        kernel,
        num_warmup=warmup,
        num_samples=draws,
        num_chains=chains,
        postprocess_fn=record,
        chain_method=_one_program,
        progress_bar=False,
    )
    axes = [f"q_{name}" for name in design.names] + [DIVISOR] * _has_divisor(design)
    starts = exact.stream(seed).uniform(-1, 1, (len(axes), chains))
    start = dict(zip(axes, starts if chains > 1 else starts[:, 0], strict=True))
    mcmc.run(new_key(seed), init_params=start)

    keys = [*design.names, *(f"q_{name}" for name in design.names), *(t.key for t in design.ties)]
    run = NutsRun(mcmc, [key for key in keys if key in mcmc.get_samples(True)], seed)
    faults.check_rows(stated, design.names, {name: run.data[name] for name in design.names})
    _warn_if_unsound(run)
    return run


def _has_divisor(design: Design) -> bool:
    """Tell whether the copula is Student-t with a constant df: normals over one shared divisor."""
    return type(design.copula) is StudentT and not used_by(t for t in design.ties if t.slot == "df")


def _scores_and_density(
    stated: Stated, position: law.Named, steering: set[str]
) -> tuple[dict[str, Rows], Rows]:
    """Return the normal scores at a position, and its log density.

    A coordinate is named for the quantile that it becomes, and is that quantile's normal score.
    With a divisor, a member's is instead the normal to be divided, which NUTS explores faster.
    """
    design, coefs = stated.design, stated.coefs
    scores = {name: position[f"q_{name}"] for name in design.names}
    log_density = sum(map(normal_log_density, scores.values()), jnp.zeros(()))
    if not _has_divisor(design):
        values = law.values_at(design, coefs, scores, steering)
        return scores, log_density + law.copula_log_density(design, coefs, scores, values)
    df = law.tie_values((tie for tie in design.ties if tie.slot == "df"), coefs, {})["df"]
    log_square = position[DIVISOR] * jnp.sqrt(2 / df)  # The log of chi-square / df.
    log_density += df / 2 * (log_square - jnp.expm1(log_square))
    normals = {name: scores[name] for name in design.members}
    latents = jnp.stack(list(normals.values())) * jnp.exp(-log_square / 2)
    scores |= dict(zip(design.members, score_from_t(latents, df), strict=True))
    values = law.values_at(design, coefs, scores, steering)
    gaussian = replace(design, copula=Gaussian(len(normals)))
    return scores, log_density + law.copula_log_density(gaussian, coefs, normals, values)


def _one_program(chain: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Compile start-up and all chains together, where NumPyro compiles dozens of small pieces."""
    return quick_jit(partial(lax.map, chain))


def _try_pilot(stated: Stated, seed: int) -> None:
    """Raise if some rows have no valid copula. NUTS would silently steer around them."""
    design = stated.design
    if exact.has_sampler(design):
        exact.draw_rows(stated, sampling_order(design), PILOT_ROWS, seed, {})
    else:
        untied = Stated(replace(design, copula=None, members=(), ties=()), stated.coefs)
        rows = exact.draw_rows(untied, design.names, PILOT_ROWS, seed, {})
        faults.check_rows(stated, design.names, dict(zip(design.names, rows, strict=True)))


def _warn_if_unsound(run: NutsRun) -> None:
    diverging = run.groups["sample_stats"].values["diverging"].mean()
    if diverging == 1:
        raise SpecError(
            "copula: NUTS could not move, because the log density or its gradient is not finite. "
            "Check the density and its parameters, and allow some warm-up."
        )
    r_hat = run.diagnose().table["r_hat"].max()
    if r_hat > 1.1 or diverging > 0.01:
        warnings.warn(
            f"The rows may not follow the spec: R-hat is {r_hat:.2f}, and {diverging:.1%} of the "
            "steps diverged. Use more warm-up and samples, or model.simulate, which is exact.",
            ConvergenceWarning,
            stacklevel=4,
        )
