"""Exact, independent rows, drawn in blocks on all cores."""

import os
from collections.abc import Mapping, Sequence

import jax
import numpy as np
from jaxtyping import Float

from gmcjax.errors import GmcjaxError, SpecError
from gmcjax.frugal import faults, law
from gmcjax.parallel import Crew
from gmcjax.spec.design import Stated

# Rows are padded to one of a few sizes, so that a new n seldom compiles again.
BLOCK_SIZES = (1024, 8192, 65536)
NOISE, COVARIATES, POSTERIOR = range(3)


def stream(seed: int, *path: int) -> np.random.Generator:
    """Return one of a seed's independent generators.

    NumPy's draws normals three times as fast as JAX's on a CPU, and needs no compiling.
    """
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=path)))


def check_size(n: int, columns: int) -> None:
    if hasattr(os, "sysconf"):
        memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES")
        if 8 * n * columns > memory:
            raise GmcjaxError(
                f"n = {n:,} rows of {columns} columns do not fit in this machine's "
                f"{memory / 1e9:.0f} GB of memory. Draw fewer at a time, with different seeds."
            )


def draw_rows(
    stated: Stated, order: Sequence[str], n: int, seed: int, fixed: Mapping[str, np.ndarray]
) -> Float[np.ndarray, "variable row"]:
    """Draw the variables of `order`, and return them in the spec's order.

    Coefficients with a second axis are posterior draws, of which each row takes one.
    """
    design, order = stated.design, tuple(order)
    names = [name for name in design.names if name in order]
    size = next((size for size in BLOCK_SIZES if n <= size), BLOCK_SIZES[-1])
    choices = max((c.shape[1] for c in stated.coefs.values() if c.ndim > 1), default=0)
    table = np.empty((len(names), n))

    def coefficients(block: int) -> dict[str, np.ndarray]:
        picks = stream(seed, POSTERIOR, block).integers(choices, size=size) if choices else None
        return {name: c[:, picks] if c.ndim > 1 else c for name, c in stated.coefs.items()}

    def constants(block: int) -> dict[str, np.ndarray]:
        rows = slice(block * size, (block + 1) * size)
        return {
            name: np.resize(x[rows], size) if x.ndim else x
            for name, x in fixed.items()
            if name in order
        }

    def fill(block: int) -> bool:
        noise = {
            name: stream(seed, NOISE, design.names.index(name), block).standard_normal(size)
            if name not in fixed or name in design.members
            else blank
            for name in order
        }
        values = compiled(coefficients(block), noise, constants(block))
        rows = table[:, block * size : (block + 1) * size]
        for row, name in zip(rows, names, strict=True):
            row[:] = np.broadcast_to(values[name], size)[: len(row)]
        return bool(np.isfinite(rows).all())

    blank = np.zeros(size)
    with jax.enable_x64(True), Crew() as crew:
        shapes = (coefficients(0), dict.fromkeys(order, blank), constants(0))
        compiled = law.generate.lower(design, order, *shapes).compile()
        sound = crew.map(fill, range(-(-n // size)))
    if not all(sound):
        block = sound.index(False)
        rows = table[:, block * size : (block + 1) * size] if choices else table
        coefs = {
            name: c[..., : rows.shape[1]] if c.ndim > 1 else c
            for name, c in coefficients(block).items()
        }
        faults.check_rows(Stated(design, coefs), order, dict(zip(names, rows, strict=True)), fixed)
        raise SpecError("Some rows cannot be computed. Use less extreme coefficients.")
    return table
