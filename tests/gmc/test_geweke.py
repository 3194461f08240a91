"""Geweke's (2004) test: sweeping, then redrawing the table, must leave the joint law unchanged.

The replicates are independent and start from the joint law, so the comparison is exact.
"""

from functools import cache

import jax
import numpy as np
import pytest
from scipy import special, stats

from gmcjax.gmc.gibbs.blocks import Blocks
from gmcjax.gmc.gibbs.sweep import sweep
from gmcjax.gmc.model.state import FAR, Rows, Schedule, State
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from tests.gmc import model

REPLICATES, STEPS = 2000, 12
BLOCKS, ROWS = 2, 5  # The last row is padding.
# Strong loadings and little noise, so that a fault in the labels shows in u.
PRIOR = model.PRIOR._replace(a1=np.float32(2), a2=np.float32(2), b_sigma=np.float32(0.1))
PACE = Schedule(np.int32(3), np.int32(1), np.int32(0), np.float32(0.1))
EVERY = np.arange(REPLICATES)[:, None]


@quick_jit
def sweep_each(key, turn, states, cells, prior):
    def one(own):
        return sweep(own[0], turn, own[1], Blocks(own[2]), prior, PACE)

    return jax.lax.map(one, (jax.random.split(key, REPLICATES), states, cells))


def draw_joint(rng, published):
    def one():
        parameters = model.draw_prior(rng, PRIOR, published)
        rows = model.draw_rows(rng, parameters, BLOCKS * ROWS)
        return State(parameters, Rows(*(np.stack(np.split(x, BLOCKS, -1)) for x in rows)))

    return model.single(jax.tree.map(lambda *x: np.stack(x), *(one() for _ in range(REPLICATES))))


def squares(vectors, spread):
    centred = vectors - spread.centre[:, None]
    return (centred @ spread.precision * centred).sum(2)


def of_factors(p, u, eta, in_gaps):
    (loading, intercept, noise_var), (local, decay) = p.factors
    residual = (u - loading @ eta - intercept[..., None]) / np.sqrt(noise_var)[..., None]
    white = p.components.whiten @ p.components.mean[..., None]
    return {
        "white loadings": loading**2 * local * decay.cumprod(1)[:, None],
        "white means": (white**2).sum((1, 2, 3)),
        "residuals": residual.sum(2),
        "squared residuals": (residual**2).sum(2),
        "squared residuals in gaps": (residual**2 * in_gaps).sum((1, 2)),
    }


def of_hierarchies(p, label, group, gaps):
    (scale, df, scale_df, _), (_, whiten, size) = p.base, p.components
    sd = np.sqrt(np.diagonal(scale, 0, 1, 2))
    bartlett = whiten @ np.linalg.cholesky(np.float64(scale))[:, None]
    bartlett *= np.sqrt(size[..., None] * df[:, None])[..., None]
    found = {
        "correlations": (scale / sd[:, None] / sd[..., None]) ** 2 * scale_df[:, None, None],
        "white slopes": (np.tril(bartlett, -1) ** 2).sum((1, 3)),
        "white precisions": stats.chi2(df[:, None]).cdf(np.diagonal(bartlett, 0, 2, 3) ** 2),
        "white means": squares(p.components.mean, p.spread),
        "white centre": squares(0 * p.components.mean[:, :1], p.spread),
    }
    for c, (own, context) in enumerate(zip(p.groupings, (label, group[:, 0]), strict=True)):
        log_chance = special.log_softmax(own.log_share[:, None] + own.log_affinity, 2)
        taken, even = log_chance[EVERY, context, group[:, c]], own.evenness[:, None]
        found |= {
            f"white effects {c}": squares(own.effect, own.spread)[:, :5],
            f"affinities {c}": (own.log_affinity[:, 0, :3] - special.digamma(even) + np.log(even))
            / special.polygamma(1, even) ** 0.5,
            f"chance of groups {c}": np.exp(taken).sum(1),
            f"chance of unknown groups {c}": (np.exp(taken) * gaps[:, 0, 5 + c]).sum(1),
            f"shares of groups {c}": own.log_share[EVERY, group[:, c]].sum(1),
        }
    return found


def statistics(states, gaps):
    p, (u, eta, label, group) = states.parameters, (x[:, 0] for x in states.rows)
    centred = (eta if p.factors else u).mT - p.components.mean[EVERY, label]
    white = (p.components.whiten[EVERY, label] @ centred[..., None])[..., 0]
    # Given the parameters, a row's label is independent of how many gaps it has.
    tightness = np.log(np.linalg.det(p.components.whiten))
    tightness -= (np.exp(p.sticks.log_weight) * tightness).sum(1, keepdims=True)
    own = tightness[EVERY[..., None], states.rows.label].reshape(REPLICATES, -1)[:, :-1]
    many_gaps = gaps[:, :, :5].sum(2).clip(max=3).reshape(REPLICATES, -1)[:, :-1]
    z, in_gaps = model.z_of(p, u, group), gaps[:, 0, [0, 1, 2, 3, 4, 4]]
    leaves = jax.tree.leaves_with_path(p)
    found = {
        **{jax.tree_util.keystr(path): x.reshape(REPLICATES, -1)[:, :20] for path, x in leaves},
        **(of_factors(p, u, eta, in_gaps) if p.factors else of_hierarchies(p, label, group, gaps)),
        "rises": np.diff(p.knots),
        "z": z[..., 0],
        "scores": model.follow(z[:, : model.ORDERED], p.knots, model.GRID)[..., 0],
        "white rows": (white**2).sum(1),
        "white rows by gaps": ((white**2).sum(2) * gaps[:, 0].sum(1)).sum(1),
        "labels": label.sum(1),
        "shared labels": (label[:, :, None] == label[:, None]).sum((1, 2)),
        "weight of labels": np.exp(p.sticks.log_weight[EVERY, label]).sum(1),
        "tightness of own component": own.sum(1),
        "the same by gaps": (own * (many_gaps - many_gaps.mean())).sum(1),
    }
    return {
        f"{name} {i}": column
        for name, array in found.items()
        for i, column in enumerate(array.reshape(REPLICATES, -1).T)
        if np.ptp(column) > 1e-3 and column.max() > -FAR
    }


@cache
def joint(published):
    rng = np.random.default_rng(0)
    gaps = rng.random((REPLICATES, BLOCKS, 7, ROWS)) < 0.4
    gaps[:, -1, :, -1] = True
    return draw_joint(rng, published), statistics(draw_joint(rng, published), gaps), gaps


def rejected(published, prior, steps=STEPS):
    """Return the statistics whose law has moved, at a family-wise level of 0.001."""
    (states, expected, gaps), rng = joint(published), np.random.default_rng(1)
    for step in range(steps):
        parameters, rows = jax.tree.map(lambda x: x[:, None], states.parameters), states.rows
        if published:
            u = model.draw_u(rng, parameters.regression, rows.eta).astype("f4")
        else:
            u = model.draw_in_components(rng, parameters.components, rows.label).astype("f4")
        cells = model.observe(parameters, u, rows.group, gaps)
        cells.present[:, -1, -1] = False
        states = states._replace(rows=rows._replace(u=u))
        states = jax.tree.map(np.asarray, sweep_each(new_key(0, step), step, states, cells, prior))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(states))
    found = statistics(states, gaps)
    p = {
        name: stats.ks_2samp(found[name], x, method="asymp").pvalue for name, x in expected.items()
    }
    for name in ("tightness of own component 0", "the same by gaps 0"):
        p[f"mean of {name}"] = stats.ttest_1samp(found[name], 0).pvalue
    return {name: value for name, value in p.items() if value < 1e-3 / len(p)}


@pytest.mark.parametrize("published", [False, True])
def test_the_sweep_keeps_the_joint_law_of_all_five_kinds_with_gaps(published):
    assert rejected(published, PRIOR) == {}


def test_a_wrong_conditional_is_caught():
    miscounted = PRIOR._replace(a_sigma=PRIOR.a_sigma + np.float32(0.5))
    assert any("noise_var" in name for name in rejected(True, miscounted, steps=4))
