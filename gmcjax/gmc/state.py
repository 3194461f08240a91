"""The arrays of the sampler. Rows lie on the last axis, in blocks that fit the cache.

A row's latent vector is z = intercept + loading @ eta + noise, and eta follows a normal mixture.
Its entries are the ordered columns first, then the utilities of the nominal ones.
"""

from typing import Any, NamedTuple, TypeAlias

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
    learn_base: Bool[AnyArray, ""]  # Otherwise the `Base` stays at its starting value.


class Cells(NamedTuple):
    """What a table says about the latent vectors. Padding rows hold nothing but gaps."""

    low: Float[AnyArray, "*block latent row"]  # Bounds on an ordered cell's normal score.
    high: Float[AnyArray, "*block latent row"]
    outcome: Int[AnyArray, "*block latent row"]  # Of a utility: 1 won, -1 lost, 0 unknown.
    owns: Bool[AnyArray, "*block nominal latent"]
    present: Bool[AnyArray, "*block row"]

    @property
    def bounded(self) -> Bool[AnyArray, "*block latent row"]:
        return (self.low > -FAR) | (self.high < FAR)

    @property
    def gaps(self) -> Bool[AnyArray, "*block latent row"]:
        return ~self.bounded & (self.outcome == 0)


class Base(NamedTuple):
    """The components' prior: covariance ~ InverseWishart(df, scale), mean ~ N(0, cov / kappa)."""

    scale: Float[AnyArray, "factor factor"]
    df: Scalar
    kappa: Scalar


class Components(NamedTuple):
    mean: Float[AnyArray, "comp factor"]
    whiten: Float[AnyArray, "comp factor factor"]  # Lower triangular, with precision W' W.

    @property
    def precision(self) -> Float[AnyArray, "comp factor factor"]:
        return self.whiten.mT @ self.whiten


class Sticks(NamedTuple):
    log_weight: Float[AnyArray, " comp"]
    alpha: Scalar


class Regression(NamedTuple):
    """z given eta."""

    loading: Float[AnyArray, "latent factor"]
    intercept: Float[AnyArray, " latent"]
    noise_var: Float[AnyArray, " latent"]

    def fitted(self, eta: Float[AnyArray, "factor row"]) -> Float[AnyArray, "latent row"]:
        return self.loading @ eta + self.intercept[:, None]


class Shrinkage(NamedTuple):
    """A loading's prior precision is local * cumprod(decay)."""

    local: Float[AnyArray, "latent factor"]
    decay: Float[AnyArray, " factor"]


class Parameters(NamedTuple):
    base: Base
    components: Components
    sticks: Sticks
    regression: Regression
    shrinkage: Shrinkage
    knots: Float[AnyArray, "ordered knot"]
    stretch: Float[
        AnyArray, "ordered side"
    ]  # Of the tails beyond the data, which say nothing of it.


class Rows(NamedTuple):
    z: Float[AnyArray, "*block latent row"]
    eta: Float[AnyArray, "*block factor row"]
    label: Int[AnyArray, "*block row"]


class State(NamedTuple):
    parameters: Parameters
    rows: Rows
