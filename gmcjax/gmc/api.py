"""Fit the Gaussian mixture copula to a table, for as long as it needs."""

import math
import warnings
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from gmcjax.arguments import resolve_seed, whole_number
from gmcjax.errors import ConvergenceWarning
from gmcjax.gmc.checks.verdict import MIN_ESS, too_few_draws
from gmcjax.gmc.fit import GMCFit
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.preparing import prepare
from gmcjax.inference.imputations import MOST_TABLES, Imputations
from gmcjax.parallel import WorkerPool
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.infer.schema import infer_schema

# A run is first judged after FIRST_COST nominal seconds a chain, within these numbers of sweeps.
LEAST_SWEEPS, MOST_FIRST, FIRST_COST = 400, 1200, 0.3
# Nominal seconds up to which a run grows, and if one doubling would not bring convergence.
BUDGET, BUDGET_IF_FAR = 8.0, 1.4
MOST_SWEEPS = 20_000


def fit_gmc(
    table: pd.DataFrame,
    spec: Mapping[Any, Any] | None = None,
    seed: int | None = None,
    *,
    devices: Sequence[Any] | None = None,
    progress: bool | None = None,
    **options: Any,
) -> GMCFit:
    """Fit a Gaussian mixture copula to a table, which may have gaps.

    `spec` states what is known of some columns, such as `{"grade": {"kind": "ordinal", "levels":
    [...]}}`; the rest is inferred, and `fit.kinds` shows how. The run goes on until it converges,
    and warns if its `budget` ends first. `devices`, such as `jax.devices()`, share out the rows.
    The options, which may also stand in the spec's "copula":

    - `chains` (4), `draws` kept of each (100), and `sweeps` and `warmup` to fix the run's length.
    - `budget`: the nominal CPU seconds up to which an unconverged run grows. By default up to 8,
      or one doubling if that is more and convergence is near.
    - `components` (up to 32; 1 is the Gaussian copula), `factors`, `groups` and `keep_labels`.
    - `entities`: the columns that name people or the like, who are kept out of synthetic rows and
      saved fits. By default they are found.
    - `prior`: "learned", or "published" with its `delta`, `D_0`, `nu_mix` and `kappa_0`.
    - `a_alpha`, `b_alpha`, `a_sigma`, `b_sigma`, `nu`, `a1` and `a2`: hyperparameters.
    """
    learned, seed = parse_learned(spec), resolve_seed(seed)
    settings = Options.parse(learned.options, options)
    schema = infer_schema(table, learned)
    chains, table = prepare(schema, table, settings, seed, devices), table.copy()
    with WorkerPool("Sampling", "sweeps", progress) as workers:
        first = int(np.clip(round(FIRST_COST / chains.costs.sweep, -2), LEAST_SWEEPS, MOST_FIRST))
        chains = chains.run(chains.first_stage(settings.sweeps or first), workers)
        fit = GMCFit.of(schema, table, chains)
        far = fit.diagnose().table["ess"].min() < MIN_ESS / 2
        budget = settings.budget or (BUDGET_IF_FAR if far else BUDGET)
        cost = chains.costs.sweep * settings.chains
        most = min(int(budget / cost), MOST_SWEEPS)
        if not far and budget >= BUDGET:
            most = max(most, 2 * first)
        while settings.sweeps is None and not fit.diagnose().ok:
            more = 0 if too_few_draws(settings) else min(chains.done, most - chains.done)
            if more < chains.done / 4:
                message = f"The run ended, within its budget, after {chains.done:,} sweeps."
                if not too_few_draws(settings) and 2 * chains.done <= MOST_SWEEPS:
                    message += f" budget={math.ceil(2 * chains.done * cost)} allows twice that."
                warnings.warn(f"{message} {fit.diagnose()}", ConvergenceWarning, stacklevel=2)
                break
            chains = chains.run(chains.next_stage(more), workers, spend=True)
            fit = GMCFit.of(schema, table, chains)
    return fit


def impute(
    table: pd.DataFrame,
    spec: Mapping[Any, Any] | None = None,
    m: int = 10,
    seed: int | None = None,
    *,
    progress: bool | None = None,
    **options: Any,
) -> Imputations:
    """Fit, as `fit_gmc` does, and return `m` completed tables. Their `.fit` is the fit."""
    m = whole_number("m", m, most=MOST_TABLES)
    return fit_gmc(table, spec, seed, progress=progress, **options).impute(m=m, progress=progress)
