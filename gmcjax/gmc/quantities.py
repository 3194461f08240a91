"""The groups of a fit's trace. Labels, loadings and the latent scale are not identified."""

from collections.abc import Iterator, Mapping, Sequence
from itertools import chain, zip_longest
from typing import Any

import jax
import numpy as np
import pandas as pd
from jaxtyping import Float

from gmcjax.gmc.chains import Record
from gmcjax.gmc.encoding import Choice, Encoding
from gmcjax.gmc.implied import LatentMixture, bin_cuts
from gmcjax.gmc.state import Base, Components, Parameters, Regression, Shrinkage, Sticks
from gmcjax.results import Draws
from gmcjax.tables.column import Column

MOST_PLOTTED = 40  # ArviZ 1 refuses to plot a trace of more quantities.
SLOWEST = 8
MOST_PAIRS = 1000
QUARTILES = np.array([0.25, 0.5, 0.75])
AXES = {
    "imputed_mean": "column",
    "imputed_sd": "spread_of",
    "imputed_share": "level",
    "margin_cdf": "cut",
    "margin_share": "category",
    "rank_correlation": "pair",
}
# The leaves of `Parameters`, in order, under their names in the trace.
PARAMETERS = {
    "Psi": ("factor", "factor_2"),
    "nu_mix": (),
    "kappa_0": (),
    "mu": ("component", "factor"),
    "precision_root": ("component", "factor", "factor_2"),
    "log_weight": ("component",),
    "alpha": (),
    "Lambda": ("latent", "factor"),
    "intercept": ("latent",),
    "sigma2": ("latent",),
    "phi": ("latent", "factor"),
    "delta": ("factor",),
    "knots": ("ordered", "knot"),
    "stretch": ("ordered", "side"),
}

# The variable, the label along its axis, and the draws.
Quantity = tuple[str, str, Float[np.ndarray, "*draw"]]


def identified(
    record: Record, law: LatentMixture, encoding: Encoding, columns: Sequence[Column]
) -> Draws:
    """Return the quantities by which a run is judged. One that cannot vary is left out."""
    shape = record.occupancy.shape[:2]
    found: dict[str, dict[str, np.ndarray]] = {}
    quantities = [*_of_fills(record, encoding, columns), *_of_margins(law, encoding, columns)]
    for name, label, draws in quantities:
        if np.ptp(draws) > 0:
            found.setdefault(name, {})[label] = draws.reshape(shape).astype(float)
    return Draws(
        {name: np.stack(list(own.values()), 2) for name, own in found.items()},
        {name: (AXES[name],) for name in found},
        {AXES[name]: list(own) for name, own in found.items()},
    )


def headline(every: Draws, r_hat: pd.Series) -> Draws:
    """Return what ArviZ can plot: the slowest quantities, the imputed means, then some of each."""
    slowest = list(r_hat.sort_values(ascending=False, kind="stable").index)
    own = {name: [q for q in slowest if q.startswith(f"{name}[")] for name in every.values}
    in_turn = filter(None, chain(*zip_longest(*own.values())))
    ranked = dict.fromkeys([*slowest[:SLOWEST], *own.get("imputed_mean", []), *in_turn])
    chosen, values, coords = set(list(ranked)[:MOST_PLOTTED]), {}, {}
    for name, array in every.values.items():
        labels = every.coords[AXES[name]]
        if places := [i for i, label in enumerate(labels) if f"{name}[{label}]" in chosen]:
            values[name], coords[AXES[name]] = array[..., places], [labels[i] for i in places]
    return Draws(values, every.dims, coords)


def raw_parameters(parameters: Parameters, encoding: Encoding, columns: Sequence[Column]) -> Draws:
    ordered = [columns[j].label for j in encoding.margins]
    utilities = [
        name for j, choice in encoding.choices.items() for name in _levels(columns[j], choice)[1:]
    ]
    coords = {"ordered": ordered, "latent": ordered + utilities, "side": ["low", "high"]}
    return Draws(
        dict(zip(PARAMETERS, jax.tree.leaves(parameters), strict=True)), PARAMETERS, coords
    )


def to_parameters(named: Mapping[str, Any]) -> Parameters:
    leaves = iter(named[name] for name in PARAMETERS)
    parts = Base, Components, Sticks, Regression, Shrinkage
    return Parameters._make([*(p._make(next(leaves) for _ in p._fields) for p in parts), *leaves])


def clustering(record: Record) -> Draws:
    values = {"occupancy": record.occupancy}
    if record.labels.size:
        values["label"] = record.labels
    return Draws(values, {"occupancy": ("component",), "label": ("row",)})


def _of_fills(record: Record, encoding: Encoding, columns: Sequence[Column]) -> Iterator[Quantity]:
    for j, summaries in record.summaries.items():
        column, summary = encoding.columns[j], np.moveaxis(summaries, 2, 0)
        if isinstance(column, Choice):
            for label, share in zip(_levels(columns[j], column), summary, strict=True):
                yield "imputed_share", label, share
        else:
            yield "imputed_mean", columns[j].label, summary[0]
            if len(np.unique(column.values)) > 2:
                yield "imputed_sd", columns[j].label, summary[1]


def _of_margins(
    law: LatentMixture, encoding: Encoding, columns: Sequence[Column]
) -> Iterator[Quantity]:
    labels, margins = [columns[j].label for j in encoding.margins], list(encoding.margins.values())
    for i, (j, margin) in enumerate(encoding.margins.items()):
        values = np.unique(margin.quantiles(QUARTILES))
        shares = law.adjustment(i).cdf(margin.upto(values))
        for value, share in zip(columns[j].to_values(values), shares.T, strict=True):
            text = f"{value:.8g}" if isinstance(value, float) else value
            yield "margin_cdf", f"{labels[i]} <= {text}", share
    if len(margins) > 1:
        pairs = np.array(np.triu_indices(len(margins), 1))
        pairs = pairs[:, :: -(-pairs.shape[1] // MOST_PAIRS)]
        correlations = law.rank_correlation(bin_cuts(margins), pairs)
        for (a, b), correlation in zip(pairs.T, correlations.T, strict=True):
            yield "rank_correlation", f"{labels[a]} ~ {labels[b]}", correlation
    if not margins:
        # A nominal margin has no closed form, so it is simulated only where nothing else is traced.
        rng, draws = np.random.default_rng(0), (law.at([t]) for t in range(len(law.weight)))
        rows = np.stack([encoding.decode_rows(one.sample(rng, 2000), one) for one in draws])
        for j, choice in encoding.choices.items():
            summary = encoding.summarise(j, rows[..., j]).T
            for label, share in zip(_levels(columns[j], choice), summary, strict=True):
                yield "margin_share", label, share


def _levels(column: Column, choice: Choice) -> list[str]:
    return [f"{column.label} = {level}" for level in column.to_values(choice.levels)]
