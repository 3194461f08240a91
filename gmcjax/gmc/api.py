"""Fit the Gaussian mixture copula to a table, or go straight to its imputations."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, Literal, Unpack, overload

from gmcjax.analysis.imputations import MOST_TABLES, Imputations
from gmcjax.arguments import resolve_seed, whole_number
from gmcjax.errors import GmcjaxError
from gmcjax.gmc.checks.stopping import run_to_convergence
from gmcjax.gmc.fit import GMCFit
from gmcjax.gmc.model.options import (
    CHAINS,
    MOST_OWN_CHAINS,
    Hyperparameters,
    ModelOptions,
    Options,
)
from gmcjax.gmc.posterior.outcomes.planning import settled
from gmcjax.gmc.run.chains import Chains
from gmcjax.gmc.run.preparing import Devices, prepare
from gmcjax.gmc.strata import Strata, refuse_bare_strata, strata_of, stratum_seed
from gmcjax.inference.frames import split
from gmcjax.parallel import WorkerPool, one_blas_thread
from gmcjax.rules.learning import learn_rules, rule_options
from gmcjax.sensitivity.departure import Assumptions
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.codec.given import Table
from gmcjax.tables.codec.schema import Schema
from gmcjax.tables.infer.schema import infer_schema


class FitOptions(ModelOptions, total=False):
    """The keywords of `fit_gmc`, for the functions that hand them on."""

    analysis: str | Sequence[str] | None
    family: str | Sequence[str | None] | None
    entities: Sequence[Hashable] | None
    rules: Sequence[str] | bool | None
    drop_rules: Sequence[str] | bool | None
    chains: int | None
    draws: int | None
    sweeps: int | None
    warmup: int | None
    budget: float | None
    keep_labels: bool | None
    devices: Devices | None
    progress: bool | None


def fit_gmc(
    table: Table,
    spec: Mapping[Any, Any] | None = None,
    seed: int | None = None,
    *,
    analysis: str | Sequence[str] | None = None,
    family: str | Sequence[str | None] | None = None,
    prior: Literal["learned", "published"] | None = None,
    components: int | None = None,
    factors: int | None = None,
    groups: Sequence[Hashable] | None = None,
    time: Hashable | None = None,
    terms: bool | None = None,
    entities: Sequence[Hashable] | None = None,
    rules: Sequence[str] | bool | None = None,
    drop_rules: Sequence[str] | bool | None = None,
    chains: int | None = None,
    draws: int | None = None,
    sweeps: int | None = None,
    warmup: int | None = None,
    budget: float | None = None,
    keep_labels: bool | None = None,
    devices: Devices | None = None,
    progress: bool | None = None,
    **hyperparameters: Unpack[Hyperparameters],
) -> GMCFit:
    """Fit a Gaussian mixture copula to a DataFrame, which may have missing values.

    Every option but `devices` and `progress` may also stand in the spec, under "copula".

    Args:
        table: The rows, in pandas, Polars or Arrow. Tables come back in the same type.
        spec: What is known of some columns, such as `{"grade": {"kind": "ordinal"}}`. The rest is
            inferred, and `fit.kinds` shows how.
        seed: By default a fresh one, which `fit.seed` records.
        analysis: A formula such as "y ~ arm * log(x) + (1 + x | school)" or
            "Surv(time, died) ~ age", or a list. The imputations are compatible with it.
        family: "linear", "logistic", "poisson" or "quasi-poisson", or a list with one for each
            analysis. By default it follows from the outcome's kind.
        prior: "learned" by default, or "published" for the fixed prior of Feldman and Kowal.
        components: The truncation of the Dirichlet process: 4 to 32 by default, by the table's
            size. 1 is the Gaussian copula.
        factors: The number of latent factors. By default there is no such layer.
        groups: Up to three columns whose values get random effects. By default they are found.
        time: The column that orders each entity's rows. By default it is found.
        terms: Whether to look for products, squares, steps and random slopes. By default yes,
            but not under the published prior or with one component.
        entities: The columns that name people or the like, who are kept out of synthetic rows and
            saved fits. By default they are found.
        rules: Conditions that every row keeps, such as "left >= admitted". Others are found, unless
            this is False.
        drop_rules: Found rules to leave out, as `fit.rules` writes them, or True for all.
        chains: 10 by default. `impute` runs one for each of its tables, up to 50.
        draws: How many each chain keeps. By default 400 in all, and from 16 to 100 of each.
        sweeps: A fixed length for each chain. By default the run goes on until it converges.
        warmup: The part of `sweeps` that is discarded: half by default.
        budget: The nominal CPU seconds up to which an unconverged run grows, before it warns:
            3,600 by default.
        keep_labels: Whether the trace keeps each row's component.
        devices: JAX devices that share out the rows, such as `jax.devices()`.
        progress: Whether to show a bar. By default, in terminals and notebooks.
        **hyperparameters: `delta`, `D_0`, `nu_mix` and `kappa_0` of the published prior; `a_alpha`
            and `b_alpha` of the concentration; `a_sigma`, `b_sigma`, `nu`, `a1` and `a2` of the
            factors.

    Example:
        >>> fit = gx.fit_gmc(gx.datasets.penguins(), seed=0)
        >>> tables = fit.impute(m=10)
    """
    named = {
        "analysis": analysis,
        "family": family,
        "prior": prior,
        "components": components,
        "factors": factors,
        "groups": groups,
        "time": time,
        "terms": terms,
        "entities": entities,
        "rules": rules,
        "drop_rules": drop_rules,
        "chains": chains,
        "draws": draws,
        "sweeps": sweeps,
        "warmup": warmup,
        "budget": budget,
        "keep_labels": keep_labels,
    }
    table, schema, options = _examined(table, spec, {**named, **hyperparameters})
    return _fitted(
        schema, table, prepare(schema, table, options, resolve_seed(seed), devices), progress
    )


@overload
def impute(
    table: Table,
    spec: Mapping[Any, Any] | None = None,
    m: int = 10,
    seed: int | None = None,
    *,
    by: None = None,
    **options: Unpack[FitOptions],
) -> Imputations[GMCFit]: ...
@overload
def impute(
    table: Table,
    spec: Mapping[Any, Any] | None = None,
    m: int = 10,
    seed: int | None = None,
    *,
    by: Sequence[Hashable] | Hashable,
    **options: Unpack[FitOptions],
) -> Imputations[Strata]: ...
def impute(
    table: Table,
    spec: Mapping[Any, Any] | None = None,
    m: int = 10,
    seed: int | None = None,
    *,
    by: Sequence[Hashable] | Hashable | None = None,
    **options: Unpack[FitOptions],
) -> Imputations[Any]:
    """Fit a table, and return its multiple imputations. Their `.fit` is the fit.

    Args:
        table, spec, seed, **options: As for `fit_gmc`.
        m: How many completed tables. By default each of the first 50 has a chain of its own.
        by: A column, or a list, whose strata are fitted apart. `.fit` is then a `Strata`.
    """
    m, progress = whole_number("m", m, most=MOST_TABLES), options.get("progress")
    if later := [name for name in options if name in ("shift", *Assumptions.__annotations__)]:
        raise GmcjaxError(
            f"{later[0]} is an option of a fit's imputations, so that one fit serves many: "
            f"fit = gx.fit_gmc(table), then fit.impute({later[0]}=...)."
        )
    if options.get("chains") is None and "chains" not in parse_learned(spec).options:
        options["chains"] = min(max(m, CHAINS), MOST_OWN_CHAINS)
    if by is None:
        return fit_gmc(table, spec, seed, **options).impute(m=m, progress=progress)
    named = {name: x for name, x in options.items() if name not in ("devices", "progress")}
    (table, schema, settings), seed = _examined(table, spec, named), resolve_seed(seed)
    strata = strata_of(schema, table, by := list(by) if isinstance(by, list) and by else [by])
    refuse_bare_strata(schema, table, strata)
    parts, devices = [table.iloc[rows] for rows in strata.values()], options.get("devices")
    ready = [
        prepare(schema, part, settings, stratum_seed(seed, place), devices)
        for place, part in enumerate(parts)
    ]
    fits = dict(
        zip(strata, map(partial(_fitted, schema, progress=progress), parts, ready), strict=True)
    )
    return Strata(fits, by, schema, settings, seed, table.copy()).impute(m=m, progress=progress)


@one_blas_thread
def _examined(
    table: Table, spec: Mapping[Any, Any] | None, named: Mapping[str, Any]
) -> tuple[Table, Schema, Options]:
    learned = parse_learned(spec)
    options = Options.parse(learned.options, {k: x for k, x in named.items() if x is not None})
    table, frame = split(table)
    schema = learn_rules(infer_schema(table, learned), table, learned, *rule_options(vars(options)))
    if options.analysis:
        families = [formula.family for formula in settled(options.formulas, schema, table)]
        options = replace(options, family=families)
    return table, replace(schema, frame=frame), options


def _fitted(schema: Schema, table: Table, ready: Chains, progress: bool | None) -> GMCFit:
    with WorkerPool("Sampling", "sweeps", progress) as workers:
        return run_to_convergence(ready, partial(GMCFit.of, schema, table.copy()), workers)
