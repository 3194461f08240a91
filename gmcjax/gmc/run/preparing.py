"""From a table to chains that are ready to run, or to a refusal before anything is compiled."""

import zlib
from collections.abc import Sequence
from functools import reduce
from itertools import pairwise
from typing import TypeAlias

import jax
import numpy as np

from gmcjax.arguments import listing
from gmcjax.errors import GmcjaxError, TableError
from gmcjax.gmc.model.encoding import Encoding
from gmcjax.gmc.model.margins import Scale
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.model.state import Cells
from gmcjax.gmc.run.chains import Chains
from gmcjax.gmc.run.layout import Layout
from gmcjax.gmc.run.screening import screen
from gmcjax.gmc.run.structure import check_names, find_structure, known_cells, with_keys
from gmcjax.memory import check_memory
from gmcjax.numerics.compiling import current_device
from gmcjax.parallel import core_count, one_blas_thread
from gmcjax.rules.keeping import Rulebook
from gmcjax.tables.codec.column import Column
from gmcjax.tables.codec.given import Table
from gmcjax.tables.codec.schema import Schema

MOST_LATENT = 1000

Devices: TypeAlias = Sequence[jax.Device] | jax.Device


@one_blas_thread
def prepare(
    schema: Schema,
    table: Table,
    options: Options,
    seed: int,
    devices: Devices | None = None,
    encoding: Encoding | None = None,
) -> Chains:
    """Return chains that have not yet started, or refuse a table that they cannot run on."""
    chosen = _devices(devices)
    check_names(schema, options)
    low, high, wanted = schema.encode(table)
    book = Rulebook(schema)
    is_new, time = encoding is None, None
    if encoding is None:
        scales = [scale_of(column) for column in schema.modelled]
        encoding = Encoding.learn(
            *book.deduced(low, high), scales, None if options.groups is None else []
        )
        encoding, time = find_structure(schema, table, low, high, encoding, options)
    _check_width(encoding, schema)
    options = options.suited(len(table), len(encoding.owner))
    rows = {j: np.flatnonzero(own).astype(np.int32) for j, own in enumerate(wanted.T) if own.any()}
    what = f"Fitting {len(table):,} rows of {len(encoding.owner):,} latent dimensions"
    remedy = (
        "Fit a sample of the rows and fill the rest with fit.impute(rows), or use fewer chains."
    )
    check_memory(_bytes_needed(options, encoding, len(table), wanted.sum()), what, remedy)
    low, high = with_keys(encoding, schema, table, table, low, high)
    cells = encoding.cells(*known_cells(encoding, book, low, high))
    layout = Layout.of(cells, options.components, chosen)
    if layout.spans_processes:
        _check_agreement(layout, cells, options, seed)
    layer = None
    if is_new and options.terms is not False and not options.factors:
        sizes = [len(own.values) for own in encoding.groupings]
        entry = None if time is None else list(encoding.margins).index(time)
        layer = screen(cells, int(np.argmax(sizes)) if sizes else None, entry)
    return Chains(encoding, cells, rows, options, seed, layout, layer)


def _devices(devices: Devices | None) -> list[jax.Device]:
    if devices is None:
        return [current_device()]
    listed = list(devices) if isinstance(devices, list | tuple) else [devices]
    if (
        not listed
        or not all(isinstance(d, jax.Device) for d in listed)
        or len(set(listed)) < len(listed)
    ):
        raise GmcjaxError(
            f"devices must list different JAX devices, as jax.devices() does, not {devices!r}."
        )
    return listed


def _check_agreement(layout: Layout, cells: Cells, options: Options, seed: int) -> None:
    table = reduce(lambda crc, x: zlib.crc32(np.ascontiguousarray(x).data, crc), cells, 0)
    own = {"table or spec": table} | {
        name: zlib.crc32(repr(x).encode()) for name, x in [("options", options), ("seed", seed)]
    }
    every = layout.everyones(np.array(list(own.values()), np.uint32))
    if differing := [name for name, x in zip(own, every.T, strict=True) if np.ptp(x)]:
        raise GmcjaxError(
            f"The processes differ in their {listing(differing)}. Every process must make the "
            "same call, with the whole table and a stated seed."
        )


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
            "one that is ignored needs a 'kind' in the spec, and `groups` must leave one out."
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


def _bytes_needed(options: Options, encoding: Encoding, rows: int, gaps: int) -> int:
    """Estimate the peak: cells and states by the row; draws, fills and work by the chain."""
    d, comps, chains = len(encoding.owner), options.components, options.chains
    k, sizes = options.factors or d, [comps, *(len(own.values) for own in encoding.groupings)]
    per_row = 50 * d + (chains + 3 * min(chains, core_count())) * (d + options.factors) * 4
    groups = sum(size * (contexts + d) for contexts, size in pairwise(sizes))
    per_draw = 4 * (comps * (k * k + d) + 3 * d * k + groups) + rows * options.keep_labels
    work = 16 * (comps * d * d + d * k * options.factors + 12 * groups)
    return rows * per_row + 200 * int(gaps) + chains * (3 * options.draws * per_draw + work)
