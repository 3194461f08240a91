"""A spec's priors and likelihood as one NumPyro model, which `fit` samples by NUTS."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import numpyro
from jax import Array
from jaxtyping import Float, Int
from numpyro.distributions import Distribution, Normal, biject_to

from gmcjax.errors import TableError
from gmcjax.frugal import exact, faults, gaps, law, likelihood
from gmcjax.frugal.columns import Table, read_with_gaps
from gmcjax.frugal.generative import add_factor
from gmcjax.frugal.priors import Matrix, Observed, Prior, Priors, Sample, Vector, hold, make_prior
from gmcjax.inference import laplace, nuts
from gmcjax.parallel import WorkerPool
from gmcjax.spec.design import Design, Stated
from gmcjax.spec.visits import columns, unroll

LATENT, GAPS, JOINT = "latent_scores", "gap_scores", "joint"
_log_likelihood = jax.jit(law.log_likelihood)
_with_gaps = jax.jit(gaps.log_likelihood)


@jax.tree_util.register_static
@dataclass(frozen=True)
class Layout:
    design: Design
    # With several discrete members, latent scores place all but one in their intervals.
    # With none, quadrature does.
    latents_per_row: int
    gap_scores: int = 0


class Model(NamedTuple):
    """Data and priors are leaves, so that fits of one shape share their compiled code."""

    layout: Layout
    prior: Prior
    rows: faults.Columns  # The distinct rows.
    counts: Float[np.ndarray, " distinct"]
    places: Int[np.ndarray, " row"] | None  # Each row's place among them, if it is wanted.
    copies: gaps.Copies | None = None  # With gaps to integrate over, `rows` holds these copies.

    def __call__(self, sample: Sample = numpyro.sample) -> dict[str, Array]:
        coefs, nodes = self.prior.coefficients(sample), None
        if axes := self.layout.latents_per_row:
            latent = sample(LATENT, Normal().expand((axes, len(self.counts))).to_event())
            nodes = latent[:, None], jnp.zeros((1, 1))
        design, scores = unroll(self.layout.design), jnp.zeros(0)
        if count := self.layout.gap_scores:
            scores = sample(GAPS, Normal().expand((count,)).to_event())
        if self.copies is None:
            rows = _log_likelihood(design, coefs, self.rows, nodes)
        else:
            rows = _with_gaps(design, coefs, self.rows, self.copies, scores, nodes, self.counts)
        rows = jnp.where(jnp.isnan(rows), -jnp.inf, rows)
        if self.places is None:
            rows = jnp.where(self.counts > 0, self.counts * rows, 0.0)
        else:
            rows = rows[self.places]
        add_factor(sample, JOINT, rows)
        return coefs


def build(
    stated: Stated, table: Table, priors: Priors | None, stacklevel: int
) -> tuple[Model, faults.Columns, Vector, Matrix]:
    """Return the model and the table's columns, with a start and the rough spread around it."""
    design, choices = hold(stated, priors)
    zeros = {
        p.name: np.array([choices.get(p.name, {}).get(k) != 0 for k in range(len(p.terms))])
        for p in design.predictors
    }
    effective = Stated(design, zeros).without_zeros().design
    likelihood.check_likelihood(unroll(effective))
    faults.warn_if_not_stated(stated, effective, stacklevel + 1)
    marked = gaps.mark(written := unroll(design), read_with_gaps(table, design))
    values, observed = marked.columns, _observed(design, marked)
    _check_values(design, observed.cells)
    prior, start, spread = make_prior(stated, design, choices, observed)

    axes = likelihood.integral_axes(written)
    if marked.unknown:
        rows, copies, count = gaps.copy_rows(written, prior.known, marked)
        n = len(values[written.names[0]])
        model = Model(Layout(design, axes, count), prior, rows, np.ones(n), np.arange(n), copies)
        return model, values, start, spread
    rows, places = likelihood.distinct_rows(values)
    n, distinct = len(places), len(rows[written.names[0]])
    # Quadrature is the cheaper way with several discrete members only if few rows differ.
    if axes == 0 or (axes <= 2 and distinct * likelihood.node_count(written, True) <= 12 * n):
        axes = 0
    else:
        rows, places, distinct = values, np.arange(n), n
    counts = np.bincount(places, minlength=distinct).astype(float)
    rows = likelihood.with_repeats(written, rows)
    return Model(Layout(design, axes), prior, rows, counts, places), values, start, spread


def posterior_model(
    stated: Stated, table: Table, priors: Priors | None
) -> Callable[[], dict[str, Array]]:
    with jax.ensure_compile_time_eval():  # A larger model may build this one as it is traced.
        built = build(stated, table, priors, stacklevel=3)[0]

    def model() -> dict[str, Array]:
        coefs = built()
        for unknown in built.prior.unknowns:
            if unknown.site != unknown.name:
                numpyro.deterministic(unknown.name, coefs[unknown.predictor][unknown.term])
        return coefs

    return model


def _observed(design: Design, marked: gaps.Marked) -> Observed:
    """Gather, over all visits, each variable's cells and the terms of each of its parameters."""
    written, values = unroll(design), marked.columns
    cells: dict[str, list[np.ndarray]] = {name: [] for name in design.names}
    for name, variable, _ in columns(design):
        cells[variable.name].append(values[name][marked.seen[name]])
    for name, parts in cells.items():
        if not any(map(len, parts)):
            raise TableError(f"table, column {name!r} is empty. Take it out of the spec.")
    terms: dict[str, list[np.ndarray]] = {}
    everyone = np.ones_like(marked.seen[written.names[0]])
    uses = [(p, marked.seen[v.name]) for v in written.variables for p in v.predictors]
    for p, rows in (*uses, *((tie, everyone) for tie in written.ties if tie.terms)):
        with np.errstate(all="ignore"):
            matrix = np.stack([np.broadcast_to(x, len(rows)) for x in p.columns(values, np)], 1)
        terms.setdefault(p.name, []).append(matrix[rows])
    joined = ({name: np.concatenate(x) for name, x in found.items()} for found in (cells, terms))
    return Observed(next(joined), next(joined), values)


def _check_values(design: Design, values: faults.Columns) -> None:
    for variable in design.variables:
        if (family := variable.family) is None:
            continue
        name, column, support = variable.name, values[variable.name], family.support
        if name in design.members and not family.discrete:
            # A quantile of 0 or 1 has no copula density.
            support = replace(support, closed=False)
        if (bad := ~support.holds(column)).any():
            raise TableError(
                f"table, column {name!r}: a {family.name} value must be {support}, but "
                f"{bad.sum()} are not, such as {column[bad][0]:g}. Recode them, or change 'dist'."
            )
        if not family.discrete and not np.ptp(column):
            raise TableError(
                f"table, column {name!r} is always {column[0]:g}, which no continuous family fits. "
                "Mark it 'given' in the spec, or add rows."
            )


class Target(NamedTuple):
    """A model, over positions that hold whitened coefficients and then any latent scores."""

    model: Model
    origin: Vector
    spread: Matrix


def _evaluate(target: Target, position: Array) -> tuple[Array, nuts.Record]:
    """Return the potential energy at a position, with the coefficients and the rows' terms there.

    NumPyro's handlers would do this on one global stack, which the chains' threads cannot share.
    """
    size = len(target.origin)
    sites = (unknown.site for unknown in target.model.prior.unknowns)
    free = dict(zip(sites, target.origin + target.spread @ position[:size], strict=True))
    end = size + target.model.layout.gap_scores
    free[GAPS], free[LATENT], terms = position[size:end], position[end:], {}

    def sample(
        name: str, fn: Distribution, obs: Array | None = None, infer: object = None
    ) -> Array:
        if obs is None:
            u, onto = free[name].reshape(fn.shape()), biject_to(fn.support)
            obs = onto(u)
            terms[name] = fn.log_prob(obs) + onto.log_abs_det_jacobian(u, obs)
        else:
            terms[name] = fn.log_prob(obs)
        return obs

    coefs = target.model(sample)
    return -sum(map(jnp.sum, terms.values()), jnp.zeros(())), {"coefs": coefs, JOINT: terms[JOINT]}


def _without_rows(target: Target, position: Array) -> tuple[Array, nuts.Record]:
    potential, record = _evaluate(target, position)
    return potential, record | {JOINT: None}


_NO_START = (
    "with every parameter constant, some row is impossible or some parameter is out of bounds. "
    "Check the bounds and counts that the spec holds fixed, and use links such as 'exp' and 'tanh' "
    "that keep parameters valid."
)


def sample(
    target: Target,
    tuning: nuts.Tuning,
    *,
    draws: int,
    chains: int,
    seed: int,
    pointwise: bool,
    progress: bool | None,
) -> tuple[nuts.Named, nuts.Named, Float[np.ndarray, "chain draw row"] | None]:
    """Return the coefficients and the sampler's statistics, with axes (chain, draw, ...).

    With `pointwise`, each row's log likelihood follows, given any latent scores.
    """
    model, size = target.model._replace(places=None), len(target.origin)
    latents = model.layout.latents_per_row * len(model.counts) + model.layout.gap_scores
    starts = np.array(
        [exact.stream(seed, c).standard_normal(size + latents) for c in range(chains)]
    )
    # Twice the posterior's spread, so that R-hat can tell whether the chains have met.
    starts[:, :size] *= 2
    posterior = nuts.Posterior(_evaluate if pointwise else _without_rows, tuning=tuning)
    with jax.enable_x64(True), WorkerPool("Fitting", "steps", progress) as workers:
        rough = jax.device_put(target._replace(model=model))
        found = laplace.approximate(posterior, rough, size, held=latents, refusal=_NO_START)
        origin = target.origin + target.spread @ found.mode
        whitened = Target(rough.model, origin, target.spread @ found.spread)
        record, stats = nuts.sample(posterior, whitened, starts, draws, seed, workers)
    if (rows := record[JOINT]) is not None and len(model.counts) < target.model.counts.sum():
        rows = (rows / np.maximum(model.counts, 1))[..., target.model.places]
    return record["coefs"], stats, rows
