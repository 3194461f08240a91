"""Stated analyses of one table, against statsmodels and closed forms."""

import warnings

import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf
from numpy.polynomial.hermite_e import hermegauss
from scipy import optimize, special
from statsmodels.tools.numdiff import approx_fprime, approx_hess3

import gmcjax as gx
from gmcjax.analysis.fitting import fit_analysis
from gmcjax.analysis.formula import parse_analysis
from gmcjax.analysis.mixed import Grouped, _fewest_rows, random_design


@pytest.fixture(scope="module")
def table():
    rng, n = np.random.default_rng(0), 600
    x, w = rng.normal(size=(2, n))
    school, rater = np.arange(n) // 20, rng.integers(12, size=n)
    level, slope = rng.normal(size=(2, 30))[:, school]
    arm, site = rng.choice(["drug", "placebo"], n), rng.choice([*"abc"], n)
    eta = 0.5 * x + 0.4 * (arm == "drug") * x + 0.3 * w
    time = np.ceil(10 * rng.exponential(np.exp(-eta)))
    return pd.DataFrame(
        {"x": x, "w": w, "dose": np.exp(w), "arm": arm, "site": site, "year": 2000 + rater}
        | {"school": [f"s{s}" for s in school], "size": school % 3, "rater": rater}
        | {"y": eta + level + 0.5 * slope * x + rng.normal(size=n)}
        | {"sick": (rng.logistic(size=n) < eta + level) * 1, "visits": rng.poisson(np.exp(eta + 1))}
        | {"spread": rng.poisson(np.exp(eta + rng.normal(size=n)))}
        | {"time": time.clip(max=25), "died": (time < 25) * 1}
    )


def fitted(text, table, family=None):
    return fit_analysis(parse_analysis(text, family), table)


def agrees(ours, theirs, rel=1e-6):
    estimate, covariance, _ = ours.estimates
    assert estimate.to_dict() == pytest.approx(dict(theirs.params[estimate.index]), rel=rel)
    assert np.sqrt(np.diag(covariance)) == pytest.approx(
        theirs.bse[estimate.index].to_numpy(), rel=rel
    )


@pytest.mark.parametrize(
    "right",
    [
        "arm * log(dose) + I(x ** 2)",
        "0 + site + x",
        "x + site:x",
        "arm * site + C(size)",
        "I(site == 'b') + x - 1",
    ],
)
def test_a_linear_model_has_the_terms_and_numbers_of_statsmodels(table, right):
    ours = fitted(f"y ~ {right}", table)
    text = f"y ~ {right}".replace("I(site == 'b')", "b").replace("log(dose)", "w")
    theirs = smf.ols(text, table.assign(b=(table.site == "b") * 1.0)).fit()
    names = ours.estimates.estimate.index.str.replace("log(dose)", "w")
    assert sorted(names.str.replace("I(site == 'b')", "b")) == sorted(theirs.params.index)
    assert np.sort(ours.estimates.estimate) == pytest.approx(np.sort(theirs.params))
    assert np.sort(np.diag(ours.estimates.variance)) == pytest.approx(np.sort(theirs.bse**2))
    assert ours.estimates.df == theirs.df_resid


def test_units_and_origins_do_not_matter(table):
    near = fitted("sick ~ rater + I(rater^2)", table).estimates
    far = fitted("sick ~ year + I(year^2)", table).estimates
    assert far.estimate.iloc[-1] == pytest.approx(near.estimate.iloc[-1], rel=1e-5)
    assert far.variance[-1, -1] == pytest.approx(near.variance[-1, -1], rel=1e-5)


def test_logistic_and_poisson_models_follow_from_the_outcome(table):
    agrees(fitted("sick ~ arm * x", table), smf.logit("sick ~ arm * x", table).fit(disp=0))
    oracle = smf.poisson("visits ~ arm * x + w", table, offset=0.1 * table.w).fit(disp=0)
    agrees(fitted("visits ~ arm * x + offset(0.1 * w) + w", table), oracle)
    quasi = smf.glm("spread ~ x", table, family=sm.families.Poisson()).fit(scale="X2", tol=1e-12)
    agrees(fitted("spread ~ x", table), quasi, 1e-5)
    grams = table.assign(grams=(3000 + 100 * table.y).round())
    assert fitted("grams ~ x", grams).model.family == "linear"
    score = table.assign(score=np.r_[1, np.random.default_rng(0).binomial(30, 0.8, 599)])
    assert fitted("score ~ x", score).model.family == "linear"
    assert fitted("factor(sick) ~ (x + w + arm)^2", table).estimates.df == 600 - 7
    assert fitted("spread ~ x", table, "Poisson").model.family == "poisson"


@pytest.mark.parametrize(
    "event",
    ["died", "died == 1", "status", "fate", "fate == 'dead'", "fate != 'living'", "CNSR == 0"],
)
def test_a_cox_model_treats_ties_as_efron_does(table, event):
    coded = table.assign(
        status=table.died + 1, CNSR=1 - table.died, fate=np.where(table.died, "dead", "living")
    )
    oracle = smf.phreg("time ~ arm * x", table, status=table.died, ties="efron").fit()
    estimate, covariance, df = fitted(f"Surv(time, {event}) ~ arm * x", coded).estimates
    assert estimate.to_numpy() == pytest.approx(np.asarray(oracle.params), rel=1e-6)
    assert np.sqrt(np.diag(covariance)) == pytest.approx(np.asarray(oracle.bse), rel=1e-6)
    assert df == table.died.sum() - 3


def test_a_linear_mixed_model_has_the_reml_estimates_and_satterthwaites_df(table):
    with warnings.catch_warnings(action="ignore"):
        oracle = smf.mixedlm("y ~ x * size", table, groups="school", re_formula="~x").fit()
    estimate, covariance, df = fitted("y ~ x * size + (1 + x | school)", table).estimates
    assert estimate.to_numpy() == pytest.approx(oracle.fe_params.to_numpy(), abs=2e-4)
    assert np.sqrt(np.diag(covariance)) == pytest.approx(oracle.bse_fe.to_numpy(), rel=0.01)
    # In a balanced design, an effect between 30 groups is tested on their means.
    estimate, covariance, df = fitted("y ~ size + (1 | school)", table).estimates
    means = smf.ols("y ~ size", table.groupby("school")[["y", "size"]].mean()).fit()
    assert np.sqrt(np.diag(covariance)) == pytest.approx(means.bse.to_numpy(), rel=1e-4)
    assert df == pytest.approx(28, rel=1e-3)
    apart = table.assign(y=table.y + 1000 * np.sin(table.index // 20))
    assert fitted("y ~ size + (1 | school)", apart).estimates.df == pytest.approx(28, rel=1e-2)


def test_crossed_effects_maximise_the_restricted_likelihood_as_written_out(table):
    rows = table.head(200).assign(y=lambda t: t.y + np.sin(t.rater))
    x, y = np.c_[np.ones(200), rows.x], rows.y.to_numpy()
    same = [np.equal.outer(*[rows[name].to_numpy()] * 2) for name in ("school", "rater")]

    def solved(log_variances):
        weight = np.linalg.inv(np.tensordot(np.exp(log_variances), [*same, np.eye(200)], 1))
        beta = np.linalg.solve(precision := x.T @ weight @ x, x.T @ weight @ y)
        log_dets = np.linalg.slogdet(precision)[1] - np.linalg.slogdet(weight)[1]
        return log_dets + (y - x @ beta) @ weight @ (y - x @ beta), beta, np.linalg.inv(precision)

    _, beta, covariance = solved(optimize.minimize(lambda v: solved(v)[0], np.zeros(3)).x)
    ours = fitted("y ~ x + (1 | school) + (1 | rater)", rows).estimates
    assert ours.estimate.to_numpy() == pytest.approx(beta, abs=1e-4)
    assert ours.variance == pytest.approx(covariance, rel=2e-3)


@pytest.mark.parametrize("outcome", ["spread", "sick"])
def test_crossed_effects_of_a_glm_maximise_laplaces_approximation_as_written_out(table, outcome):
    rows, poisson = table.head(240), outcome == "spread"
    x, y = np.c_[np.ones(240), rows.x, rows["size"]], rows[outcome].to_numpy()
    zs = [pd.get_dummies(rows[name]).to_numpy(float) for name in ("school", "rater")]

    def deviance(point):
        z, u = np.hstack([point[0] * zs[0], point[1] * zs[1]]), np.zeros(24)
        for _ in range(12):
            eta = x @ point[2:] + z @ u
            mean = np.exp(eta) if poisson else special.expit(eta)
            precision = z.T * (mean if poisson else mean * (1 - mean)) @ z + np.eye(24)
            u = u + np.linalg.solve(precision, (y - mean) @ z - u)
        kernel = y @ eta - (mean if poisson else np.logaddexp(0, eta)).sum()
        return u @ u - 2 * kernel + np.linalg.slogdet(precision)[1]

    text = f"{outcome} ~ x + size + (1 | school) + (1 | rater)"
    estimate, covariance, _ = fitted(text, rows, "poisson" if poisson else None).estimates
    sds = optimize.minimize(lambda sd: deviance(np.r_[sd, estimate]), [0.5, 0.5]).x
    best, se = np.r_[sds, estimate], np.sqrt(np.diag(covariance))
    assert approx_fprime(best, deviance, centered=True)[2:] * se == pytest.approx(0, abs=1e-3)
    information = approx_hess3(best, deviance, epsilon=1e-3) / 2
    assert se == pytest.approx(np.sqrt(np.diag(np.linalg.inv(information)))[2:], rel=2e-3)


@pytest.mark.parametrize("seed", range(5))
def test_fewer_rows_keep_a_linear_mixed_models_cross_products(seed):
    rng, n = np.random.default_rng(seed), 60
    y, x = rng.normal(size=n), rng.normal(size=(n, 3))
    # Groups of one row, and a slope that is constant within some groups.
    zs = np.c_[np.ones(n), rng.random(n) < 0.2], np.ones((n, 1))
    terms = [Grouped(rng.permutation(n) % k, z) for k, z in zip((7, 1 + 4 * seed), zs, strict=True)]

    def products(y, x, terms):
        z = random_design(terms, [np.eye(2), np.eye(1)]).toarray()
        return np.c_[y, x, z].T @ np.c_[y, x, z]

    assert products(*_fewest_rows(y, x, terms)) == pytest.approx(products(y, x, terms))


def test_a_logistic_mixed_model_is_near_the_estimate_by_quadrature(table):
    nodes, weights = hermegauss(60)
    x, y = table.x.to_numpy().reshape(30, 20, 1), table.sick.to_numpy().reshape(30, 20, 1)

    def deviance(p):
        eta = p[0] + p[1] * x + p[2] * nodes
        return -special.logsumexp((y * eta - np.logaddexp(0, eta)).sum(1), 1, weights).sum()

    exact = optimize.minimize(deviance, [0, 0, 1])
    estimate, covariance, _ = fitted("sick ~ x + (1 | school)", table).estimates
    assert (abs(estimate - exact.x[:2]) < 0.02 * np.sqrt(np.diag(covariance))).all()
    assert np.diag(covariance) == pytest.approx(np.diag(exact.hess_inv)[:2], rel=0.1)


@pytest.mark.parametrize(
    ("text", "family", "message"),
    [
        ("y ~ armm", None, "no column 'armm'. Did you mean 'arm'"),
        ("y + x", None, "one '~'"),
        ("y ~ x^2", None, r"write I\(x \*\* 2\)"),
        ("y ~ log(x)", None, r"log\(x\) has no finite value"),
        ("y ~ log(arm)", None, "arm is no number"),
        ("y ~ I(arm == 'drg')", None, "no level 'drg'. Did you mean 'drug'"),
        ("y ~ I(site > 'a')", None, "have no order"),
        ("y ~ poly(x, 2)", None, "term by term"),
        ("y ~ __import__('os')", None, "not an allowed function"),
        ("y ~ x | school", None, "in brackets"),
        ("y ~ x + (1 | log(size))", None, "name a column"),
        ("y ~ x + (1 | x)", None, "600 groups in 600 rows"),
        ("y ~ y", None, "no term"),
        ("y ~ w + log(dose)", None, r"log\(dose\) follows from the terms before it"),
        ("y ~ x", "logistc", "Did you mean 'logistic'"),
        ("y ~ x", "poisson", "is no count"),
        ("y ~ x", "cox", "go together"),
        ("site ~ x", None, r"as in I\(site == 'c'\)"),
        ("arm ~ x", "linear", "holds words"),
        ("I(x > 0) ~ w + I(x > 1)", None, "no term"),
        ("died ~ I(time < 9)", None, "perfectly predicted"),
        ("Surv(time, arm) ~ x", None, "which of drug, placebo in arm is the event"),
        ("Surv(time, died) ~ x + (1 | school)", None, "no random effects"),
        ("Surv(x, time, died) ~ w", None, "delayed entry"),
        ("y ~ " + "(" * 99 + "x" + ")" * 99, None, "nested"),
    ],
)
def test_a_bad_analysis_is_refused_with_its_remedy(table, text, family, message):
    with pytest.raises(gx.GmcjaxError, match=message):
        fitted(text, table, family)


def test_cells_at_a_limit_are_not_dropped(table):
    crp = table.dose.round(2).astype(str).mask(table.dose < 0.5, "<0.5")
    with pytest.raises(gx.GmcjaxError, match="only a limit"):
        fitted("log(crp) ~ x", table.assign(crp=crp))


def test_random_terms_expand_as_in_lme4():
    random = parse_analysis("y ~ x + (1 + x || a) + (1 | a/b) - 1").random
    assert [(len(own.terms), own.group) for own in random] == [
        (1, ("a",)),
        (1, ("a",)),
        (1, ("a", "b")),
    ]


def test_any_text_is_parsed_or_refused():
    rng, parsed = np.random.default_rng(0), 0
    pieces = [*"xy1+-*:|()~,/`'", "||", "I(", "C(x)", "Surv(", "offset(", "+ (1|g)", "=='a'"]
    for _ in range(3000):
        try:
            formula = parse_analysis("y~" + "".join(rng.choice(pieces, rng.integers(1, 6))))
        except gx.SpecError:
            continue
        parsed += 1
        assert formula.responses == ["y"] and formula.terms
    assert parsed > 100
