"""Run chains until their verdict is positive, or their budget is spent."""

import math
import warnings
from collections.abc import Callable
from typing import TypeVar

import numpy as np

from gmcjax.errors import ConvergenceWarning
from gmcjax.gmc.checks.verdict import MIN_ESS, too_few_draws
from gmcjax.gmc.run.chains import Chains
from gmcjax.inference.results import Result
from gmcjax.parallel import WorkerPool

# A run is first judged after FIRST_COST nominal seconds a chain, within these numbers of sweeps.
LEAST_SWEEPS, MOST_FIRST, FIRST_COST = 400, 1200, 0.3
# Nominal seconds up to which a run grows, and if one doubling would not bring convergence.
BUDGET, BUDGET_IF_FAR = 8.0, 1.4
MOST_SWEEPS = 20_000


Fit = TypeVar("Fit", bound=Result)


def run_to_convergence(chains: Chains, fit_of: Callable[[Chains], Fit], workers: WorkerPool) -> Fit:
    options = chains.options
    first = int(np.clip(round(FIRST_COST / chains.costs.sweep, -2), LEAST_SWEEPS, MOST_FIRST))
    chains = chains.run(chains.first_stage(options.sweeps or first), workers)
    fit = fit_of(chains)
    far = fit.diagnose().table["ess"].min() < MIN_ESS / 2
    budget = options.budget or (BUDGET_IF_FAR if far else BUDGET)
    cost = chains.costs.sweep * options.chains
    most = min(int(budget / cost), MOST_SWEEPS)
    if not far and budget >= BUDGET:
        most = max(most, 2 * first)
    while options.sweeps is None and not fit.diagnose().ok:
        more = 0 if too_few_draws(options) else min(chains.done, most - chains.done)
        if more < chains.done / 4:
            message = f"The run ended, within its budget, after {chains.done:,} sweeps."
            if not too_few_draws(options) and 2 * chains.done <= MOST_SWEEPS:
                message += f" budget={math.ceil(2 * chains.done * cost)} allows twice that."
            warnings.warn(f"{message} {fit.diagnose()}", ConvergenceWarning, stacklevel=3)
            break
        chains = chains.run(chains.next_stage(more), workers, spend=True)
        fit = fit_of(chains)
    return fit
