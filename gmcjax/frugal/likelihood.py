"""The log likelihood of observed rows, in pieces that fit in memory."""

from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from jax import lax
from jaxtyping import Float

from gmcjax.distributions.copulas import boxes
from gmcjax.distributions.copulas.written import Written
from gmcjax.distributions.sklar import Repeats
from gmcjax.errors import SpecError, TableError
from gmcjax.frugal import faults, gaps, law
from gmcjax.frugal.covariates import refuse_given_members
from gmcjax.frugal.faults import Columns
from gmcjax.numerics.compiling import quick_jit
from gmcjax.parallel import WorkerPool
from gmcjax.spec.design import Design, Stated
from gmcjax.spec.modifiers import effective_copula
from gmcjax.spec.order import sampling_order
from gmcjax.spec.visits import unroll

MOST_CELLS = 2**17  # Rows times quadrature nodes, in one call.
DRAWS_AT_ONCE = 100
ROWS_PER_KIND = 16


def check_likelihood(design: Design) -> None:
    """Refuse a design whose likelihood is not known."""
    sampling_order(design)
    refuse_given_members(design, "have a likelihood")
    if isinstance(design.copula, Written) and (boxed := law.discrete_members(design)):
        raise SpecError(
            f"copula: with the discrete member {boxed[0]!r}, the likelihood needs more than a "
            "density. Use one of the classes in gx.copulas."
        )


def integral_axes(design: Design) -> int:
    copula, boxed = effective_copula(design), law.discrete_members(design)
    return boxes.integral_axes(copula, list(map(design.members.index, boxed))) if copula else 0


def node_count(design: Design, fine: bool) -> int:
    return len(boxes.quadrature(integral_axes(design), fine)[1])


def distinct_rows(values: Columns) -> tuple[dict[str, np.ndarray], np.ndarray]:
    """Return the distinct rows, padded to a power of 2, and each row's place among them.

    Rows that seldom repeat are returned as they are. So tables of one size share compiled code.
    """
    table = np.stack(list(values.values()))
    n = table.shape[1]
    if all(len(np.unique(column)) <= n // 4 for column in table):
        rows, places = np.unique(table, axis=1, return_inverse=True)
        if (size := 1 << (rows.shape[1] - 1).bit_length()) <= n // 2:
            padded = (np.resize(row, size) for row in rows)
            return dict(zip(values, padded, strict=True)), places.ravel()
    return dict(values), np.arange(n)


def with_repeats(design: Design, rows: Columns) -> dict[str, Any]:
    """Add the `Repeats` of each discrete member that takes few values together with its parents.

    Their number follows from the rows' alone, so tables of one size share compiled code.
    """
    result: dict[str, Any] = dict(rows)
    for name in law.discrete_members(design):
        table = np.stack([rows[key] for key in (name, *sorted(design[name].parents))])
        _, picks, places = np.unique(table, axis=1, return_index=True, return_inverse=True)
        if len(picks) <= (size := table.shape[1] // ROWS_PER_KIND):
            result[name + law.REPEATS] = Repeats(np.resize(picks, size), places.ravel())
    return result


@quick_jit
def _by_draw(design: Design, nodes: boxes.Nodes, coefs: law.Named, values: law.Named) -> jax.Array:
    return lax.map(lambda c: law.log_likelihood(design, c, values, nodes), coefs)


def pointwise(
    design: Design, draws: Mapping[str, Float[np.ndarray, "draw term"]], values: Columns, fine: bool
) -> Float[np.ndarray, "draw row"]:
    """Return the log likelihood of each row under each draw of the coefficients."""
    rows, places = distinct_rows(values)
    n, count = len(rows[design.names[0]]), len(next(iter(draws.values())))
    height, width = (
        min(count, DRAWS_AT_ONCE),
        min(n, max(MOST_CELLS // node_count(design, fine), 1)),
    )
    result, nodes = np.empty((count, n)), boxes.quadrature(integral_axes(design), fine)

    def fill(corner: tuple[int, int]) -> None:
        # Tiles at the edges wrap around, so that all have one shape.
        some, part = (corner[0] + np.arange(height)) % count, (corner[1] + np.arange(width)) % n
        coefs = {name: c[some] for name, c in draws.items()}
        found = _by_draw(design, nodes, coefs, {name: x[part] for name, x in rows.items()})
        tile = result[corner[0] : corner[0] + height, corner[1] : corner[1] + width]
        tile[:] = np.asarray(found)[: tile.shape[0], : tile.shape[1]]

    with jax.enable_x64(True), WorkerPool() as workers:
        workers.map(fill, [(i, j) for i in range(0, count, height) for j in range(0, n, width)])
    return result if n == len(places) else result[:, places]


def log_prob(stated: Stated, values: Columns) -> Float[np.ndarray, " row"]:
    """Return each row's log likelihood under the stated coefficients: -inf outside the support."""
    stated = stated._replace(design=(design := unroll(stated.design)))
    check_likelihood(design)
    if not design.predictors:
        raise SpecError("Every variable is given, so there is no likelihood. State a 'dist'.")
    faults.require_coefficients(
        stated, (p for p in design.predictors if p.slot or p.owner != "copula"), "compute log_prob"
    )
    values, _, unknown = gaps.mark(design, values)
    for name, rows in unknown.items():
        raise TableError(
            f"table: column {name!r} has gaps in {rows.sum():,} rows where other cells depend on "
            "it. model.fit takes such a table. For log_prob, fill them or drop those rows."
        )
    possible = np.ones(len(values[design.names[0]]), bool)
    for variable in design.variables:
        if variable.family is not None:
            possible &= variable.family.support.holds(values[variable.name])
    result = np.full(len(possible), -np.inf)
    if possible.any():
        values = {name: column[possible] for name, column in values.items()}
        faults.check_rows(stated, design.names, values)
        draw = {name: c[None] for name, c in stated.coefs.items()}
        result[possible] = pointwise(design, draw, values, fine=True)[0]
    if np.isnan(result).any():
        raise SpecError(
            f"The log likelihood cannot be computed in {np.isnan(result).sum()} row(s), first at "
            f"position {np.isnan(result).argmax()}. The values or parameters are too extreme there."
        )
    return result
