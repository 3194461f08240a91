"""Whether a run has converged, and what else its user should know."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
from jaxtyping import Float

from gmcjax.arguments import listing
from gmcjax.gmc.model.encoding import Choice
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.run.chains import Chains
from gmcjax.inference.diagnostics import FEWEST_DRAWS, Diagnosis, judge
from gmcjax.inference.results import Draws
from gmcjax.tables.codec.column import Column

# The rule of Gelman and others (2013, section 11.5), with four chains. It suits imputations, which
# take a few draws from each chain. Among hundreds of quantities some exceed 1.01 by chance alone.
MAX_R_HAT = 1.1
MIN_ESS = 40
CELLS_CHECKED, LEVELS_CHECKED = 500, 50
REMEDY = (
    "Run on with fit = fit.extend(), which doubles the run (after gx.impute, the fit is "
    "tables.fit), or fit again with a larger `budget`."
)


def too_few_draws(options: Options) -> bool:
    """Tell whether no number of sweeps would bring a verdict of converged."""
    enough = options.chains * options.draws >= 2 * MIN_ESS and options.draws >= FEWEST_DRAWS
    return options.chains < 2 or not enough


def verdict(
    quantities: Draws, options: Options, stuck: Sequence[str], notes: Sequence[str]
) -> Diagnosis:
    remedy = "Fit again with more `chains` or `draws`." if too_few_draws(options) else REMEDY
    found = judge(quantities.scalars(), remedy, MAX_R_HAT, MIN_ESS)
    return replace(found, problems=(*found.problems, *stuck), notes=tuple(notes))


def stuck_cells(chains: Chains, columns: Sequence[Column]) -> Iterator[str]:
    """A column's summaries can agree while each chain holds its cells at values of its own."""
    assert chains.record is not None
    ratios = {
        columns[j].label: spread_ratio(fills, chains.encoding.columns[j])
        for j, fills in chains.record.fills.items()
        if len(fills) > 1 and fills[0].size >= 2 * FEWEST_DRAWS and fills.shape[1] > 1
    }
    if stuck := [
        f"{label} {Diagnosis.ratio_text(r)}" for label, r in ratios.items() if r > MAX_R_HAT
    ]:
        yield (
            "Filled cells vary more between chains than within them "
            f"(a ratio above {MAX_R_HAT}): {listing(stuck)}."
        )


def spread_ratio(fills: Float[np.ndarray, "chain kept cell"], column: Margin | Choice) -> float:
    """Return R-hat with its variances summed over cells, of ranks or of levels' indicators."""
    fills = fills[..., :: -(-fills.shape[2] // CELLS_CHECKED)]
    if isinstance(column, Choice):
        features = (fills == level for level in column.levels[:LEVELS_CHECKED])
    else:
        features = (np.searchsorted(values, fills) for values in [column.values])
    within, between = np.sum(
        [(x.var(1, ddof=1).mean(), x.mean(1).var(0, ddof=1).mean()) for x in features], axis=0
    )
    return float(np.sqrt(1 - 1 / fills.shape[1] + between / max(within, 1e-12)))


def notes(chains: Chains, columns: Sequence[Column]) -> Iterator[str]:
    """Say where the results rest on the model's assumptions more than on the table."""
    if far := [f"{columns[j].label} {share:.0%}" for j, share in chains.extrapolated().items()]:
        yield (
            f"Many fills lie outside the observed range: {listing(far)}. "
            "They assume that the column's tail keeps the shape of its observed part."
        )
    owners, first = np.unique(chains.encoding.owner, return_index=True)
    known = np.ones(
        (len(columns) + len(chains.encoding.keys), len(chains.cells.present)), np.float32
    )
    known[[own.column for own in chains.encoding.groupings]] = chains.cells.group >= 0
    known[owners] = ~chains.cells.gaps[first]
    known = known[: len(columns)]
    apart = np.argwhere(np.triu(known @ known.T == 0))
    if pairs := [f"{columns[a].label} ~ {columns[b].label}" for a, b in apart.tolist()]:
        yield (
            f"Some columns are never observed in the same row: {listing(pairs)}. "
            "Given the other columns, their dependence comes from the prior."
        )
    if (rows := known.shape[1]) < 2 * len(columns):
        yield (
            f"With {rows} rows for {len(columns)} columns the prior weighs heavily, "
            "and the fills may vary too little."
        )
