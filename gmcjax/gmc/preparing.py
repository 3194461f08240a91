"""From a table to chains that are ready to run, or to a refusal before anything is compiled."""

import numpy as np
import pandas as pd

from gmcjax.arguments import listing
from gmcjax.errors import TableError
from gmcjax.gmc.chains import Chains
from gmcjax.gmc.encoding import BLOCK, Encoding
from gmcjax.gmc.margins import Scale
from gmcjax.gmc.options import Options
from gmcjax.memory import check_memory
from gmcjax.parallel import core_count
from gmcjax.tables.schema import Column, Schema

MOST_LATENT = 1000


def prepare(
    schema: Schema,
    table: pd.DataFrame,
    options: Options,
    seed: int,
    encoding: Encoding | None = None,
) -> Chains:
    """Return chains that have not yet started, or refuse a table that they cannot run on."""
    low, high, wanted = schema.encode(table)
    encoding = encoding or Encoding.learn(low, high, [scale_of(c) for c in schema.modelled])
    _check_width(encoding, schema)
    options.fixed_base(options.factor_count(len(encoding.owner)))
    rows = {j: np.flatnonzero(own) for j, own in enumerate(wanted.T) if own.any()}
    what = f"Fitting {len(table):,} rows of {len(encoding.owner):,} latent dimensions"
    remedy = (
        "Fit a sample of the rows and fill the rest with fit.impute(rows), or use fewer chains."
    )
    check_memory(
        _bytes_needed(options, len(table), len(encoding.owner), wanted.sum()), what, remedy
    )
    return Chains(encoding, encoding.cells(low, high), rows, options, seed)


def scale_of(column: Column) -> Scale | None:
    if column.kind == "nominal":
        return None
    if column.levels is not None:
        return Scale(0, len(column.levels) - 1, 1, whole=True, levels=True)
    return Scale(column.low, column.high, column.step, whole=column.kind == "count")


def _check_width(encoding: Encoding, schema: Schema) -> None:
    columns = schema.modelled
    if not len(encoding.owner):
        reasons = listing(f"{c.label!r} ({c.reason})" for c in schema.columns)
        raise TableError(
            f"There is no column to model: {reasons}. A column must hold two different values, "
            "and one that is ignored needs a 'kind' in the spec."
        )
    if len(encoding.owner) > MOST_LATENT:
        sizes = np.bincount(encoding.owner)
        widest = listing(
            f"{columns[j].label!r} ({sizes[j]})" for j in np.argsort(-sizes, stable=True)
        )
        raise TableError(
            f"The table needs {len(encoding.owner):,} latent dimensions, and the limit is "
            f"{MOST_LATENT:,}. An ordered column takes one, and a nominal one its levels less one: "
            f"{widest}. Merge rare levels, or give some columns the kind 'ignore'."
        )


def _bytes_needed(options: Options, rows: int, d: int, gaps: int) -> int:
    """Estimate the peak: cells, states and noise by the row; draws, fills and work by the chain."""
    k, comps, chains = options.factor_count(d), options.components, options.chains
    per_row = 50 * d + chains * (d + k) * 8 + min(chains, core_count()) * d * 32
    per_draw = 4 * (comps * (k * k + d) + 2 * d * k) + rows * options.keep_labels
    work = 16 * (comps * d * (d + BLOCK) + d * k * k)
    return rows * per_row + chains * (3 * options.draws * per_draw + 80 * int(gaps) + work)
