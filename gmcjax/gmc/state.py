"""The arrays of the sampler. Rows lie on the last axis, in blocks that fit the cache.

A row's latent vector is z = intercept + loading @ eta + noise, and eta follows a normal mixture.
Its entries are the ordered columns first, then the utilities of the nominal ones.
"""

from typing import NamedTuple

from jax import Array
from jaxtyping import Bool, Float, Int

FAR = 1e4  # Stands for an infinite bound.
Scalar = Float[Array, ""]


class Prior(NamedTuple):
    """Hyperparameters, traced so that changing one compiles nothing. Gammas take a rate."""

    a_alpha: Scalar
    b_alpha: Scalar
    a_sigma: Scalar
    b_sigma: Scalar
    nu: Scalar
    a1: Scalar
    a2: Scalar
    learn_base: Bool[Array, ""]  # Otherwise the `Base` stays at its starting value.


class Cells(NamedTuple):
    """What a table says about the latent vectors. Padding rows hold nothing but gaps."""

    low: Float[Array, "*block latent row"]  # Bounds on an ordered cell's normal score.
    high: Float[Array, "*block latent row"]
    outcome: Int[Array, "*block latent row"]  # Of a utility: 1 won, -1 lost, 0 unknown.
    owns: Bool[Array, "*block nominal latent"]
    present: Bool[Array, "*block row"]

    @property
    def bounded(self) -> Bool[Array, "*block latent row"]:
        return (self.low > -FAR) | (self.high < FAR)

    @property
    def gaps(self) -> Bool[Array, "*block latent row"]:
        return ~self.bounded & (self.outcome == 0)


class Base(NamedTuple):
    """The components' prior: covariance ~ InverseWishart(df, scale), mean ~ N(0, cov / kappa)."""

    scale: Float[Array, "factor factor"]
    df: Scalar
    kappa: Scalar


class Components(NamedTuple):
    mean: Float[Array, "comp factor"]
    whiten: Float[Array, "comp factor factor"]  # Lower triangular, with precision W' W.

    @property
    def precision(self) -> Float[Array, "comp factor factor"]:
        return self.whiten.mT @ self.whiten


class Sticks(NamedTuple):
    log_weight: Float[Array, " comp"]
    alpha: Scalar


class Regression(NamedTuple):
    """z given eta."""

    loading: Float[Array, "latent factor"]
    intercept: Float[Array, " latent"]
    noise_var: Float[Array, " latent"]

    def fitted(self, eta: Float[Array, "factor row"]) -> Float[Array, "latent row"]:
        return self.loading @ eta + self.intercept[:, None]


class Shrinkage(NamedTuple):
    """A loading's prior precision is local * cumprod(decay)."""

    local: Float[Array, "latent factor"]
    decay: Float[Array, " factor"]


class Parameters(NamedTuple):
    base: Base
    components: Components
    sticks: Sticks
    regression: Regression
    shrinkage: Shrinkage
    knots: Float[Array, "ordered knot"]
    stretch: Float[Array, "ordered side"]  # Of the tails beyond the data, which say nothing of it.


class Rows(NamedTuple):
    z: Float[Array, "*block latent row"]
    eta: Float[Array, "*block factor row"]
    label: Int[Array, "*block row"]


class State(NamedTuple):
    parameters: Parameters
    rows: Rows
