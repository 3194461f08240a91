"""Geweke's (2004) test: sweeping, then redrawing the table, must leave the joint law unchanged.

The replicates are independent and start from the joint law, so the comparison is exact.
"""

import jax
import numpy as np
import pytest
from scipy import stats

from gmcjax.gmc.state import Rows, State
from gmcjax.gmc.sweep import sweep
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from tests.gmc import model

REPLICATES, STEPS = 2500, 16
BLOCKS, ROWS = 2, 5  # The last row is padding.
# Strong loadings and little noise, so that a fault in the labels shows in z.
PRIOR = model.PRIOR._replace(a1=np.float32(2), a2=np.float32(2), b_sigma=np.float32(0.1))


@quick_jit
def sweep_each(key, states, cells, prior):
    keys = jax.random.split(key, REPLICATES)
    return jax.lax.map(lambda one: sweep(*one, prior), (keys, states, cells))


def draw_joint(rng):
    def one():
        parameters = model.draw_prior(rng, PRIOR)
        rows = model.draw_rows(rng, parameters, BLOCKS * ROWS)
        return State(parameters, Rows(*(np.stack(np.split(x, BLOCKS, -1)) for x in rows)))

    return model.single(jax.tree.map(lambda *x: np.stack(x), *(one() for _ in range(REPLICATES))))


def statistics(states, gaps):
    p, (z, eta, label) = states.parameters, (x[:, 0] for x in states.rows)
    every = np.arange(REPLICATES)[:, None]
    fitted = p.regression.loading @ eta + p.regression.intercept[..., None]
    residual = (z - fitted) / np.sqrt(p.regression.noise_var)[..., None]
    centred = eta.mT - p.components.mean[every, label]
    white = (p.components.whiten[every, label] @ centred[..., None])[..., 0]
    in_gaps = gaps[:, 0, [0, 1, 2, 3, 4, 4]]
    # Given the parameters, a row's label is independent of how many gaps it has.
    tightness = np.log(np.linalg.det(p.components.whiten))
    tightness -= (np.exp(p.sticks.log_weight) * tightness).sum(1, keepdims=True)
    own = tightness[every[..., None], states.rows.label]
    many_gaps = gaps.sum(2).clip(max=3)
    found = {
        **{jax.tree_util.keystr(path): x for path, x in jax.tree.leaves_with_path(p)},
        "scale / df": p.base.scale / p.base.df[:, None, None],
        "rises": np.diff(p.knots),
        "white loadings": p.regression.loading**2
        * p.shrinkage.local
        * p.shrinkage.decay.cumprod(1)[:, None],
        "white means": ((p.components.whiten @ p.components.mean[..., None]) ** 2).sum((1, 2, 3))
        * p.base.kappa,
        "z": z[..., 0],
        "scores": model.follow(z[:, : model.ORDERED], p.knots, model.GRID)[..., 0],
        "residuals": residual.sum(2),
        "squared residuals": (residual**2).sum(2),
        "squared residuals in gaps": (residual**2 * in_gaps).sum((1, 2)),
        "white factors": (white**2).sum(1),
        "labels": label.sum(1),
        "shared labels": (label[:, :, None] == label[:, None]).sum((1, 2)),
        "weight of labels": np.exp(p.sticks.log_weight[every, label]).sum(1),
        "tightness of own component": own.sum((1, 2)),
        "the same by gaps": (own * (many_gaps - many_gaps.mean())).sum((1, 2)),
    }
    return {
        f"{name} {i}": column
        for name, array in found.items()
        for i, column in enumerate(array.reshape(REPLICATES, -1).T)
        if np.ptp(column) > 1e-3
    }


@pytest.fixture(scope="module")
def joint():
    rng = np.random.default_rng(0)
    gaps = rng.random((REPLICATES, BLOCKS, 5, ROWS)) < 0.4
    gaps[:, -1, :, -1] = True
    return draw_joint(rng), statistics(draw_joint(rng), gaps), gaps


def rejected(joint, prior, steps=STEPS):
    """Return the statistics whose law has moved, at a family-wise level of 0.001."""
    (states, expected, gaps), rng = joint, np.random.default_rng(1)
    for step in range(steps):
        parameters = jax.tree.map(lambda x: x[:, None], states.parameters)
        z = model.draw_z(rng, parameters.regression, states.rows.eta).astype("f4")
        cells = model.observe(z, parameters.knots, gaps)
        cells.present[:, -1, -1] = False
        states = states._replace(rows=states.rows._replace(z=z))
        states = jax.tree.map(np.asarray, sweep_each(new_key(0, step), states, cells, prior))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(states))
    found = statistics(states, gaps)
    p = {
        name: stats.ks_2samp(found[name], x, method="asymp").pvalue for name, x in expected.items()
    }
    for name in ("tightness of own component 0", "the same by gaps 0"):
        p[f"mean of {name}"] = stats.ttest_1samp(found[name], 0).pvalue
    return {name: value for name, value in p.items() if value < 1e-3 / len(p)}


def test_the_sweep_keeps_the_joint_law_of_all_five_kinds_with_gaps(joint):
    assert rejected(joint, PRIOR) == {}


def test_a_wrong_conditional_is_caught(joint):
    miscounted = PRIOR._replace(a_sigma=PRIOR.a_sigma + np.float32(0.5))
    assert any("noise_var" in name for name in rejected(joint, miscounted, steps=4))
