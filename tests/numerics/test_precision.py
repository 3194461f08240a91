"""What precision a program asks for. A GPU rounds a float32 product unless told otherwise."""

import jax
import jax.numpy as jnp
import numpy as np
import numpyro.distributions as dist
import pytest
from jax.extend.core import jaxprs_in_params

from gmcjax.abc import rank_correlations
from gmcjax.copula_lpdfs import corr_multivar_gaussian_copula_lpdf
from gmcjax.distributions import Joint
from gmcjax.distributions.constrained import ConstrainedNormal
from gmcjax.distributions.copulas.clayton import Clayton
from gmcjax.distributions.copulas.student_t import StudentT
from gmcjax.numerics.draws import pick
from gmcjax.numerics.precision import full_precision
from gmcjax.numerics.singular import qr
from gmcjax.numerics.tabulate import tabulated

FULL = (jax.lax.Precision.HIGHEST,) * 2
ONES, EYE = np.ones(3, np.float32), np.eye(3, dtype=np.float32)
SINGULAR = EYE - 1 / 3


def precisions(jaxpr):
    """Yield the precision of each product, those in loops, branches and inner programs too."""
    for step in jaxpr.eqns:
        if step.primitive.name == "dot_general":
            yield step.params["precision"]
        for inner in jaxprs_in_params(step.params):
            yield from precisions(inner)


def use(law):
    return law.log_prob(law.sample(jax.random.key(0))) + law.entropy()


PROGRAMS = {
    "support found": lambda x: use(ConstrainedNormal(x * ONES, x * SINGULAR)),
    "support stated": lambda x: use(ConstrainedNormal(x * ONES, x * SINGULAR, x * ONES, 3 * x * x)),
    "conditioned": lambda x: use(ConstrainedNormal.conditioned(x * ONES, x * EYE, x * ONES, x)),
    "normal density": lambda x: corr_multivar_gaussian_copula_lpdf(x * ONES, x * EYE),
    "tabulated": lambda x: StudentT().log_density(jnp.full((300, 2), x / 2), rho=0.5, df=4 * x),
    "rank correlations": lambda x: x * rank_correlations(x * EYE),
    "choices": lambda x: x * pick(ONES / 2, x * EYE),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_every_product_is_at_full_precision(name):
    # Under `jit`, the derivative is traced only after the function has returned.
    program = jax.vmap(jax.value_and_grad(jax.jit(lambda x: PROGRAMS[name](x).sum())))
    assert set(precisions(jax.make_jaxpr(program)(ONES).jaxpr)) == {FULL}


def constants(jaxpr):
    yield from getattr(jaxpr, "consts", ())
    for step in jaxpr.eqns:
        for inner in jax.tree.leaves(step.params):
            if hasattr(inner, "eqns"):
                yield from constants(inner)


WITH_CONSTANTS = {
    "quadrature": lambda x: Joint(Clayton(2), [dist.Poisson(x)] * 2, theta=2).log_prob(ONES[:2]),
    "tabulated": lambda x: tabulated(jnp.sin, jnp.linspace(0, x, 2048)),
}


@pytest.mark.parametrize("name", WITH_CONSTANTS)
def test_programs_of_two_precisions_share_no_constant(name):
    # While a program lives, JAX hands its copy of a NumPy array to the next, in the same type.
    programs = {}
    for x64 in (False, True):
        with jax.enable_x64(x64):
            programs[x64] = jax.make_jaxpr(WITH_CONSTANTS[name])(0.5)
    for x64, program in programs.items():
        types = {c.dtype.name for c in constants(program) if c.dtype.kind == "f"}
        assert types == {"float64" if x64 else "float32"}


def test_the_callers_own_products_are_left_alone():
    traced = jax.make_jaxpr(lambda x: full_precision(jnp.matmul)(x, x) @ x)(EYE)
    assert list(precisions(traced.jaxpr)) == [FULL, None]
    assert jax.config.jax_default_matmul_precision is None


@pytest.mark.parametrize("mode", ["reduced", "complete"])
def test_qr_has_the_derivative_of_numpys(mode):
    matrix, change = np.random.default_rng(0).normal(size=(2, 4, 2))
    with jax.enable_x64(True):
        found = jax.jit(lambda: jax.jvp(lambda a: qr(a, mode), (matrix,), (change,))[1])()
    above, below = (np.linalg.qr(matrix + step * change, mode) for step in (1e-6, -1e-6))
    for slope, high, low in zip(found, above, below, strict=True):
        np.testing.assert_allclose(slope, (high - low) / 2e-6, atol=1e-7)
