"""Which coefficients a fit estimates, and their weak priors, scaled to the data.

A predictor's coefficients are jointly normal, with covariance (2.5 s)^2 (X'X / n)^-1 around a
constant predictor (Zellner's form). So the prior is as weak whatever the terms' units, origins and
correlations. The spread s moves a location by the data's standard deviation, a positive parameter
by a factor e, and a probability by 1 in logits.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Float
from numpyro.distributions import Distribution, biject_to, constraints
from scipy.linalg import block_diag

from gmcjax.arguments import suggest
from gmcjax.distributions.copulas.written import Written
from gmcjax.errors import GmcjaxError, SpecError, TableError
from gmcjax.frugal.faults import Columns, require_coefficients
from gmcjax.numerics.domains import CORRELATION, POSITIVE, REAL, Domain
from gmcjax.spec.design import Design, Predictor, Stated
from gmcjax.spec.formulas import INTERCEPT, label
from gmcjax.spec.links import IDENTITY
from gmcjax.spec.parameters import number

WIDTH = 2.5
Vector = Float[np.ndarray, " free"]
Matrix = Float[np.ndarray, "free free"]


class Unknown(NamedTuple):
    """A coefficient to estimate. It is sampled on the real line, and mapped onto `domain`."""

    predictor: str
    term: int
    domain: Domain
    chosen: bool  # Whether its prior is the caller's.


@jax.tree_util.register_static
@dataclass(frozen=True)
class Plan:
    """The part of a fit that fixes its compiled code."""

    design: Design
    unknowns: tuple[Unknown, ...]
    shares: tuple[tuple[str, ...], ...]  # Groups of probabilities, scaled to sum to 1.


class Prior(NamedTuple):
    known: dict[str, np.ndarray]  # Every predictor's coefficients, with 0 for the unknown ones.
    centre: Vector
    whiten: Matrix  # The default prior makes whiten @ (u - centre) standard normal.
    chosen: tuple[Any, ...]


def coefficients(plan: Plan, prior: Prior, u: jax.Array) -> tuple[dict[str, jax.Array], jax.Array]:
    """Return the coefficients at a point of the real space, and the log prior density there."""
    entries = {name: list(known) for name, known in prior.known.items()}
    log_density = -0.5 * jnp.sum((prior.whiten @ (u - prior.centre)) ** 2)
    chosen = iter(prior.chosen)
    for x, unknown in zip(u, plan.unknowns, strict=True):
        if unknown.chosen:
            law = next(chosen)
            onto = _onto(law, unknown.domain)
            value, slope = jax.jvp(onto, (x,), (jnp.ones_like(x),))
            log_density += law.log_prob(value) + jnp.log(jnp.abs(slope))
        else:
            value = unknown.domain.constrain(x)
        entries[unknown.predictor][unknown.term] = value
    coefs = {name: jnp.asarray(values, float) for name, values in entries.items()}
    for group in plan.shares:
        total = sum(coefs[name] for name in group)
        coefs |= {name: coefs[name] / total for name in group}
    return coefs, log_density


def _onto(law: Any, domain: Domain) -> Any:
    return domain.constrain if law.support == constraints.real else biject_to(law.support)


def hold(stated: Stated, priors: Any) -> tuple[Design, dict[str, dict[int, Any]]]:
    """Return the design to fit, and by predictor and term any fixed number or chosen prior."""
    design = stated.design
    design = replace(design, ties=tuple(tie for tie in design.ties if tie.slot is not None))
    held = [predictor for predictor in design.predictors if predictor.held]
    require_coefficients(stated, held, "fit")
    choices = {p.name: dict(enumerate(stated.coefs[p.name].tolist())) for p in held}
    for predictor in design.predictors:
        # Only the differences between a Categorical's logits have meaning.
        if predictor.key == "logits_0" and predictor.owner != "copula":
            choices[predictor.name] = dict.fromkeys(range(len(predictor.terms)), 0.0)
    for name, terms in _read_choices(design, priors).items():
        choices[name] = choices.get(name, {}) | terms

    def kept(predictor: Predictor) -> list[int]:
        chosen = choices.get(predictor.name, {})
        return [k for k in range(len(predictor.terms)) if chosen.get(k) != 0]

    # A term held at 0 is no dependence. A Categorical's terms stay alike, to be saved as one.
    def prune(p: Predictor) -> Predictor:
        if not kept(p) or p.key.startswith(("logits_", "probs_")):
            return p
        places, chosen = kept(p), choices.get(p.name, {})
        choices[p.name] = {new: chosen[old] for new, old in enumerate(places) if old in chosen}
        return replace(p, terms=tuple(p.terms[k] for k in places))

    return design.changed(prune), choices


def coefficient_places(design: Design) -> dict[str, tuple[Predictor, range]]:
    """Return the predictor and the terms that each name, "Y_loc" or "Y_loc[X]", stands for."""
    return {p.name: (p, range(len(p.terms))) for p in design.predictors} | {
        f"{p.name}[{label(term)}]": (p, range(k, k + 1))
        for p in design.predictors
        for k, term in enumerate(p.terms)
    }


def _read_choices(design: Design, priors: Any) -> dict[str, dict[int, Any]]:
    if not isinstance(priors, Mapping | None):
        raise GmcjaxError("priors must be a dict, such as {'Y_loc[X]': dist.Normal(0, 1)}.")
    places = coefficient_places(design)
    choices: dict[str, dict[int, Any]] = {}
    # A prior for one term overrides the prior for all the terms of its parameter.
    for key, choice in sorted((priors or {}).items(), key=lambda item: str(item[0]).endswith("]")):
        if key not in places:
            raise GmcjaxError(f"priors: there is no coefficient {key!r}. {suggest(key, places)}")
        predictor, terms = places[key]
        if isinstance(choice, Distribution):
            if choice.shape() != () or choice.support.is_discrete:
                raise GmcjaxError(
                    f"priors, {key!r}: a prior must be continuous and for one number, such as "
                    "dist.Normal(0, 1). Give each term its own, under a key such as 'Y_loc[X]'."
                )
            if predictor.held:
                raise GmcjaxError(
                    f"priors, {key!r}: it sets the support or stands in 'misc', so it stays as "
                    "stated. Remove the prior, or move the parameter out of 'misc'."
                )
        else:
            choice = number(f"priors, {key!r} (a NumPyro distribution, or a fixed value)", choice)
        choices.setdefault(predictor.name, {}).update(dict.fromkeys(terms, choice))
    return choices


def make_prior(
    stated: Stated, design: Design, choices: Mapping[str, Mapping[int, Any]], values: Columns
) -> tuple[Plan, Prior, Vector, Matrix]:
    """Return the plan and the prior, with a starting point and the rough spread around it."""
    shares = _shares(design, choices)
    unknowns, known, chosen, blocks = [], {}, [], []
    guesses = _guesses(stated, design, values)
    for predictor in design.predictors:
        choice = choices.get(predictor.name, {})
        fixed = {k: value for k, value in choice.items() if isinstance(value, float)}
        known[predictor.name] = np.array([fixed.get(k, 0.0) for k in range(len(predictor.terms))])
        if not (free := [k for k in range(len(predictor.terms)) if k not in fixed]):
            continue
        guess, unit = guesses[predictor.name]
        domain = REAL
        if predictor.terms == (INTERCEPT,) and predictor.link is IDENTITY:
            is_share = any(predictor.name in group for group in shares)
            domain = POSITIVE if is_share else predictor.domain
            centre, spread = domain.release(guess)[None], np.array([[WIDTH * unit]])
        else:
            centre, spread = _zellner(predictor, known[predictor.name], free, guess, unit, values)
        default = np.array([k not in choice for k in free])
        whiten = np.zeros_like(spread)
        if default.any():
            # The prior of the remaining terms is their marginal law.
            factor = np.linalg.qr(spread[default].T).R.T
            whiten[np.ix_(default, default)] = np.linalg.inv(factor)
        start = centre.copy()
        for i in np.flatnonzero(~default):
            chosen.append(law := choice[free[i]])
            if law.support != constraints.real:
                with jax.enable_x64(True):
                    inside = biject_to(law.support).inv(domain.constrain(jnp.asarray(centre[i])))
                start[i] = np.nan_to_num(np.asarray(inside), nan=0, posinf=0, neginf=0)
                spread[i], spread[:, i], spread[i, i] = 0, 0, 1
        unknowns += [Unknown(predictor.name, k, domain, k in choice) for k in free]
        blocks.append((centre, whiten, start, spread))
    if not unknowns:
        raise SpecError("Every coefficient is fixed, so there is nothing to fit. Free one.")
    centres, whitens, starts, spreads = zip(*blocks, strict=True)
    prior = Prior(known, np.concatenate(centres), block_diag(*whitens), tuple(chosen))
    plan = Plan(design, tuple(unknowns), shares)
    return plan, prior, np.concatenate(starts), block_diag(*spreads)


def _shares(design: Design, choices: Mapping[str, Any]) -> tuple[tuple[str, ...], ...]:
    groups = []
    for variable in design.variables:
        if variable.predictors and variable.predictors[0].key == "probs_0":
            if any(
                p.uses or p.link is not IDENTITY or choices.get(p.name) for p in variable.predictors
            ):
                raise SpecError(
                    f"{variable.name}: fitted probabilities with a formula, a link or a prior "
                    "would not sum to 1. State 'logits' instead of 'probs'."
                )
            groups.append(tuple(p.name for p in variable.predictors))
    return tuple(groups)


def _guesses(stated: Stated, design: Design, values: Columns) -> dict[str, tuple[float, float]]:
    """Return a rough value of each parameter, and one unit of its spread on the real line."""
    rough: dict[str, Any] = {}
    for variable in design.variables:
        if variable.family is not None:
            with np.errstate(all="ignore"):
                own = variable.family.guess(values[variable.name])
            rough |= {p.name: own.get(p.key) for p in variable.predictors}
    if isinstance(design.copula, Written):  # Only the spec knows where such a density is valid.
        for tie in stated.design.ties:
            if tie.name in stated.coefs:
                with jax.enable_x64(True):
                    rough[tie.name] = float(np.mean(tie.value(stated.coefs, values, np)))
    elif design.copula is not None:
        rough |= {tie.name: design.copula.typical.get(tie.key) for tie in design.ties}
    guesses = {}
    for p in design.predictors:
        found = rough.get(p.name)
        guess, unit = found if isinstance(found, tuple) else (found, 1.0)
        if guess is None or not np.isfinite(p.domain.release(guess)):
            with jax.enable_x64(True):
                guess = float(p.domain.constrain(jnp.zeros(())))
        guesses[p.name] = (float(guess), float(unit))
    return guesses


def _zellner(
    predictor: Predictor,
    known: np.ndarray,
    free: list[int],
    guess: float,
    unit: float,
    values: Columns,
) -> tuple[Vector, Matrix]:
    """Return the centre of the free coefficients, and a square root of their covariance."""
    n = len(next(iter(values.values())))
    with np.errstate(all="ignore"):
        columns = np.stack([np.broadcast_to(x, n) for x in predictor.columns(values, np)], axis=1)
    for term, column in zip(predictor.terms, columns.T, strict=True):
        if bad := int((~np.isfinite(column)).sum()):
            raise TableError(
                f"{predictor.where}: the term {label(term)} is not finite in {bad} row(s). Drop "
                "those rows, or change the term."
            )
    x = columns[:, free]
    q, r = np.linalg.qr(x)
    left = np.pad(np.abs(np.diag(r)), (0, max(len(free) - n, 0)))
    if (redundant := left <= 1e-10 * np.linalg.norm(x, axis=0)).any():
        raise TableError(
            f"{predictor.where}: in this table the term "
            f"{label(predictor.terms[free[redundant.argmax()]])} is constant, or a combination of "
            "the terms before it, so its coefficient cannot be estimated. Remove it, or add rows."
        )
    level, spread = _on_linear_scale(predictor, guess, unit)
    target = level - columns @ known
    centre = np.linalg.solve(r, q.T @ target)
    spread += np.sqrt(np.mean((target - x @ centre) ** 2))
    return centre, WIDTH * spread * np.sqrt(n) * np.linalg.inv(r)


def _on_linear_scale(predictor: Predictor, guess: float, unit: float) -> tuple[float, float]:
    """Return the linear predictor that gives `guess`, and the change that moves it by one unit."""
    if predictor.link is IDENTITY and predictor.domain == REAL:
        return guess, unit
    if predictor.domain == CORRELATION:
        return 0.0, 1.0
    middle = predictor.domain.release(guess)
    level, *sides = (_invert(predictor, middle + step) for step in (0, -unit, unit))
    near, far = sorted(abs(side - level) for side in sides)
    return (level, min(far, 3 * near)) if near > 1e-9 * far > 0 else (0.0, max(1.0, abs(level)))


def _invert(predictor: Predictor, target: np.ndarray) -> float:
    """Search ever finer grids for the linear predictor whose released parameter is `target`."""
    grid = np.outer([1, -1], np.logspace(-15, 15, 200)).ravel()
    for zoom in range(5):
        with jax.enable_x64(True):
            reached = predictor.domain.release(np.asarray(predictor.link.function(grid)))
        best = grid[np.nan_to_num(np.abs(reached - target), nan=np.inf).argmin()]
        grid = best * (1 + np.linspace(-0.5, 0.5, grid.size) / 100**zoom)
    return float(best)
