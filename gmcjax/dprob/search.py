"""The search for the reference's hyperparameters, from several starts."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from jaxtyping import Float
from scipy.optimize import OptimizeResult, minimize

from gmcjax.dprob.process import Logs, Problem, interpolates, objective
from gmcjax.parallel import WorkerPool

# Bounds on every log. Beyond the upper one, rounding in K can swamp the identity in Q.
LOWEST, HIGHEST = -10.0, 25.0
# A descent ends when this many steps have gained less than its tolerance in log evidence.
PATIENCE, ROUGH, FINE = 4, 1e-3, 1e-9
MOST_STEPS = 1000
# Optima that differ by less than SAME in log evidence count as one. Up to RIVAL, odds of 20 to 1,
# the data cannot tell which is right.
SAME, RIVAL = 0.1, 3.0

Point = Float[np.ndarray, " free"]


class Optimum(NamedTuple):
    objective: float
    logs: Logs
    converged: bool
    passed_over: bool = False


def search(
    problem: Problem, isotropic: bool, starts: int, seed: int, progress: bool | None
) -> list[Optimum]:
    """Return where each start ends: first the one to use, which alone is fully polished."""
    inputs = problem.x.shape[1]
    # Which free parameter each log takes.
    source = np.minimum(np.arange(1 + inputs), 1) if isotropic else np.arange(1 + inputs)

    with WorkerPool("Reference", "steps", progress) as workers:

        def evaluate(point: Point) -> tuple[float, Point]:
            value, gradient = objective(point[source], problem)
            workers.tick(1)
            return value, np.bincount(source, gradient)

        points = _starts(starts, inputs, seed)[:, : source[-1] + 1]
        ends = sorted((_descend(evaluate, p, ROUGH) for p in points), key=lambda e: e.objective)
        # At short scales K is nearly diagonal and passes for noise, which gains a little evidence
        # by chance and makes every linear model look hopeless. So it must win by a clear margin.
        margin = RIVAL + source[-1]
        close = [end for end in ends if end.objective < ends[0].objective + margin]
        smooth = next((e for e in close if not interpolates(e.logs[source], problem)), None)
        rough = smooth or ends[0]
        chosen = _descend(evaluate, rough.logs, FINE)
    # Polishing can slide off a plateau to such a curve.
    slid = smooth and interpolates(chosen.logs[source], problem)
    if slid and chosen.objective > rough.objective - margin:
        chosen = rough
    others = [
        end._replace(passed_over=end.objective < rough.objective)
        for end in ends
        if end is not rough
    ]
    return [end._replace(logs=end.logs[source]) for end in [chosen, *others]]


def _starts(count: int, inputs: int, seed: int) -> Float[np.ndarray, "start 1+input"]:
    """Start at zero, at short scales, which find ripples, at long ones, and then at random."""
    # Squared distances grow with the number of inputs, and so must lambda2 to keep neighbours.
    usual = np.r_[0.0, np.full(inputs, np.log(inputs))]
    fixed = [0 * usual, usual + np.r_[1, np.full(inputs, -5)], usual + np.r_[4, np.full(inputs, 2)]]
    noise = np.random.default_rng(seed).normal(0, 2, (count, 1 + inputs))
    return np.clip(np.vstack([*fixed, usual + noise])[:count], LOWEST, HIGHEST)


def _descend(
    evaluate: Callable[[Point], tuple[float, Point]], start: Point, tolerance: float
) -> Optimum:
    first, gradient = evaluate(start)
    # Within bounds, L-BFGS-B's first step is the whole gradient, which would land on a plateau.
    unit = max(float(np.linalg.norm(gradient)), 1.0)
    path = [0.0]

    def scaled(point: Point) -> tuple[float, Point]:
        value, slope = (first, gradient) if (point == start).all() else evaluate(point)
        if not np.isfinite(value):  # Worse than the start, so that the line search backs off.
            return 1.0, np.zeros_like(point)
        return (value - first) / unit, slope / unit

    def stop_when_level(intermediate_result: OptimizeResult) -> None:
        path.append(intermediate_result.fun * unit)
        if len(path) > PATIENCE and path[-1 - PATIENCE] - path[-1] < tolerance:
            raise StopIteration

    end = minimize(
        scaled,
        start,
        jac=True,
        method="L-BFGS-B",
        bounds=[(LOWEST, HIGHEST)] * len(start),
        callback=stop_when_level,
        options={"ftol": 0, "gtol": tolerance / unit, "maxcor": 30, "maxiter": MOST_STEPS},
    )
    return Optimum(first + path[-1], end.x, converged=end.nit < MOST_STEPS)
