"""A fitted mixture copula as the content of a netCDF file, and back."""

from dataclasses import asdict, replace
from typing import TypeVar

import jax
import numpy as np

from gmcjax.gmc.checks import quantities, verdict
from gmcjax.gmc.model.encoding import Choice, Encoding, Grouping
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.model.state import Rows, State
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.panels import Panel
from gmcjax.gmc.posterior.sharing import Sharing
from gmcjax.gmc.result import GMCResult, Training
from gmcjax.gmc.run.chains import Chains
from gmcjax.gmc.run.preparing import prepare, scale_of
from gmcjax.gmc.run.record import Record
from gmcjax.inference.results import Draws
from gmcjax.inference.storage import Saved, as_arrays, as_dataset
from gmcjax.tables.codec.packing import pack, unpack
from gmcjax.tables.codec.schema import Schema

Fit = TypeVar("Fit", bound=GMCResult)
TRACE_GROUPS = ("posterior", "identified", "parameters", "clustering")


def to_saved(fit: GMCResult, training: Training | None = None) -> Saved:
    encoding, panel = fit._posterior.encoding, fit._posterior.panel
    columns = encoding.columns
    corners = [
        np.array([c.scores, c.values] if isinstance(c, Margin) else [c.levels] * 2, float)
        for c in columns
    ]
    settings = {
        "seed": fit.seed,
        "sweeps": fit.sweeps,
        "options": asdict(fit.options),
        "schema": fit.schema.to_json(),
        "corners": [own.shape[1] for own in corners],
        "goes_on": [c.goes_on if isinstance(c, Margin) else None for c in columns],
        "groupings": [own.column for own in encoding.groupings],
        "fixed": list(encoding.fixed.items()),
        "keys": encoding.keys,
        **fit._findings._asdict(),
        "sharing": fit._sharing,
        "panel": panel
        and panel._replace(within=panel.within.tolist(), visits=panel.visits.tolist()),
    }
    groups = {name: fit.groups[name].to_dataset() for name in TRACE_GROUPS}
    values = {f"groups_{own.column}": own.values for own in encoding.groupings}
    groups["margins"] = as_dataset({"corners": np.hstack(corners), **values})
    if training is not None:
        groups["table"] = as_dataset(pack(training.table))
        groups["chains"] = as_dataset(_chain_arrays(training.chains))
    return Saved("gmc", settings, groups)


def from_saved(kind: type[Fit], saved: Saved) -> Fit:
    settings = saved.settings
    schema, options = Schema.from_json(settings["schema"]), Options(**settings["options"])
    groups = {name: Draws.from_dataset(saved.groups[name]) for name in TRACE_GROUPS}
    margins = as_arrays(saved.groups["margins"])
    corners = np.hsplit(margins["corners"], np.cumsum(settings["corners"])[:-1])
    columns = (
        Choice(values.astype(int)) if scale is None else Margin(scores, values, tuple(ends), scale)
        for (scores, values), ends, scale in zip(
            corners, settings["goes_on"], map(scale_of, schema.modelled), strict=True
        )
    )
    groupings = tuple(Grouping(j, margins[f"groups_{j}"]) for j in settings["groupings"])
    parameters = quantities.to_parameters(groups["parameters"].values)
    sharing, panel = settings.get("sharing"), settings.get("panel")  # Format 1 has neither.
    sharing, panel = (
        sharing and Sharing(*sharing),
        panel and Panel(panel[0], panel[1], np.array(panel[2]), panel[3], np.array(panel[4])),
    )
    posterior = Posterior(
        Encoding(
            tuple(columns),
            groupings,
            tuple(settings.get("keys", ())),
            dict(settings.get("fixed", ())),
        ),
        parameters,
        panel,
    )
    training, seed, sweeps = None, settings["seed"], settings["sweeps"]
    if "table" in saved.groups:
        table = unpack(as_arrays(saved.groups["table"]))
        chains = replace(
            prepare(schema, table, options, seed, None, posterior.encoding), done=sweeps
        )
        chains = _restore(
            chains, as_arrays(saved.groups["chains"]), posterior, groups["clustering"]
        )
        training = Training(table, chains)
    findings = verdict.Findings(*(settings.get(name, ()) for name in verdict.Findings._fields))
    judged = verdict.verdict(groups["identified"], options, findings)
    return kind(
        groups, seed, schema, options, sweeps, posterior, judged, findings, training, sharing
    )


def _chain_arrays(chains: Chains) -> dict[str, np.ndarray]:
    assert chains.states is not None and chains.record is not None
    last = (chains.layout.fetch_rows(state.rows) for state in chains.states)
    rows = jax.tree.map(lambda *parts: np.concatenate(parts), *last)
    arrays = {name: array for name, array in rows._asdict().items() if array is not None}
    for j in chains.wanted:
        arrays[f"summaries_{j}"] = chains.record.summaries[j]
        arrays[f"fills_{j}"] = chains.record.fills[j]
    return arrays | {f"relations_{j}": own for j, own in chains.record.relations.items()}


def _restore(
    chains: Chains, arrays: dict[str, np.ndarray], posterior: Posterior, clustering: Draws
) -> Chains:
    """A chain's state is its last draw of the parameters, and its rows."""
    count, draws = posterior.shape

    def last(c: int) -> State:
        rows = Rows(**{name: arrays[name][c] for name in Rows._fields if name in arrays})
        return State(posterior.draw((c + 1) * draws - 1), rows)

    states = [chains.layout.place_states([last(c) for c in team]) for team in chains.teams]
    record = Record(
        posterior.parameters,
        clustering.values["occupancy"],
        clustering.values.get("label", np.zeros((count, draws, 0), np.uint8)),
        {j: arrays[f"summaries_{j}"] for j in chains.wanted},
        {  # Format 1 has none.
            j: arrays.get(f"relations_{j}", np.full((count, draws, *own.shape), np.nan, np.float32))
            for j, own in chains.partners.items()
        },
        {j: arrays[f"fills_{j}"] for j in chains.wanted},
    )
    return replace(chains, states=states, record=record)
