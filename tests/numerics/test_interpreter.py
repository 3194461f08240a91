"""A trace that NumPy runs gives what JAX's compiled code gives."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from scipy import special

from gmcjax.numerics import elementary, incomplete, quantiles, scores
from gmcjax.numerics.interpreter import interpreted, with_numpy
from gmcjax.numerics.tabulate import tabulated

pytestmark = pytest.mark.usefixtures("unoptimized")


def assert_agree(function, *arguments, rtol=1e-12, atol=0.0):
    copies = jax.tree.map(np.copy, arguments)
    found = interpreted(function)(*arguments)
    with jax.enable_x64(True):
        expected = jax.tree.map(np.asarray, jax.jit(lambda *x: function(*x))(*arguments))
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected), strict=True):
        np.testing.assert_allclose(ours, theirs, rtol, atol, strict=True)
    jax.tree.map(np.testing.assert_array_equal, arguments, copies)


def test_arithmetic_agrees_also_outside_its_domains():
    x = np.r_[np.random.default_rng(0).normal(size=3000), 0, 0.5, -2.5, np.inf, -np.inf, np.nan]
    names = "abs arctan arcsinh cbrt ceil cos exp expm1 floor log log1p log2 round sign sqrt tanh"

    def function(x):
        y, whole = x[::-1], jnp.arange(-5, 5)
        unary = [getattr(jnp, name)(x) for name in names.split()]
        binary = [jnp.maximum(x, y), jnp.minimum(x, y), x / y, x**y, x**-3, jnp.logaddexp(x, y)]
        chosen = [jnp.where(x < y, x, 1 / y), jnp.where(x < 0, 1, -1), jnp.where(x > 9e9, 0.0, y)]
        counts = [whole // 3, whole % 3, lax.div(whole, 2), lax.select_n(whole % 3, *[whole] * 3)]
        others = [jax.nn.sigmoid(x), lax.round(x), lax.clamp(-1.0, x, 1.0), (x > 0) & ~(y > 0)]
        others.append(jnp.polyval(np.array([2.0, 0.5, 3.0]), x[:3000]))
        return unary, binary, chosen, counts, others, elementary.log1p(elementary.exp(x[:3000]))

    assert_agree(function, x, atol=1e-15)


@pytest.mark.parametrize("dtype", ["int32", "int64", "uint8"])
@pytest.mark.parametrize("value", [7.9, -7.9, 300.0, 2.0**31, 2.0**63, np.inf, -np.inf, np.nan])
def test_a_float_becomes_the_same_integer_also_out_of_range(value, dtype):
    assert_agree(lambda x: x.astype(dtype), np.array([1.5, value]))


def test_rearranging_agrees():
    def function(x, i):
        return (
            [x.T.reshape(2, 6), x[1:, ::2], x[:, None] + x[0, :2, None], *x, *jnp.split(x, [1], 1)],
            [jnp.stack([x, -x], 1), jnp.concatenate([x, x], 1), jnp.tile(x, 2), jnp.pad(x, (1, 2))],
            [x[i], lax.dynamic_slice_in_dim(x, i, 2), lax.dynamic_update_slice(x, -x[:2], (i, i))],
            [x.sum(0), x.max(), (x > 0).any(1), x @ x.T, x[np.array([2, 0])], x.at[0].add(1.0)],
        )

    assert_agree(function, np.random.default_rng(1).normal(size=(3, 4)), np.array(2))


def test_loops_and_branches_agree():
    def halvings(x):
        return lax.while_loop(lambda s: s[0] > 1, lambda s: (s[0] / 2, s[1] + x), (x, 0.0))

    def function(x):
        def step(total, own):
            return total * x[0] + own, lax.cond(own > 3, jnp.sin, jnp.cos, total)

        return (
            [lax.scan(step, 0.0, x, reverse=reverse) for reverse in (False, True)],
            [halvings(x[2]), jax.vmap(halvings)(x), lax.fori_loop(0, 3, lambda i, y: y + i, x)],
            lax.map(lambda i: lax.switch(i, [jnp.exp, jnp.log, jnp.sqrt], x), jnp.arange(-1, 4)),
        )

    assert_agree(function, np.array([0.5, 3.0, 70.0, 9.0]))


def test_the_formula_serves_where_numpy_fails_and_for_jaxs_own_work():
    # It is wrong on purpose, to show which of the two gave each number.
    marked = with_numpy(lambda x: np.where(x > 0, -x, np.nan))(jnp.square)
    x, shared = np.array([3.0, -2.0]), jax.jit(marked)
    np.testing.assert_array_equal(interpreted(shared)(x), [-3, 4])
    with jax.enable_x64(True):
        np.testing.assert_array_equal(shared(x), [9, 4])
    np.testing.assert_array_equal(interpreted(jax.vmap(marked))(x), [9, 4])
    np.testing.assert_array_equal(interpreted(jax.grad(lambda x: marked(x).sum()))(x), [6, -4])


def test_scipys_functions_agree_with_ours_far_into_the_tails():
    z = np.r_[-60, -38, -20, np.linspace(-9, 9, 13), 1e-3, 20, 38, 60][:, None, None]
    shapes = np.array([1e-3, 0.02, 0.5, 1, 7.3, 400, 9e4, 2e5])

    def function(z, a, b):
        log_x, logit_x = quantiles.log_gamma_from_score(z, a), jnp.log(a / b) + z / jnp.sqrt(b)
        tails = incomplete.gamma_tails(log_x, a), incomplete.beta_tails(logit_x, a, b)
        log_cdf = scores.normal_log_cdf(z)
        return log_x, log_cdf, *map(scores.score_from_tails, tails)

    # Our own densities lose about 1e-16 a log a.
    assert_agree(function, z, shapes[:, None], shapes[1:-1], rtol=1e-8, atol=1e-8)


@pytest.mark.parametrize("jitter", [0, 1], ids=["repeated", "all distinct"])
def test_tails_at_counts(jitter):
    rng = np.random.default_rng(3)
    k = rng.choice([1, 2, 5, 19], 400).astype(float)
    rest = 20 - k + jitter * rng.random(400)
    lower, upper = interpreted(incomplete.beta_tails)(special.logit(0.3), rest, k)
    np.testing.assert_allclose(np.exp(lower), special.betainc(rest, k, 0.3), rtol=1e-12)
    np.testing.assert_allclose(np.exp(upper), special.betaincc(rest, k, 0.3), rtol=1e-12)
    lower, _ = interpreted(incomplete.gamma_tails)(np.log(4.0), rest)
    np.testing.assert_allclose(np.exp(lower), special.gammainc(rest, 4.0), rtol=1e-12)


def test_a_kept_table_follows_its_parameters_and_its_range():
    rng = np.random.default_rng(2)
    gamma = interpreted(quantiles.log_gamma_from_score)
    for a, spread in (2.5, 1), (0.3, 1), (0.3, 1.8), (2.5, 1):
        z = spread * rng.normal(size=5000)
        x, tail = np.exp(gamma(z, a)), special.ndtr(-abs(z))
        found = np.where(z < 0, special.gammainc(a, x), special.gammaincc(a, x))
        np.testing.assert_allclose(found, tail, rtol=1e-8)
    kinked = interpreted(lambda x: tabulated(lambda x: jnp.abs(x - 0.3), x))
    np.testing.assert_array_equal(kinked(z), abs(z - 0.3))


def test_random_keys_stay_with_jax():
    key = jax.random.key(0)

    def function(x):  # Such as a link with random weights.
        keys = jax.random.split(key)[1], jax.random.key(1)
        return [x * jax.random.uniform(own, x.shape) for own in keys]

    assert_agree(function, np.arange(3.0))
