"""Exact, independent rows, drawn in blocks on all cores."""

import math
from collections.abc import Callable, Mapping, Sequence
from functools import lru_cache, partial
from types import MappingProxyType

import jax
import numpy as np
from jaxtyping import Float, Int

from gmcjax.distributions.copulas.base import Stock
from gmcjax.distributions.copulas.vine import Vine
from gmcjax.distributions.copulas.written import Written
from gmcjax.distributions.over_visits import OverVisits
from gmcjax.errors import SpecError
from gmcjax.frugal import faults, law
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.interpreter import interpreted
from gmcjax.parallel import WorkerPool
from gmcjax.spec.design import Design, Stated
from gmcjax.spec.expressions import Node
from gmcjax.spec.order import why_invalid

# Rows are padded to one of a few sizes, so that a new n is seldom traced again.
BLOCK_SIZES = (1000, 2048, 4096, 8192, 16384, 32768, 65536)
FEW = 2**22  # Up to so many rows, NumPy is done sooner than compiled code is ready.
MANY = 2**24  # From so many rows on, the faster code of XLA's defaults repays its compiling.
NOISE, COVARIATES, POSTERIOR, STOCK, CELLS = range(5)

Runner = Callable[[Callable[..., law.Named]], Callable[..., law.Named]]


@lru_cache(maxsize=256)
def _generator(
    design: Design, order: tuple[str, ...], rules: tuple[tuple[str, Node], ...], run: Runner
) -> Callable[..., law.Named]:
    return run(partial(law.draw_values, design, order, rules=rules))


def _brief_jit(function: Callable[..., law.Named]) -> Callable[..., law.Named]:
    return quick_jit(function, brief=True)


def _runner(design: Design, n: int) -> Runner:
    """Choose by nothing but these, so that a seed's rows repeat to the last bit, in every arm."""
    copula = design.copula.inner if isinstance(design.copula, OverVisits) else design.copula
    # A vine compiles each family once for all its pairs, so the more pairs, the sooner that repays.
    work = max(32, math.comb(copula.size, 2)) if isinstance(copula, Vine) else 1
    if work * max(n, BLOCK_SIZES[0]) <= FEW:
        return interpreted
    return _brief_jit if n <= MANY else jax.jit


def stream(seed: int, *path: int) -> np.random.Generator:
    """Return one of a seed's independent generators.

    NumPy's draws normals three times as fast as JAX's on a CPU, and needs no compiling.
    """
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=path)))


def _aligned(*shape: int) -> np.ndarray:
    """Return an empty array that starts on a 64-byte boundary, which JAX takes without a copy."""
    room = np.empty(math.prod(shape) + 8)
    return room[-room.ctypes.data % 64 // 8 :][: math.prod(shape)].reshape(shape)


def has_sampler(design: Design) -> bool:
    return not isinstance(design.copula, Written) and why_invalid(design) is None


def require_sampler(design: Design, remedy: str) -> None:
    if isinstance(design.copula, Written):
        raise SpecError(
            f"copula: a density of your own has no exact sampler. {remedy}, or one of the classes "
            "in gx.copulas."
        )


def block_size(n: int) -> int:
    return next((size for size in BLOCK_SIZES if n <= size), BLOCK_SIZES[-1])


def resampled(count: int, n: int, seed: int, span: range) -> Int[np.ndarray, " row"]:
    """Return, for these of `n` rows, which of `count` given rows each takes."""
    size = block_size(n)
    picks = (
        stream(seed, COVARIATES, row // size).integers(count, size=size) for row in span[::size]
    )
    return np.concatenate(list(picks))[: len(span)]


def uniforms(width: int, n: int, seed: int, span: range) -> Float[np.ndarray, "row width"]:
    """Return, for these of `n` rows, the places that given rows take within their cells."""
    size = block_size(n)
    blocks = (stream(seed, CELLS, row // size).random((size, width)) for row in span[::size])
    return np.concatenate(list(blocks))[: len(span)]


def draw_rows(
    stated: Stated,
    order: Sequence[str],
    n: int,
    seed: int,
    fixed: Mapping[str, np.ndarray],
    span: range | None = None,
    rules: Mapping[str, Node] = MappingProxyType({}),
    supplied: Mapping[str, np.ndarray] = MappingProxyType({}),
) -> Float[np.ndarray, "variable row"]:
    """Draw the variables of `order`, and return them in the spec's order.

    `span` selects some of the `n` rows, from the start of a block, and `fixed` covers only those.
    So does the noise that is `supplied` for some members.
    Coefficients with a second axis are posterior draws, of which each row takes one.
    """
    design, order, span = stated.design, tuple(order), span or range(n)
    names = [name for name in design.names if name in order]
    size = block_size(n)
    blocks = range(span.start // size, -(-span.stop // size))
    choices = max((c.shape[1] for c in stated.coefs.values() if c.ndim > 1), default=0)
    table = np.empty((len(names), len(span)))
    generate = _generator(design, order, tuple(rules.items()), _runner(design, n))

    def place(block: int) -> slice:
        return slice(block * size - span.start, (block + 1) * size - span.start)

    def coefficients(block: int) -> dict[str, np.ndarray]:
        picks = stream(seed, POSTERIOR, block).integers(choices, size=size) if choices else None
        return {name: c[:, picks] if c.ndim > 1 else c for name, c in stated.coefs.items()}

    def constants(block: int) -> dict[str, np.ndarray]:
        return {
            name: np.resize(x[place(block)], size) if x.ndim else x
            for name, x in fixed.items()
            if name in order
        }

    jointly = law.draws_jointly(design)
    drawn = [name for name in order if name not in (*design.members, *fixed)]
    drawn += [name for name in design.members if not jointly and name not in supplied]

    def noise(block: int) -> dict[str, np.ndarray]:
        streams = {name: stream(seed, NOISE, design.names.index(name), block) for name in drawn}
        fresh = {name: own.standard_normal(out=_aligned(size)) for name, own in streams.items()}
        return fresh | {name: np.resize(x[place(block)], size) for name, x in supplied.items()}

    def stock(block: int) -> Stock | None:
        if not jointly:
            return None
        exponentials = _aligned(len(design.members) + 1, size)
        for index, row in enumerate(exponentials):
            stream(seed, STOCK, index + 1, block).standard_exponential(out=row)
        return Stock(
            exponentials, stream(seed, STOCK, 0, block).standard_normal(out=_aligned(size))
        )

    def fill(block: int) -> bool:
        values = generate(coefficients(block), noise(block), constants(block), stock(block))
        rows = table[:, place(block)]
        for row, name in zip(rows, names, strict=True):
            row[:] = np.broadcast_to(values[name], size)[: len(row)]
        return bool(np.isfinite(rows).all())

    with jax.enable_x64(True), WorkerPool() as workers:
        sound = workers.map(fill, blocks)
    if not all(sound):
        block = blocks[sound.index(False)]
        rows = table[:, place(block)] if choices else table
        coefs = {
            name: c[..., : rows.shape[1]] if c.ndim > 1 else c
            for name, c in coefficients(block).items()
        }
        values = dict(zip(names, rows, strict=True))
        faults.check_rows(Stated(design, coefs), order, values, (*fixed, *rules))
        raise SpecError("Some rows cannot be computed. Use less extreme coefficients.")
    return table
