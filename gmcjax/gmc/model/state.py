"""The arrays of the sampler. Rows lie on the last axis, in blocks that fit the cache.

A row's latent vector is z = u + the effects of its groups + the terms of the regression layer.
Its entries are the ordered columns first, then the utilities of the nominal ones. The row's own
part u follows a normal mixture, or with factors is intercept + loading @ eta + noise, where eta
follows the mixture.
"""

from typing import Any, NamedTuple, TypeAlias

import numpy as np
from jaxtyping import Bool, Float, Int

AnyArray: TypeAlias = Any  # JAX's in the sampler, and NumPy's in a start or a stored draw.
FAR = 1e4  # Stands for an infinite bound.
Scalar = Float[AnyArray, ""]


class Prior(NamedTuple):
    """Hyperparameters, traced so that changing one compiles nothing. Gammas take a rate."""

    a_alpha: Scalar
    b_alpha: Scalar
    a_sigma: Scalar
    b_sigma: Scalar
    nu: Scalar
    a1: Scalar
    a2: Scalar
    most_scale_df: Scalar  # In rows: how far the learned prior may shrink correlations to 0.


class Schedule(NamedTuple):
    """How much of the costlier steps a sweep takes, and how the warm-up begins."""

    warps: Int[AnyArray, ""]  # Columns in each sweep.
    period: Int[AnyArray, ""]  # Sweeps between updates of the groupings' parameters.
    early: Int[AnyArray, ""]  # Sweeps before this one favour the larger components,
    favour: Scalar  # by so much.
    parents: Int[AnyArray, ""] = 8  # How many of the layer's parents move in each sweep.
    terms: Int[AnyArray, ""] = 1  # Sweeps between updates of its coefficients,
    wait: Int[AnyArray, ""] = -(2**30)  # and the first sweep that has one.
    frozen: Bool[AnyArray, ""] = False  # Whether the mixture's parameters stay as they are.
    sample: Scalar | None = None  # Of a long table: the share of its rows that early sweeps use.
    fitted_rows: Scalar | None = None  # Of a wide table: their number.


class Cells(NamedTuple):
    """What a table says about the latent vectors. Padding rows hold nothing but gaps."""

    low: Float[AnyArray, "*block latent row"]  # Bounds on an ordered cell's normal score.
    high: Float[AnyArray, "*block latent row"]
    outcome: Int[AnyArray, "*block latent row"]  # Of a utility: 1 won, -1 lost, 0 unknown.
    group: Int[AnyArray, "*block grouping row"]  # -1 if unknown.
    owns: Bool[AnyArray, "*block nominal latent"]
    present: Bool[AnyArray, "*block row"]

    @property
    def bounded(self) -> Bool[AnyArray, "*block latent row"]:
        return (self.low > -FAR) | (self.high < FAR)

    @property
    def gaps(self) -> Bool[AnyArray, "*block latent row"]:
        return ~self.bounded & (self.outcome == 0)


class Base(NamedTuple):
    """The prior of the components' covariances. The published one is InverseWishart(df, scale).

    In the learned one, each entry's regression on the earlier entries varies about that of
    size * scale, the less the larger the entry's df.
    """

    scale: Float[AnyArray, "factor factor"]
    df: Float[AnyArray, " factor"]
    scale_df: Scalar  # If learned: the larger it is, the nearer `scale` is held to a diagonal.
    kappa: Scalar  # If published: a component's mean is N(0, covariance / kappa).


class Spread(NamedTuple):
    """The learned normal law of the components' means, or of a grouping's effects."""

    centre: Float[AnyArray, " dim"]
    precision: Float[AnyArray, "dim dim"]


class Components(NamedTuple):
    mean: Float[AnyArray, "comp factor"]
    whiten: Float[AnyArray, "comp factor factor"]  # Lower triangular, with precision W' W.
    size: Float[AnyArray, " comp"]

    @property
    def precision(self) -> Float[AnyArray, "comp factor factor"]:
        return self.whiten.mT @ self.whiten


class Sticks(NamedTuple):
    log_weight: Float[AnyArray, " comp"]
    alpha: Scalar


class Regression(NamedTuple):
    """u given eta."""

    loading: Float[AnyArray, "latent factor"]
    intercept: Float[AnyArray, " latent"]
    noise_var: Float[AnyArray, " latent"]

    def fitted(self, eta: Float[AnyArray, "factor row"]) -> Float[AnyArray, "latent row"]:
        return self.loading @ eta + self.intercept[:, None]


class Shrinkage(NamedTuple):
    """A loading's prior precision is local * cumprod(decay)."""

    local: Float[AnyArray, "latent factor"]
    decay: Float[AnyArray, " factor"]


class Factors(NamedTuple):
    regression: Regression
    shrinkage: Shrinkage


class Groups(NamedTuple):
    """A grouping. In a context, a group's chance goes with its share times its affinity."""

    effect: Float[AnyArray, "group latent"]
    spread: Spread
    log_share: Float[AnyArray, " group"]  # -FAR for the groups that only pad the arrays.
    log_affinity: Float[AnyArray, "context group"]
    evenness: Scalar  # Affinities are Gamma(evenness, evenness).
    slope: Float[AnyArray, "group varying"] = None  # If there are any, `spread` covers them too.


class Terms(NamedTuple):
    """The regression layer. Each slot adds coefficient * feature to its target's z.

    A feature is a product of two factors, less its centre. A factor is a function of a parent's
    value: level + slope * value + jump * (value > cut). The value is its normal score or, if it
    has few levels, a staircase in that. Only the coefficients are drawn.
    """

    target: Int[AnyArray, " slot"]
    parent: Int[AnyArray, " parent"]
    rivals: Bool[AnyArray, "parent latent"]  # Of a utility: the others of its column.
    staircase: Float[AnyArray, "2 parent stair"]  # The cuts and the rises, all 0 for a score.
    factor: Int[AnyArray, "2 slot"]  # Places in `parent`.
    basis: Float[AnyArray, "4 2 slot"]  # The cut, slope, jump and level.
    centre: Float[AnyArray, " slot"]
    log_odds: Float[AnyArray, " slot"]  # That a coefficient is not 0, beforehand.
    coefficient: Float[AnyArray, " slot"]


class Parameters(NamedTuple):
    base: Base
    spread: Spread | None  # None under the published prior.
    components: Components
    sticks: Sticks
    factors: Factors | None
    groupings: tuple[Groups, ...]
    knots: Float[AnyArray, "ordered knot"]
    stretch: Float[AnyArray, "ordered side"]  # Of the tails beyond the data.
    terms: Terms | None = None

    @property
    def slopes(self) -> list[Float[AnyArray, "group varying"] | None]:
        return [groups.slope for groups in self.groupings]

    @property
    def varying(self) -> int:
        """How many of the first slots have random slopes."""
        return sum(slope.shape[-1] for slope in self.slopes if slope is not None)

    @property
    def regression(self) -> Regression:
        """Without factors, eta is u itself."""
        if self.factors is not None:
            return self.factors.regression
        *draws, _, d = self.components.mean.shape
        nothing = np.zeros((*draws, d), np.float32)
        return Regression(np.eye(d, dtype=np.float32) + nothing[..., None], nothing, nothing)


class Rows(NamedTuple):
    u: Float[AnyArray, "*block latent row"]
    eta: Float[AnyArray, "*block factor row"]  # Empty without factors.
    label: Int[AnyArray, "*block row"]
    group: Int[AnyArray, "*block grouping row"]
    offset: Float[AnyArray, "*block latent row"] = None  # What the terms add to z, if any.

    @property
    def ungrouped(self) -> Float[AnyArray, "*block latent row"]:
        """z less the effects of the groups."""
        return self.u if self.offset is None else self.u + self.offset


class State(NamedTuple):
    parameters: Parameters
    rows: Rows
