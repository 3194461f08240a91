"""What all three samplers are given, checked: it turns parameters into distances, and counts."""

import math
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, PyTree
from numpyro.distributions import Distribution

from gmcjax.abc.priors import Column, Prior, Values
from gmcjax.abc.simulators import (
    JaxSimulator,
    Model,
    PythonSimulator,
    Simulator,
    Summaries,
    Summary,
    describe,
)
from gmcjax.abc.summaries import compare_sizes, conform, flatten, leaves
from gmcjax.arguments import real_number, resolve_seed, suggest, whole_number
from gmcjax.errors import GmcjaxError
from gmcjax.memory import check_memory
from gmcjax.parallel import WorkerPool

NORMS = {"euclidean": 2, "manhattan": 1, "chebyshev": np.inf}
PILOT = 1000
ROUNDING = 4  # In units of a summary's precision: compiling may reorder its arithmetic.
Tolerance: TypeAlias = float | Distribution
Distance = str | Callable[[Any, Any], Any]


class Inputs(NamedTuple):
    """What a sampler passes on, unchecked."""

    prior: Mapping[str, Distribution]
    simulator: Simulator | Model
    observed: PyTree
    summary: Summary | None
    epsilon: Tolerance | None
    seed: int | None
    widest_batch: int = 32  # Small batches stay in the processor's cache.


class Options(NamedTuple):
    distance: Distance
    standardize: bool | PyTree
    max_simulations: int | None
    batch_size: int | None
    progress: bool | None


def read_epsilon(value: object) -> float:
    return real_number("epsilon", value, ends="[]")


@contextmanager
def open_problem(
    label: str, given: Inputs, kept: int, usual_budget: int, options: Options
) -> Iterator["Problem"]:
    """Yield the checked problem, under its progress bar and in its simulator's precision."""
    if not callable(simulator := given.simulator):
        if not hasattr(simulator, "simulator"):
            raise GmcjaxError(
                "simulator must be a function simulator(key, params) or a CopulaModel, not "
                f"{type(simulator).__name__}."
            )
        simulator = simulator.simulator(given.observed)
    x64 = getattr(simulator, "float64", False) or jax.enable_x64.value
    with jax.enable_x64(x64), WorkerPool(label, "draws", options.progress) as workers:
        yield Problem(workers, simulator, given, options, kept, usual_budget)


class Problem:
    """`epsilon` matters here only as a distribution: it then joins the prior, by that name."""

    def __init__(
        self,
        workers: WorkerPool,
        simulator: Simulator,
        given: Inputs,
        options: Options,
        kept: int,
        usual_budget: int,
    ) -> None:
        summary, distance = given.summary, options.distance
        if summary is not None and not callable(summary):
            raise GmcjaxError(f"summary must be a function such as jnp.mean, not {summary!r}.")
        if not callable(distance) and not (isinstance(distance, str) and distance in NORMS):
            raise GmcjaxError(f"distance cannot be {distance!r}. {suggest(distance, NORMS)}")
        if callable(distance) and options.standardize is not False:
            raise GmcjaxError("standardize works with named distances. Scale inside your own.")
        self.workers, self.seed = workers, resolve_seed(given.seed)
        self.rng = np.random.default_rng(self.seed)
        self.budget = usual_budget
        if options.max_simulations is not None:
            self.budget = whole_number("max_simulations", options.max_simulations)
        self.epsilon_varies = isinstance(given.epsilon, Distribution)
        self.prior = Prior(_laws(given.prior, given.epsilon), self.rng)
        check_memory(48 * kept * (self.prior.size + 1), f"{kept:,} draws", "Ask for fewer draws.")
        self.simulations, self.failures, self.closest = 0, 0, math.inf

        self.engine = self._engine(simulator, given, options.batch_size)
        observed = conform(given.observed, self.engine.example)
        summary = summary or (lambda data: data)
        target = _observed_summary(summary, observed)
        if isinstance(self.engine, JaxSimulator):
            compare_sizes(observed, self.engine.example)
        self._own_distance = callable(distance)
        if callable(distance):
            summary, target = _distance_as_summary(summary, distance, target), 0.0
        self._norm = 1 if callable(distance) else NORMS[distance]
        self._target = flatten(target)
        types = self.engine.attach(summary, self._target.size)
        self._rounding_error = _rounding_error(target, types)
        self.constant = np.ptp(self.prior.sample, axis=0) == 0  # As a Cholesky factor's zeros.
        self.scales = self._scales(options.standardize)
        self.resolution = float(np.linalg.norm(self._rounding_error / self.scales, self._norm))
        # The most rows to ask for at once: enough to share among cores, in bounded memory.
        widest = 2**22 // (self.prior.size + self._target.size)
        self.most_rows = max(min(16 * self.engine.capacity, widest), 1)

    def distances(self, values: Values) -> Column:
        """Simulate once for each row. A failure has an infinite distance."""
        if not len(values):
            return np.empty(0)
        gaps = self._summaries(values) - self._target
        if self._own_distance and (gaps < -1e-5).any():
            raise GmcjaxError(f"distance returned {np.nanmin(gaps):g}. Make it 0 or more.")
        with np.errstate(over="ignore"):
            gaps = np.where(np.abs(gaps) <= self._rounding_error, 0, gaps) / self.scales
            distances = np.linalg.norm(gaps, self._norm, axis=1)
        distances[np.isnan(distances)] = np.inf
        self.closest = min(self.closest, float(distances.min()))
        return distances

    def hits(
        self, values: Values, distances: Column, epsilon: Tolerance
    ) -> Bool[np.ndarray, " row"]:
        if self.epsilon_varies:
            epsilon = values[:, -1]
        return (distances < epsilon) | (distances == 0)

    def _summaries(self, values: Values) -> Summaries:
        summaries = self.engine.run(values, self.workers)
        self.simulations += len(values)
        self.failures += int((~np.isfinite(summaries)).any(1).sum())
        return summaries

    def _engine(
        self, simulator: Simulator, given: Inputs, batch_size: int | None
    ) -> JaxSimulator | PythonSimulator:
        if given.observed is None:
            raise GmcjaxError("observed is None. Pass the data set that the simulator imitates.")
        if batch_size is None:
            numbers = sum(np.size(leaf) for leaf in jax.tree.leaves(given.observed))
            size = int(np.clip(2**15 // max(numbers, 1), 1, given.widest_batch))
        else:
            size = whole_number("batch_size", batch_size, most=2**20)
        prior = self.prior.without("epsilon") if self.epsilon_varies else self.prior
        try:
            return JaxSimulator(simulator, prior, self.rng, size, may_shrink=batch_size is None)
        except GmcjaxError:
            raise
        except Exception as error:
            return PythonSimulator(simulator, prior, self.rng, error)

    def _scales(self, standardize: bool | PyTree) -> Float[np.ndarray, " summary"]:
        size = self._target.size
        if standardize is None or isinstance(standardize, bool | np.bool_):
            if not standardize:
                return np.ones(size)
            count = min(PILOT, self.budget // 2 + 1)
            check_memory(24 * count * size, "standardize", "Use fewer summaries.")
            return np.array([_spread(x) for x in self._summaries(self.prior.draw(count)).T])
        try:
            scales = flatten(standardize)
        except (TypeError, ValueError):
            scales = np.empty(0)
        if scales.size != size or not ((scales > 0) & (scales < np.inf)).all():
            raise GmcjaxError(
                f"standardize must be True, False or {size} positive number(s), one for each "
                f"summary, not {standardize!r}."
            )
        return scales


def _laws(prior: object, epsilon: Tolerance | None) -> dict[str, Distribution]:
    if not isinstance(prior, Mapping) or not prior:
        raise GmcjaxError("prior must be a dict by name, such as {'theta': dist.Normal(0, 10)}.")
    if not isinstance(epsilon, Distribution):
        return dict(prior)
    if "epsilon" in prior:
        raise GmcjaxError("prior has 'epsilon', the name that the tolerance takes. Rename it.")
    if epsilon.shape() != () or not getattr(epsilon.support, "lower_bound", -1) >= 0:
        raise GmcjaxError(
            "epsilon: a prior must be for one number that cannot be negative, such as "
            "dist.Exponential(10)."
        )
    return {**prior, "epsilon": epsilon}


def _observed_summary(summary: Summary, observed: PyTree) -> PyTree:
    try:
        target = summary(observed)
        numbers = flatten(target)
    except Exception as error:
        raise GmcjaxError(
            f"summary failed on observed ({describe(error)}). It gets one data set in the "
            f"simulator's form, here {type(observed).__name__}, and must return numbers."
        ) from error
    if not numbers.size or not np.isfinite(numbers).all():
        raise GmcjaxError(
            f"The summary of observed is {numbers}, so no simulation can be near it. Remove "
            "missing values, or use a summary that is finite for these data."
        )
    return target


def _distance_as_summary(
    summary: Summary, distance: Callable[[Any, Any], Any], target: PyTree
) -> Summary:
    """Make the user's distance the one summary, to be compared with 0."""
    try:
        size = flatten(distance(target, target)).size
    except Exception as error:
        raise GmcjaxError(
            f"distance failed ({describe(error)}). It must take two summaries, simulated and "
            "observed, and return one number."
        ) from error
    if size != 1:
        raise GmcjaxError(f"distance returned {size} numbers. Sum them into one.")
    return lambda data: distance(summary(data), target)


def _rounding_error(target: PyTree, simulated: list[np.dtype]) -> Float[np.ndarray, " summary"]:
    """Return the gaps that rounding alone can cause. Integers must match exactly."""
    types = [*simulated, *(part.dtype for part in leaves(target))]
    precision = max((jnp.finfo(t).eps for t in types if jnp.issubdtype(t, jnp.floating)), default=0)
    sizes = [np.abs(part.astype(float)) * (part.dtype.kind == "f") for part in leaves(target)]
    return ROUNDING * float(precision) * flatten(sizes)


def _spread(x: Column) -> float:
    """Return the median absolute deviation, or for a mostly constant summary the sd."""
    if not (x := x[np.isfinite(x)]).size:
        raise GmcjaxError(
            "standardize: a summary is NaN or infinite in every pilot simulation. Check the "
            "simulator and the summary on draws from the prior."
        )
    return float(1.4826 * np.median(np.abs(x - np.median(x))) or (np.ptp(x) and x.std()) or 1)
