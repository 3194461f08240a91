import jax
import numpy as np
import pytest
from scipy import special, stats

from gmcjax.numerics import draws
from gmcjax.numerics.noise import with_noise
from gmcjax.numerics.stirling import lgamma
from tests.oracles import assert_follows, assert_shares

N = 20_000
U = draws.open_uniform(draws.new_key(0), (N,))
INTERVALS = [(-1e4, 1e4), (-1, 0.5), (4, 1e4), (8, 9), (40, 41), (-1e4, -40), (2, 2.05), (11.5, 12)]


@pytest.mark.parametrize(("low", "high"), INTERVALS)
def test_truncated_normals_are_sound_in_far_tails(low, high):
    x = jax.jit(draws.truncated_normal)(
        U, np.float32(1), np.float32(2), 1.0 + 2 * low, 1.0 + 2 * high
    )
    assert_follows(x, stats.truncnorm(low, high, 1, 2).cdf)


@pytest.mark.parametrize(("low", "high"), [*INTERVALS, (3, 3.001), (10.9, 11.2), (11.1, 11.12)])
def test_the_mass_of_an_interval(low, high):
    low, high = np.float32([low, high])
    exact = stats.norm.logpdf(middle := np.clip(0.0, low, high)) - stats.truncnorm(
        low, high
    ).logpdf(middle)
    assert jax.jit(draws.log_normal_mass)(0.0, 1.0, low, high) == pytest.approx(exact, 1e-5, 1e-5)


def test_normal_scores_match_scipy_far_into_the_tail():
    p = np.r_[np.geomspace(1e-37, 0.49, 500), 0.5, 1 - np.geomspace(1e-7, 0.49, 100)].astype("f4")
    assert np.allclose(jax.jit(draws.to_normal)(p), stats.norm.ppf(np.float64(p)), 5e-6, 1e-7)


def test_neighbouring_substreams_are_unrelated():
    keys = (draws.substream(draws.new_key(0), *step) for step in [(0, 0), (1, 0), (0, 1), (1, 1)])
    u = np.array([draws.open_uniform(key, (N,)) for key in keys])
    assert np.allclose(np.corrcoef(u), np.eye(4), atol=4 / N**0.5)


@jax.jit
def both_gammas(key, shape):
    return with_noise(key, lambda noise: (noise.log_gamma(shape), noise.gamma(shape)))


@pytest.mark.parametrize("shape", [0.002, 0.5, 1, 7.5, 1e6])
def test_gammas_of_any_shape(shape):
    logs, plain = both_gammas(draws.new_key(1), np.full(N, shape, "f4"))
    assert_follows(logs, stats.loggamma(shape).cdf)
    if shape > 0.1:  # Below that, float32 holds only the logs.
        assert_follows(plain, stats.gamma(shape).cdf)


def test_the_log_of_the_gamma_function_is_as_good_as_float32():
    x = np.geomspace(1e-30, 1e12, 5000, dtype="f4")
    assert np.allclose(jax.jit(lgamma)(x), special.gammaln(np.float64(x)), 5e-7, 3e-6)


def test_noise_never_hands_out_a_number_twice():
    def draw(noise):
        return [noise.uniform(size) for size in (4, 4, 4, 30, 4)]

    first, again = (np.concatenate(with_noise(draws.new_key(0), draw)) for _ in range(2))
    assert len(set(first.tolist())) == 46 and (first == again).all()


def test_picks_follow_their_logits():
    logit = np.float32([-1000, -1001, -np.inf, -999.5])
    picked = np.asarray(jax.jit(draws.pick)(U, np.tile(logit[:, None], N)))
    assert 2 not in picked
    assert_shares(picked - (picked > 2), np.exp([0, -1, 0.5]))
