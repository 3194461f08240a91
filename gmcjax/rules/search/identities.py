"""Columns that are sums of others, or in logs products and ratios, up to rounding."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import replace

import numpy as np
from jaxtyping import Bool, Float

from gmcjax.rules.kinds import Cells, Relation
from gmcjax.rules.relations import equation, name, rounding, shown
from gmcjax.rules.search.evidence import against_shuffling, roundest
from gmcjax.rules.variables import Variable

Matrix = Float[np.ndarray, "column row"]

MOST_PARTS, MOST_FACTORS = 12, 3
SPARE_ROWS = 8  # Beyond the number of coefficients.
HIDDEN_PART = 0.3
LEAST_GAIN = 3.0  # Squared standard errors, for the next part to be tried.
COARSEST = 0.25  # Of the solved column's sd. A relation that rounding blurs more is no rule.
FINE = 0.01
NOISE = 1e-9


def find_identities(
    sample: Cells, cells: Cells, variables: Mapping[str, Variable], solved: set[str]
) -> Iterator[Relation]:
    """Yield rules for the columns that are not yet `solved`, and add theirs to those."""
    for in_logs in (False, True):
        labels = [k for k in sample if variables[k].is_numeric and k not in solved]
        if in_logs:
            labels = [
                k for k in labels if variables[k].levels is None or variables[k].bounds[0] > 0
            ]
            labels = [k for k in labels if variables[k].bounds[0] >= 0]
        if len(labels) < 2:
            continue
        x = np.array([sample[k] for k in labels])
        half = np.array([variables[k].blur(sample[k]) for k in labels]) + NOISE * np.abs(x)
        if in_logs:
            x = np.where(x > 2 * half, x, np.nan)
            x, half = np.log(x), -np.log1p(-half / x)
        # The widest first, so that a total is written as the sum of its parts.
        spread = [
            np.ptp(own) * own.std() if len(own) else 0 for own in (r[np.isfinite(r)] for r in x)
        ]
        known = np.ascontiguousarray(np.isfinite(x.T))
        filled, most = np.where(known, x.T, 0).copy("C"), MOST_FACTORS if in_logs else MOST_PARTS
        for target in np.argsort(spread)[::-1].tolist():
            free = np.array([k not in solved for k in labels])
            parts = _parts(filled, known, half, target, free, most)
            if not free[target] or not (form := parts and _fit(x, half, target, parts, in_logs)):
                continue
            terms = {labels[j]: weight for j, weight in form[1].items()}
            rule = _rule(labels[target], form[0], terms, in_logs)
            if adopted := _verified(rule, cells, variables, len(labels)):
                solved.add(adopted.columns[-1])
                yield adopted


def _parts(
    filled: Float[np.ndarray, "row column"],
    known: Bool[np.ndarray, "row column"],
    half: Matrix,
    target: int,
    free: Bool[np.ndarray, " column"],
    most: int,
) -> list[int]:
    """Add the best predictor in turn, until the residuals are no more than rounding.

    `filled` has 0 for a gap. A wide table spends its search here, so the steps work in place.
    """
    chosen, rows = [target], np.flatnonzero(known[:, target] & free[target])
    within: list[int] = []
    while len(chosen) <= most + 1 and len(rows) >= len(chosen) + SPARE_ROWS:
        seen, own, y = known[rows].astype(float), filled[rows], filled[rows, target]
        count = (ones := np.ones(len(rows))) @ seen
        own -= ones @ own / count.clip(1)
        own *= seen
        if parts := chosen[1:]:
            basis, triangle = np.linalg.qr(own[:, parts])
            own -= basis @ (along := basis.T @ own)
            own *= seen
            beta = np.linalg.lstsq(triangle, along[:, target])[0]
            limit = np.r_[1, np.abs(beta)] @ half[chosen][:, rows]
            limit = np.minimum(1.5 * limit, COARSEST * y.std())
            within = parts if (np.abs(own[:, target]) <= limit).all() else within
        residual, squares = own[:, target].copy(), np.einsum("rc,rc->c", own, own)
        share = (residual @ own) ** 2 / (squares * (residual**2 @ seen)).clip(1e-300)
        usable = free & (count > len(chosen) + SPARE_ROWS)
        usable[chosen] = False
        best = int((usable * share).argmax())
        # A small part can hide in what looks like rounding, but then it explains much of that.
        exact = np.abs(residual).max() <= NOISE * np.abs(y).max()
        faint = share[best] < HIDDEN_PART if within else share[best] * count[best] < LEAST_GAIN
        if exact or faint or not usable[best]:
            break
        chosen.append(best)
        rows = rows[known[rows, best]]
    return within


def _fit(
    x: Matrix, half: Matrix, target: int, parts: list[int], in_logs: bool
) -> tuple[float, dict[int, float]] | None:
    """Return the roundest constant and coefficients that the rows allow."""
    rows = np.isfinite(x[[target, *parts]]).all(0)
    y, design = x[target, rows], np.vstack([x[parts][:, rows], np.ones(rows.sum())])
    found, left = np.zeros(len(design)), list(range(len(design)))
    weight = 1 / half[[target, *parts]][:, rows].sum(0).clip(1e-300) if in_logs else np.ones(len(y))
    while left:
        weighted = design[left] * weight
        size = np.linalg.norm(weighted, axis=1, keepdims=True).clip(1e-300)
        solver = np.linalg.pinv((weighted / size).T) / size
        beta = solver @ (y * weight)
        noise = max(((y - beta @ design[left]) * weight).std(), NOISE * np.abs(y * weight).max())
        margin = 4 * noise * np.linalg.norm(solver, axis=1)
        # A constant of 0 is settled first. Otherwise the constant is last, and takes up the rest.
        k = -1 if abs(beta[-1]) <= margin[-1] else int(np.argmin(np.abs(beta) > margin))
        ends = beta[k] - margin[k], beta[k] + margin[k]
        if left[k] == len(parts) and in_logs:
            value = math.log(roundest(*np.exp(np.clip(ends, -700, 700))))
        else:
            value = roundest(*ends)
        found[left[k]], y = value, y - value * design[left[k]]
        del left[k]
    if kept := [j for j, beta in zip(parts, found, strict=False) if beta]:
        if len(kept) < len(parts):
            return _fit(x, half, target, kept, in_logs)
        if not in_logs or (2 * found[:-1] == np.round(2 * found[:-1])).all():
            constant = math.exp(found[-1]) if in_logs else found[-1]
            return float(constant), dict(zip(parts, found.tolist(), strict=False))
    return None


def _rule(target: str, constant: float, terms: Mapping[str, float], in_logs: bool) -> Relation:
    if in_logs:
        text = f"{constant:.12g}"
        for label, power in sorted(terms.items(), key=lambda term: term[1] < 0):
            text += f" {'*' if power > 0 else '/'} {name(label)}"
            text += "" if abs(power) == 1 else f" ** {abs(power):g}"
        text = text.removeprefix("1 * ")
    else:
        text = f"{constant:.15g}" if constant else ""
        for label, weight in sorted(terms.items(), key=lambda term: term[1] < 0):
            factor = "" if abs(weight) == 1 else f"{abs(weight):.15g} * "
            text += f" {'+' if weight > 0 else '-'} {factor}{name(label)}"
        text = text.removeprefix(" + ").strip()
    return Relation(
        text=f"{name(target)} == {text}",
        kind="product" if in_logs else "identity",
        columns=(*terms, target),
        expression=f"{name(target)} - ({text})",
        low=0,
        high=0,
    )


def _verified(
    rule: Relation, cells: Cells, variables: Mapping[str, Variable], columns: int
) -> Relation | None:
    """Return the rule with its evidence, if it holds in all the rows that show it."""
    rows = shown(rule, cells)
    error, limit = rule.value(rows), rounding(rule, rows, variables)
    target = rows[rule.columns[-1]]
    if not (np.abs(error) <= limit).all() or np.abs(error).max() > COARSEST * target.std():
        return None
    # With free weights on several coarse columns, a close relation passes for a rounded one.
    weights = {abs(x) for k, x in (rule.linear or {}).items() if k is not None}
    if len(rule.columns) > 2 and len(weights) > 1 and np.abs(error).max() > FINE * target.std():
        return None
    rule = equation(rule, rows, variables)
    size = len(rule.columns)
    evidence = against_shuffling(rule, rows, variables, size)
    return replace(rule, log_chance=math.log(math.comb(columns, size)) - evidence)
