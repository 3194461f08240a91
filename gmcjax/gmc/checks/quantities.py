"""The groups of a fit's trace. Labels, loadings and the latent scale are not identified."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, compress, count, takewhile, zip_longest
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

from gmcjax.gmc.model.encoding import Choice, Encoding
from gmcjax.gmc.model.latent_mixture import LatentMixture, bin_cuts
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.model.state import (
    Base,
    Components,
    Factors,
    Groups,
    Parameters,
    Regression,
    Shrinkage,
    Spread,
    Sticks,
    Terms,
)
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.run.chains import Chains
from gmcjax.gmc.run.record import Record
from gmcjax.inference.diagnostics import Diagnosis
from gmcjax.inference.results import Draws
from gmcjax.tables.codec.column import Column

MOST_PLOTTED = 40  # ArviZ 1 refuses to plot a trace of more quantities.
SLOWEST = 8
MOST_PAIRS = 1000
SIMULATED_ROWS = 2000
COUNTED_ROWS = 2**13
FEWEST_FILLS = 30  # That can speak for a whole model.
QUARTILES = np.array([0.25, 0.5, 0.75])
AXES = {
    "imputed_mean": "column",
    "imputed_sd": "spread_of",
    "imputed_share": "level",
    "imputed_correlation": "relation",
    "margin_cdf": "cut",
    "margin_share": "category",
    "rank_correlation": "pair",
}
# The leaves of each part of `Parameters`, in order: their names in the trace, and their axes.
SQUARE = ("factor", "factor_2")
BASE = {"Psi": SQUARE, "nu_mix": ("factor",), "nu_Psi": (), "kappa_0": ()}
SPREAD = {"mu_centre": ("factor",), "mu_precision": SQUARE}
MIXTURE = {
    "mu": ("component", "factor"),
    "precision_root": ("component", *SQUARE),
    "size": ("component",),
    "log_weight": ("component",),
    "alpha": (),
}
FACTORS = {
    "Lambda": ("latent", "factor"),
    "intercept": ("latent",),
    "sigma2": ("latent",),
    "phi": ("latent", "factor"),
    "delta": ("factor",),
}
TERMS = {
    "term_target": ("slot",),
    "term_parent": ("parent",),
    "term_rivals": ("parent", "latent"),
    "term_staircase": ("cut_or_rise", "parent", "stair"),
    "term_factor": ("operand", "slot"),
    "term_basis": ("basis", "operand", "slot"),
    "term_centre": ("slot",),
    "term_log_odds": ("slot",),
    "beta": ("slot",),
}
WARPS = {"knots": ("ordered", "knot"), "stretch": ("ordered", "side")}

# The variable, the label along its axis, and the draws.
Quantity = tuple[str, str, Float[np.ndarray, "*draw"]]


def identified(chains: Chains, posterior: Posterior, columns: Sequence[Column]) -> Draws:
    """Return the quantities by which a run is judged. One that cannot vary is left out."""
    shape, encoding, record = posterior.shape, posterior.encoding, chains.record
    assert record is not None
    found: dict[str, dict[str, np.ndarray]] = {}
    quantities = list(_of_fills(record, encoding, columns))
    filled = sum(fills.shape[2] for fills in record.fills.values())
    # Margins with no closed form are costly, so they only stand in for the fills.
    wanting = filled < FEWEST_FILLS or not any(np.ptp(draws) for *_, draws in quantities)
    if encoding.margins and (wanting or not encoding.groupings):
        quantities += _of_margins(posterior.law, encoding, columns, wanting)
    elif wanting:
        quantities += _of_levels(posterior.law, encoding, columns)
    names = entry_names(encoding, columns)
    for j, partners in chains.partners.items():
        own = np.flatnonzero(encoding.owner == j)
        for (a, b), other in np.ndenumerate(partners):
            label = f"{names[own[a]]} ~ {names[other]}"
            quantities.append(("imputed_correlation", label, record.relations[j][..., a, b]))
    for name, label, draws in quantities:
        if np.ptp(draws) > 0:
            found.setdefault(name, {})[label] = draws.reshape(shape).astype(float)
    return Draws(
        {name: np.stack(list(own.values()), 2) for name, own in found.items()},
        {name: (AXES[name],) for name in found},
        {AXES[name]: list(own) for name, own in found.items()},
    )


def trace_groups(
    every: Draws, judged: Diagnosis, posterior: Posterior, columns: Sequence[Column]
) -> dict[str, Draws]:
    return {
        "posterior": headline(every, judged.table["r_hat"].to_dict()),
        "identified": every,
        "parameters": raw_parameters(posterior.parameters, posterior.encoding, columns),
    }


def headline(every: Draws, r_hat: Mapping[str, float]) -> Draws:
    """Return what ArviZ can plot: the slowest quantities, the imputed means, then some of each."""
    slowest = sorted(r_hat, key=lambda name: -np.nan_to_num(r_hat[name]))
    own = {name: [q for q in slowest if q.startswith(f"{name}[")] for name in every.values}
    in_turn = filter(None, chain(*zip_longest(*own.values())))
    ranked = dict.fromkeys([*slowest[:SLOWEST], *own.get("imputed_mean", []), *in_turn])
    chosen, values, coords = set(list(ranked)[:MOST_PLOTTED]), {}, {}
    for name, array in every.values.items():
        labels = every.coords[AXES[name]]
        if places := [i for i, label in enumerate(labels) if f"{name}[{label}]" in chosen]:
            values[name], coords[AXES[name]] = array.take(places, -1), [labels[i] for i in places]
    return Draws(values, every.dims, coords)


def _of_grouping(c: int, slopes: bool = True) -> dict[str, tuple[str, ...]]:
    group, context = f"group_{c}", f"group_{c - 1}" if c > 1 else "component"
    each = ("latent_or_slope", "latent_or_slope_2") if slopes else ("latent", "latent_2")
    return {
        f"effect_{c}": (group, "latent"),
        f"effect_centre_{c}": each[:1],
        f"effect_precision_{c}": each,
        f"log_share_{c}": (group,),
        f"log_affinity_{c}": (context, group),
        f"evenness_{c}": (),
    } | ({f"slope_{c}": (group, "varying")} if slopes else {})


def _axes(parameters: Parameters) -> dict[str, Any]:
    parts: list[Any] = [BASE, parameters.spread and SPREAD, MIXTURE, parameters.factors and FACTORS]
    parts += [_of_grouping(c, x is not None) for c, x in enumerate(parameters.slopes, 1)]
    parts += [WARPS, parameters.terms and TERMS]
    return {name: axes for part in parts if part for name, axes in part.items()}


def to_named(parameters: Parameters) -> dict[str, Any]:
    return dict(zip(_axes(parameters), jax.tree.leaves(parameters), strict=True))


def to_parameters(named: Mapping[str, Any]) -> Parameters:
    def part(names: Mapping[str, Any]) -> list[Any]:
        return [named[name] for name in names if name in named]

    mixture, spread, factors = part(MIXTURE), part(SPREAD), part(FACTORS)
    groupings = takewhile(bool, (part(_of_grouping(c)) for c in count(1)))
    return Parameters(
        Base(*part(BASE)),
        Spread(*spread) if spread else None,
        Components(*mixture[:3]),
        Sticks(*mixture[3:]),
        Factors(Regression(*factors[:3]), Shrinkage(*factors[3:])) if factors else None,
        tuple(Groups(own[0], Spread(*own[1:3]), *own[3:]) for own in groupings),
        named["knots"],
        named["stretch"],
        Terms(*part(TERMS)) if "beta" in named else None,
    )


def entry_names(encoding: Encoding, columns: Sequence[Column]) -> list[str]:
    utilities = (_levels(columns[j], choice)[1:] for j, choice in encoding.choices.items())
    return [*(columns[j].label for j in encoding.margins), *chain(*utilities)]


def raw_parameters(parameters: Parameters, encoding: Encoding, columns: Sequence[Column]) -> Draws:
    names = entry_names(encoding, columns)
    coords = {"ordered": names[: len(encoding.margins)], "side": ["low", "high"]}
    for axis in ("latent", "latent_2", *(() if parameters.factors else SQUARE)):
        coords[axis] = names
    for c, grouping in enumerate(encoding.groupings):
        j, names = grouping.column, [f"group {code:g}" for code in grouping.values]
        if j < len(columns):
            names = [f"{columns[j].label} = {x}" for x in columns[j].to_values(grouping.values)]
        spare = range(len(names), parameters.groupings[c].log_share.shape[-1])
        coords[f"group_{c + 1}"] = names + [f"padding {place}" for place in spare]
    return Draws(to_named(parameters), _axes(parameters), coords)


def clustering(record: Record) -> Draws:
    values = {"occupancy": record.occupancy}
    if record.labels.size:
        values["label"] = record.labels
    return Draws(values, {"occupancy": ("component",), "label": ("row",)})


def _of_fills(record: Record, encoding: Encoding, columns: Sequence[Column]) -> Iterator[Quantity]:
    for j, summaries in record.summaries.items():
        column, summary = encoding.columns[j], np.moveaxis(summaries, 2, 0)
        if isinstance(column, Choice):
            for label, share in zip(_levels(columns[j], column), summary, strict=False):
                yield "imputed_share", label, share
        else:
            yield "imputed_mean", columns[j].label, summary[0]
            if len(np.unique(column.values)) > 2:
                yield "imputed_sd", columns[j].label, summary[1]


def _of_margins(
    law: LatentMixture, encoding: Encoding, columns: Sequence[Column], wanting: bool
) -> Iterator[Quantity]:
    labels, margins = [columns[j].label for j in encoding.margins], list(encoding.margins.values())
    # A target's law must be simulated, so it is traced only where all the margins are.
    exact = law._replace(terms=law.terms if law.groupings else None)
    kept = ~np.isin(np.arange(len(margins)), law.targets) | bool(law.groupings)
    # Under a skip pattern the law covers rows that were never asked, and is not identified.
    asked = kept & [not columns[j].rules for j in encoding.margins]
    kept = asked if asked.any() or not wanting else kept
    values = [margin.quantiles(QUARTILES) for margin in margins]
    scores = np.tile(list(map(Margin.upto, margins, values)), (len(law.weight), 1, 1))
    shares = exact.cdfs(np.arange(len(margins)), scores, COUNTED_ROWS)
    each = zip(encoding.margins, values, shares.transpose(1, 2, 0), strict=True)
    for j, own, cdfs in compress(each, kept):
        for value, share in zip(columns[j].to_values(own), cdfs, strict=True):
            text = f"{value:.8g}" if isinstance(value, float) else value
            yield "margin_cdf", f"{columns[j].label} <= {text}", share
    if kept.sum() > 1 and not encoding.groupings:
        pairs = np.array(np.nonzero(np.triu(np.outer(kept, kept), 1)))
        pairs = pairs[:, :: -(-pairs.shape[1] // MOST_PAIRS)]
        correlations = law.rank_correlation(bin_cuts(margins), pairs)
        for (a, b), correlation in zip(pairs.T, correlations.T, strict=True):
            yield "rank_correlation", f"{labels[a]} ~ {labels[b]}", correlation


def _of_levels(
    law: LatentMixture, encoding: Encoding, columns: Sequence[Column]
) -> Iterator[Quantity]:
    rng, laws = np.random.default_rng(0), (law.at([t]) for t in range(len(law.weight)))
    tables = (encoding.decode_rows(*one.sample(rng, SIMULATED_ROWS), one) for one in laws)
    shares = [[encoding.summarise(j, table.T[[j]]) for j in encoding.nominal] for table in tables]
    for (j, choice), own in zip(encoding.nominal.items(), zip(*shares, strict=True), strict=True):
        for label, share in zip(_levels(columns[j], choice), np.vstack(own).T, strict=False):
            yield "margin_share", label, share


def _levels(column: Column, choice: Choice) -> list[str]:
    return [f"{column.label} = {level}" for level in column.to_values(choice.levels)]
