"""Geweke's (2004) test: sweeping, then redrawing the table, must leave the joint law unchanged.

The replicates are independent and start from the joint law, so the comparison is exact.
"""

from functools import cache

import jax
import numpy as np
import pytest
from scipy import special, stats

from gmcjax.gmc.gibbs.blocks import Blocks
from gmcjax.gmc.gibbs.groups import shift_of
from gmcjax.gmc.gibbs.regrouping import log_group_prior
from gmcjax.gmc.gibbs.relabelling import move_labels
from gmcjax.gmc.gibbs.rows import Model, draw_rows
from gmcjax.gmc.gibbs.sweep import sweep
from gmcjax.gmc.model.state import FAR, Schedule, State
from gmcjax.numerics.compiling import quick_jit
from gmcjax.numerics.draws import new_key
from tests.gmc import model

REPLICATES, STEPS, MANY = 2000, 12, 80_000
BLOCKS, ROWS = 2, 5  # The last row is padding.
# Strong loadings and little noise, so that a fault in the labels shows in u.
PRIOR = model.PRIOR._replace(a1=np.float32(2), a2=np.float32(2), b_sigma=np.float32(0.1))
PRIOR = PRIOR._replace(most_scale_df=np.float32(6))
PACE = Schedule(np.int32(3), np.int32(1), np.int32(0), np.float32(0.1))
EVERY = np.arange(REPLICATES)[:, None]


@quick_jit
def sweep_each(key, turn, states, cells, prior):
    def one(own):
        return sweep(own[0], turn, own[1], Blocks(own[2]), prior, PACE)

    return jax.lax.map(one, (jax.random.split(key, REPLICATES), states, cells))


def draw_joint(rng, variant):
    layer = variant if variant in model.LAYERS else None

    def one():
        parameters = model.draw_prior(rng, PRIOR, variant == "published", layer)
        rows = model.draw_rows(rng, parameters, BLOCKS * ROWS)
        return State(parameters, jax.tree.map(lambda x: np.stack(np.split(x, BLOCKS, -1)), rows))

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
        vectors = own.effect if own.slope is None else np.concatenate([own.effect, own.slope], 2)
        found |= {
            f"white effects {c}": squares(vectors, own.spread)[:, :5],
            f"affinities {c}": (own.log_affinity[:, 0, :3] - special.digamma(even) + np.log(even))
            / special.polygamma(1, even) ** 0.5,
            f"chance of groups {c}": np.exp(taken).sum(1),
            f"chance of unknown groups {c}": (np.exp(taken) * gaps[:, 0, 5 + c]).sum(1),
            f"shares of groups {c}": own.log_share[EVERY, group[:, c]].sum(1),
        }
    return found


def real_rows(x):
    """Join the blocks, less the padding."""
    return np.concatenate(list(x.swapaxes(0, 1)), -1)[..., :-1]


def centred_under_terms(p, rows, gaps):
    """Statistics of each replicate's rows whose means are exactly 0, if the rows have their law."""
    (u, _, label, group, _), every = rows, EVERY[: len(gaps)]
    whiten = np.float64(p.components.whiten[every, label])
    centred, precision = u.mT - p.components.mean[every, label], whiten.mT @ whiten
    labels = (label[:, None] == np.arange(model.COMPS)[:, None]) * 1.0
    labels -= np.exp(p.sticks.log_weight)[..., None]
    alone = (centred / np.linalg.norm(np.linalg.inv(whiten), axis=3)).mT
    given_rest = (precision @ centred[..., None])[..., 0] / np.linalg.norm(whiten, axis=2)
    given_rest, in_gaps = given_rest.mT, gaps[:, [0, 1, 2, 3, 4, 4]]
    x, targets = model.features_of(p, u, group)
    # A target's residual given all other entries is independent of every feature.
    along = given_rest[:, targets] * np.tanh(x)
    slope = p.groupings[0].slope[every, group[:, 0], 0]
    found = {
        "residuals along features": along,
        "the same, by coefficient": along * np.sign(p.terms.coefficient)[..., None],
        "the same, by slope": along[:, :1] * np.sign(slope)[:, None],
        "labels": labels,
        "labels by gaps": (labels[:, None] * gaps[:, :, None]).reshape(len(u), -1, u.shape[2]),
    }
    for name, where in [("cells", ~in_gaps), ("gaps", in_gaps), ("unknown groups", gaps[:, 5:6])]:
        for kind, e in [("alone", alone), ("given the rest", given_rest)]:
            found[f"entries {kind}, in {name}"] = e * where
            found[f"sizes {kind}, in {name}"] = (abs(e) - (2 / np.pi) ** 0.5) * where
    return {
        f"{name} {i}": column
        for name, array in found.items()
        for i, column in enumerate(array.swapaxes(0, 1))
        if column.any()
    }


def astray(states, cells):
    """The share of rows whose offset is not that of their parents, or which left their cells."""
    p, rows = jax.tree.map(lambda x: x[:, None], states.parameters), states.rows
    wrong = ~np.isclose(rows.offset, model.offset_of(p, rows.u, rows.group), 0.01, 0.01)
    shown = model.observe(p, rows.u, rows.group, np.zeros((7, ROWS), bool))
    wrong |= cells.bounded & ~np.isclose(shown.low, cells.low, 0.01, 0.01)
    wrong |= (cells.outcome != 0) & (shown.outcome != cells.outcome)
    return real_rows(wrong).any(1).mean()


def statistics(states, gaps):
    p, (u, eta, label, group) = states.parameters, (x[:, 0] for x in states.rows[:4])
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
        if np.ptp(1.0 * column) > 1e-3 and column.max() > -FAR
    }


@cache
def joint(variant):
    rng = np.random.default_rng(0)
    gaps = rng.random((REPLICATES, BLOCKS, 7, ROWS)) < 0.4
    gaps[:, -1, :, -1] = True
    return draw_joint(rng, variant), statistics(draw_joint(rng, variant), gaps), gaps


def rejected(variant, prior, steps=STEPS):
    """Return the statistics whose law has moved, at a family-wise level of 0.001."""
    (states, expected, gaps), rng = joint(variant), np.random.default_rng(1)
    for step in range(steps):
        parameters, rows = jax.tree.map(lambda x: x[:, None], states.parameters), states.rows
        if variant == "published":
            u = model.draw_u(rng, parameters.regression, rows.eta).astype("f4")
        else:
            u = model.draw_in_components(rng, parameters.components, rows.label).astype("f4")
        cells = model.observe(parameters, u, rows.group, gaps)
        cells.present[:, -1, -1] = False
        offset = model.offset_of(parameters, u, rows.group)
        states = states._replace(rows=rows._replace(u=u, offset=offset))
        states = jax.tree.map(np.asarray, sweep_each(new_key(0, step), step, states, cells, prior))
    assert all(np.isfinite(x).all() for x in jax.tree.leaves(states))
    found = statistics(states, gaps)
    p = {
        name: stats.ks_2samp(found[name], x, method="asymp").pvalue for name, x in expected.items()
    }
    for name in ("tightness of own component 0", "the same by gaps 0"):
        p[f"mean of {name}"] = stats.ttest_1samp(found[name], 0).pvalue
    if variant in model.LAYERS:
        assert astray(states, cells) < 5e-4  # Rounding may put a row across a step.
        joined = jax.tree.map(real_rows, (states.rows, gaps))
        for name, x in centred_under_terms(states.parameters, *joined).items():
            p[f"mean of {name}"] = stats.ttest_1samp(x.sum(1), 0).pvalue
    return {name: value for name, value in p.items() if value < 1e-3 / len(p)}


@pytest.mark.parametrize("variant", ["learned", "published", *model.LAYERS])
def test_the_sweep_keeps_the_joint_law_of_all_five_kinds_with_gaps(variant):
    assert rejected(variant, PRIOR) == {}


@quick_jit
def every_step(key, turn, rows, cells, parameters):
    return draw_rows(key, turn, rows, cells, Model.of(parameters))


@quick_jit
def relabelling_alone(key, turn, rows, cells, parameters):
    own, effects = Model.of(parameters), shift_of(parameters.groupings, rows.group)
    uniforms, log_prior = (
        jax.random.uniform(key, (2, MANY)),
        log_group_prior(own.proposals, rows.group),
    )
    return move_labels(uniforms, rows, effects, cells, parameters, own.laws, log_prior)


@pytest.mark.parametrize("step", [every_step, relabelling_alone])
@pytest.mark.parametrize("layer", model.LAYERS)
def test_the_steps_for_rows_keep_their_law_under_strong_terms(layer, step):
    """Most draws from the prior are too mild to show a small error in a Metropolis ratio."""
    rng = np.random.default_rng(0)
    parameters, gaps = model.layered(np.random.default_rng(3), layer), rng.random((7, MANY)) < 0.4
    # Where the count is low its cell is wide, so that a parent can move far and be truncated.
    knots = parameters.knots + np.float32([0, 1.5, 0, 0])[:, None]
    parameters = parameters._replace(knots=knots)
    start = rows = model.single(model.draw_rows(rng, parameters, MANY))
    cells = model.observe(parameters, rows.u, rows.group, gaps)
    for turn in range(20):
        rows = step(new_key(0, turn), turn, rows, cells, parameters)
    before, after = (
        centred_under_terms(*jax.tree.map(lambda x: np.array(x)[None], (parameters, own, gaps)))
        for own in (start, rows)
    )
    changes = {name: (x - before[name])[0] for name, x in after.items()}
    p = {name: stats.ttest_1samp(x, 0).pvalue for name, x in changes.items() if abs(x).max() > 0.01}
    assert len(p) > 50 and {name: x for name, x in p.items() if x < 1e-3 / len(p)} == {}
    u, _, _, group, offset = jax.tree.map(np.asarray, rows)
    assert (
        np.isclose(offset, model.offset_of(parameters, u, group), atol=0.01).all(0).mean() > 0.9995
    )


def test_a_wrong_conditional_is_caught():
    miscounted = PRIOR._replace(a_sigma=PRIOR.a_sigma + np.float32(0.5))
    assert any("noise_var" in name for name in rejected("published", miscounted, steps=4))
