"""Stands in for the sampler, so that the table layer is tested without compiling anything."""

import json

import numpy as np

from gmcjax.spec.learned import parse_learned
from gmcjax.tables.codec.schema import Schema
from gmcjax.tables.infer.schema import infer_schema


def infer(table, spec=None):
    return infer_schema(table, parse_learned(spec))


def kinds(table, spec=None):
    return {column.name: column.kind for column in infer(table, spec).columns}


def reloaded(schema):
    return Schema.from_json(json.loads(json.dumps(schema.to_json(), allow_nan=False)))


def draws(schema, table, rows=None, seed=0):
    """Draw every cell, observed or not, from its column's range and a little beyond."""
    rng, encoded = np.random.default_rng(seed), schema.encode(table)
    numbers = np.empty((rows or len(table), len(schema.modelled)))
    for k, column in enumerate(schema.modelled):
        seen = encoded.low[encoded.low[:, k] == encoded.high[:, k], k]
        numbers[:, k] = rng.choice(seen, len(numbers))
        if column.levels is None:
            numbers[:, k] += np.ptp(seen) * rng.uniform(-0.5, 0.5, len(numbers))
    return numbers


def completed(table, spec=None, seed=0):
    schema = infer(table, spec)
    return schema.complete(table, draws(schema, table, seed=seed))
