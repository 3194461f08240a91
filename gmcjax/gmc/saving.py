"""A fitted mixture copula as the content of a netCDF file, and back."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np
import xarray as xr

from gmcjax.gmc import quantities, verdict
from gmcjax.gmc.chains import Chains, Record
from gmcjax.gmc.encoding import Choice, Encoding, from_blocks, to_blocks
from gmcjax.gmc.fit import GMCFit, Training
from gmcjax.gmc.margins import Margin
from gmcjax.gmc.options import Options
from gmcjax.gmc.posterior import Posterior
from gmcjax.gmc.preparing import prepare, scale_of
from gmcjax.gmc.state import Rows, State
from gmcjax.results import Draws
from gmcjax.storage import Saved
from gmcjax.tables.packing import pack, unpack
from gmcjax.tables.schema import Schema

TRACE_GROUPS = ("posterior", "identified", "parameters", "clustering")


def to_saved(fit: GMCFit, training: Training | None) -> Saved:
    columns = fit._posterior.encoding.columns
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
        "stuck": list(fit._stuck),
        "notes": list(fit.diagnose().notes),
    }
    groups = {name: fit.groups[name].to_dataset() for name in TRACE_GROUPS}
    groups["margins"] = _dataset({"corners": np.hstack(corners)})
    if training is not None:
        groups["table"] = _dataset(pack(training.table))
        groups["chains"] = _dataset(_chain_arrays(training.chains))
    return Saved("gmc", settings, groups)


def from_saved(saved: Saved) -> GMCFit:
    settings = saved.settings
    schema, options = Schema.from_json(settings["schema"]), Options(**settings["options"])
    groups = {name: Draws.from_dataset(saved.groups[name]) for name in TRACE_GROUPS}
    corners = np.hsplit(
        saved.groups["margins"]["corners"].values, np.cumsum(settings["corners"])[:-1]
    )
    columns = (
        Choice(values.astype(int)) if scale is None else Margin(scores, values, tuple(ends), scale)
        for (scores, values), ends, scale in zip(
            corners, settings["goes_on"], map(scale_of, schema.modelled), strict=True
        )
    )
    posterior = Posterior(
        Encoding(tuple(columns)), quantities.to_parameters(groups["parameters"].values)
    )
    training, seed, sweeps, stuck = None, settings["seed"], settings["sweeps"], settings["stuck"]
    if "table" in saved.groups:
        table = unpack(_arrays(saved.groups["table"]))
        chains = replace(prepare(schema, table, options, seed, posterior.encoding), done=sweeps)
        chains = _restore(chains, _arrays(saved.groups["chains"]), posterior, groups["clustering"])
        training = Training(table, chains)
    judged = verdict.verdict(groups["identified"], options, stuck, settings["notes"])
    return GMCFit(groups, seed, schema, options, sweeps, posterior, judged, stuck, training)


def _chain_arrays(chains: Chains) -> dict[str, np.ndarray]:
    assert chains.states is not None and chains.record is not None
    n = len(chains.cells.present)
    last = ([from_blocks(np.asarray(x), n) for x in state.rows] for state in chains.states)
    arrays = dict(zip(Rows._fields, map(np.stack, zip(*last, strict=True)), strict=True))
    for j in chains.wanted:
        arrays[f"summaries_{j}"] = chains.record.summaries[j]
        arrays[f"fills_{j}"] = chains.record.fills[j]
    return arrays


def _restore(
    chains: Chains, arrays: dict[str, np.ndarray], posterior: Posterior, clustering: Draws
) -> Chains:
    """A chain's state is its last draw of the parameters, and its rows."""
    count, draws = posterior.shape
    states = [
        State(
            posterior.draw((c + 1) * draws - 1),
            Rows(*(to_blocks(arrays[name][c], chains.shape) for name in Rows._fields)),
        )
        for c in range(count)
    ]
    record = Record(
        posterior.parameters,
        clustering.values["occupancy"],
        clustering.values.get("label", np.zeros((count, draws, 0), np.uint8)),
        *({j: arrays[f"{name}_{j}"] for j in chains.wanted} for name in ("summaries", "fills")),
    )
    return replace(chains, states=states, record=record)


def _dataset(arrays: dict[str, Any]) -> xr.Dataset:
    return xr.Dataset({k: ([f"{k}_{i}" for i in range(x.ndim)], x) for k, x in arrays.items()})


def _arrays(data: xr.Dataset) -> dict[str, np.ndarray]:
    return {str(name): array.to_numpy() for name, array in data.items()}
