"""The outcome's model that a stated analysis implies.

It has the formula's terms, and what else in the table bears on the outcome: the other columns, and
the groups that the mixture found. So it contains the analysis, and loses no auxiliary column.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
from jaxtyping import Bool, Float

from gmcjax.analysis import glm
from gmcjax.analysis.design import matrix
from gmcjax.analysis.mixed import Grouped, MixedModel, Root
from gmcjax.analysis.model import Model
from gmcjax.analysis.variables import Values
from gmcjax.gmc.model.encoding import Matrix
from gmcjax.gmc.model.margins import Vector
from gmcjax.gmc.posterior.outcomes.covariates import Covariates, Design, as_written
from gmcjax.gmc.posterior.outcomes.hazards import Cox
from gmcjax.gmc.posterior.outcomes.regression import Regression, RegressionLaw
from gmcjax.gmc.posterior.outcomes.resampling import Indices, Law, Pool
from gmcjax.numerics.host import bisect, bounded_normal
from gmcjax.rules.keeping import Rulebook
from gmcjax.rules.variables import Variable
from gmcjax.sensitivity.selection import values_of

LEAST_SD = 0.1  # Of random effects at the start. From 0, Gibbs steps would never leave.
REACH = 20  # Times its observed range: how far past that an outcome's value is sought.


@dataclass(frozen=True)
class StatedOutcome:
    """A model on the sampler's numbers. Columns count among the modelled ones."""

    model: Model
    book: Rulebook
    in_table: Values  # Of all the rows, with their gaps.
    columns: Sequence[int]
    auxiliary: Covariates
    centre: Vector | float = 0.0
    whiten: Float[np.ndarray, "feature direction"] | None = None

    @cached_property
    def variables(self) -> Mapping[str, Variable]:
        known = self.book.variables
        return {name: known[name] for name in self.in_table if name in known}

    @property
    def needs(self) -> Sequence[int]:
        return [variable.place for variable in self.variables.values()]

    def values(self, numbers: Pool, rows: Indices) -> Values:
        """Return the formula's columns, as they would be written."""
        flat = as_written(self.book.schema, numbers.reshape(-1, numbers.shape[-1]))
        values = {name: x[rows] for name, x in self.in_table.items()}
        for name, own in self.variables.items():
            values[name] = values_of(own, flat).reshape(numbers.shape[:-1])
        return values

    def features(self, numbers: Pool, values: Values) -> Design:
        x = np.concatenate([matrix(self.model.design.fixed, values), self.auxiliary(numbers)], -1)
        x = np.where(np.isinf(x), np.nan, x) - self.centre
        return x if self.whiten is None else x @ self.whiten

    def whitened(self, numbers: Matrix, rows: Indices) -> Self:
        plain = replace(self, centre=0.0, whiten=None)
        x = plain.features(numbers, self.values(numbers, rows))
        x = x[np.isfinite(x).all(1)]
        # What is constant here, as the intercept is, must not leave rounding errors behind.
        whiten = glm.whitening((x - x.mean(0)) * (np.ptp(x, axis=0) > 0))
        return replace(self, centre=x.mean(0), whiten=whiten * (np.ptp(x, axis=0) > 0)[:, None])


class StatedHazards(StatedOutcome):
    """Every way of ending has a hazard, so `Surv(time, status == 2)` needs no more than that."""

    def design(self, numbers: Pool, rows: Indices) -> Design:
        return self.features(numbers, self.values(numbers, rows))

    def regression(self, numbers: Matrix, rows: Indices, seen: np.ndarray) -> Cox:
        time = self.model.design.response(self.values(numbers, rows))
        return Cox(time, self.model.response(self.values(numbers, rows)))

    def learned(self, numbers: Matrix, rows: Indices, seen: np.ndarray) -> "StatedHazards":
        """Return it with the auxiliary features that matter, and all features whitened."""
        bare = replace(self, auxiliary=replace(self.auxiliary, features=())).whitened(numbers, rows)
        x = np.nan_to_num(bare.features(numbers, self.values(numbers, rows)))
        hazards = self.regression(numbers, rows, seen).draw(None, x)
        expected = hazards.expected(x)
        chosen = self.auxiliary.relevant(numbers, x, hazards.ended - expected, expected)
        return replace(self, auxiliary=chosen).whitened(numbers, rows)


@dataclass(frozen=True)
class StatedRegression(StatedOutcome):
    """A linear outcome is modelled in `units` of its spread. The last fields start each chain."""

    units: float = 1.0
    intercept: float = 0.0
    random_whiten: Sequence[Float[np.ndarray, "feature direction"]] = ()
    roots: Sequence[Root] = ()
    dispersion: float = 1.0
    sign: float = 1.0  # That makes the outcome rise with its column.
    scores: tuple[Vector, Vector] | None = None  # If its normal score is modelled: the corners.

    @property
    def family(self) -> glm.Family:
        return glm.FAMILIES[self.model.family]

    def design(self, numbers: Pool, rows: Indices) -> Design:
        design, values = self.model.design, self.values(numbers, rows)
        y, offset = self.response(values), self.sign * design.offset(values)
        with np.errstate(divide="ignore", invalid="ignore"):
            log_slope = np.log(self.slope(values)) if len(design.formula.responses) > 1 else 0 * y
            first = np.stack([y / self.units, log_slope, offset / self.units + self.intercept], -1)
            zs = map(np.matmul, (matrix(own, values) for own in design.random), self.random_whiten)
            x = [first, *zs, np.ones_like(first[..., :1]), self.features(numbers, values)]
        return np.where(np.isinf(joined := np.concatenate(x, -1)), np.nan, joined)

    def regression(self, numbers: Matrix, rows: Indices, seen: np.ndarray) -> Regression:
        groups = self.model.design.groups(self.values(numbers, rows))
        return Regression(self.family, seen, groups, self.roots, self.dispersion)

    def learned(
        self, numbers: Matrix, rows: Indices, seen: Bool[np.ndarray, " row"]
    ) -> "StatedRegression":
        """Return it with the auxiliary features that matter, and its estimates to start from."""
        design, family, values = self.model.design, self.family, self.values(numbers, rows)
        bare = replace(self, auxiliary=replace(self.auxiliary, features=())).whitened(numbers, rows)
        x, y, offset = (
            bare.features(numbers, values),
            self.response(values),
            self.sign * design.offset(values),
        )
        zs = [matrix(own, values) for own in design.random]
        seen = seen & np.isfinite(np.column_stack([x, y, offset, *zs])).all(1)
        units = float((y - offset)[seen].std()) or 1.0 if family is glm.LINEAR else 1.0
        y, offset = y[seen] / units, offset[seen] / units
        level = float((y - offset).mean()) if family is glm.LINEAR else 0.0

        def with_ones(x: Design) -> Design:
            return np.c_[np.ones(len(y)), x[seen]]

        mode = glm.find_mode(family, y, with_ones(x), offset + level, ridge=1e-2, tolerance=1e-3)
        mean, intercept = family.mean(mode.eta), level + float(mode.fixed[0])
        noise = max(glm.pearson(family, y, mode.eta).mean(), 1e-12) if family.dispersed else 1.0
        residual, variance = (y - mean)[None] / noise, family.variance(mean)[None] / noise
        chosen = self.auxiliary.relevant(numbers[seen], x[seen], residual, variance)
        whitens, roots = [glm.whitening(z[seen]) for z in zs], []
        new = replace(self, auxiliary=chosen).whitened(numbers, rows)
        if zs:
            groups = (np.unique(own[seen], return_inverse=True)[1] for own in design.groups(values))
            terms = [Grouped(g, z[seen] @ w) for g, z, w in zip(groups, zs, whitens, strict=True)]
            x = with_ones(new.features(numbers, values))
            mixed = MixedModel(family, y, x @ glm.whitening(x), offset, terms)
            covariances, noise = mixed.variances()
            floor = LEAST_SD**2 * (noise if family is glm.LINEAR else 1)
            roots = [np.linalg.cholesky(own + floor * np.eye(len(own))) for own in covariances]
        new = replace(new, units=units, intercept=intercept, random_whiten=whitens)
        return replace(new, roots=roots, dispersion=noise)

    def response(self, values: Values) -> Vector:
        y = self.sign * self.model.response(values)
        return y if self.scores is None else np.interp(y, *self.scores)

    def slope(self, values: Values) -> Vector:
        """Return how fast the outcome's transform rises with its column."""
        own = values[self._name]
        step = 1e-6 * (np.abs(own) + 1e-3 * np.nanstd(self.in_table[self._name]))
        return (self._response_at(values, own + step) - self._response_at(values, own)) / step

    @property
    def _name(self) -> str:
        return self.book.schema.modelled[self.columns[0]].label

    def _response_at(self, values: Values, own: Vector) -> Vector:
        return self.response({**values, self._name: own})


class DrawableRegression(StatedRegression):
    """Its outcome can be turned back into its column's value, so it fills that column's gaps."""

    def draw(
        self, rng: np.random.Generator, law: Law, numbers: Pool, rows: Indices, places: Indices
    ) -> Float[np.ndarray, "*candidate row"]:
        assert isinstance(law, RegressionLaw)
        variable, values = self.variables[self._name], self.values(numbers, rows)
        mean = self.family.mean(law.predictor(self.design(numbers, rows), places))
        defined, mean = np.isfinite(mean), np.nan_to_num(mean)
        observed = self.in_table[self._name][np.isfinite(self.in_table[self._name])]
        if self.model.family == "logistic":
            ends = np.array([observed.min(), observed.max()])
            is_event = rng.random(mean.shape) < mean
            drawn = np.where(is_event == (self._response_at(values, ends[0]) > 0), *ends)
        elif self.model.family == "linear":
            drawn = self._draw_linear(rng, values, mean * self.units, law.dispersion, observed)
        else:  # A gamma rate gives a count the variance of its dispersion times its mean.
            excess = max(law.dispersion - 1, 1e-9)
            drawn = rng.poisson(rng.gamma(mean / excess, excess).clip(max=1e15)).astype(float)
        return np.where(defined, variable.to_numbers(drawn), numbers[..., variable.place])

    def _draw_linear(
        self, rng: np.random.Generator, values: Values, mean: Vector, noise: float, observed: Vector
    ) -> Vector:
        variable, reach = self.variables[self._name], REACH * np.ptp(observed)
        low, high = np.clip(variable.bounds, observed.min() - reach, observed.max() + reach)
        # A value is rounded later, so half a step past a bound is still inside.
        if plain := self.model.design.outcome[0].kind == "name" and self.scores is None:
            low, high = low - variable.step / 2, high + variable.step / 2
        ends = [self._response_at(values, end) + 0 * mean for end in (low, high)]
        ends[0] = np.where(np.isnan(ends[0]), -np.inf, ends[0])
        ends[1] = np.where(ends[1] > ends[0], ends[1], np.inf)
        target = bounded_normal(rng, mean, noise**0.5 * self.units, *ends)
        if plain:
            return target
        drawn = bisect(lambda own: self._response_at(values, own), target, low, high, steps=60)
        # Rounding must not reach a value that has no transform, such as 0 for a logarithm.
        drawn = variable.snap(drawn, low, high)
        defined = np.isfinite(self._response_at(values, drawn))
        return np.where(defined, drawn, drawn.clip(observed.min(), observed.max()))
