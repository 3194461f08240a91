"""The options of `gmcjax impute` for a stated analysis and its sensitivity."""

from argparse import Namespace
from typing import Any

import pandas as pd

import gmcjax as gx
from gmcjax.analysis.formula import parse_analyses
from gmcjax.analysis.model import Model
from gmcjax.errors import GmcjaxError
from gmcjax.options import fit_options
from gmcjax.rules.keeping import Rulebook
from gmcjax.sensitivity.departure import Assumptions, Departure
from gmcjax.spec.learned import parse_learned
from gmcjax.tables.infer.schema import infer_schema

Spec = dict[str, Any] | None


def checked_departure(
    arguments: Namespace,
    table: pd.DataFrame,
    spec: Spec,
    saved: "gx.GMCFit | None",
    fitting: dict[str, Any],
) -> dict[str, Any]:
    """Return the options of `fit.impute` that depart from missing at random, before any fit.

    `fitting` has the command's options for `gx.impute`.
    """
    _check_combination(arguments, spec, saved)
    where: dict[str, list[str]] = {}
    for name, value in arguments.where or ():
        where.setdefault(name, []).append(value)
    given = Assumptions(
        where=where or None,
        reference=arguments.reference and dict([arguments.reference]),
        visits=arguments.visits and [name.strip() for name in arguments.visits.split(",")],
        strategy=arguments.strategy,
        covariates=None,
    )
    shift = arguments.shift and _amounts(arguments.shift)
    options = {name: x for name, x in {**given, "shift": shift}.items() if x is not None}
    if saved is not None or not (options or arguments.exponentiate):
        return options
    learned = parse_learned(spec)
    settings = fit_options(learned.options, {k: x for k, x in fitting.items() if k != "by"})
    schema = infer_schema(table, learned)
    if arguments.exponentiate:
        for formula in parse_analyses(settings["analysis"], settings["family"]):
            Model.of(formula, table, schema.shown)[0].check_ratios()
    if options:
        book, groups, time = Rulebook(schema), settings.get("groups"), settings.get("time")
        Departure(book, table, "refuse", (), groups, time, given).shifts(shift)
    return options


def pooled_table(tables: "gx.Imputations[Any]", exponentiate: bool) -> pd.DataFrame:
    parts = []
    for formula in tables.fit.options.analysis:
        pooled = tables.pool(formula, exponentiate=exponentiate)
        parts.append(pooled.rename_axis(index="term", columns=None).reset_index())
        parts[-1].insert(0, "model", pooled.columns.name)
        parts[-1].insert(0, "analysis", formula)
    return pd.concat(parts, ignore_index=True)


def _amounts(pairs: list[tuple[str, str]]) -> dict[str, float]:
    if len(dict(pairs)) < len(pairs):
        raise GmcjaxError("--shift names one column twice. Keep one amount.")
    try:
        return {name: float(amount) for name, amount in pairs}
    except ValueError:
        raise GmcjaxError("--shift takes a column and a number, as in --shift y=-0.5.") from None


def _check_combination(arguments: Namespace, spec: Spec, saved: "gx.GMCFit | None") -> None:
    for name in ("analysis", "family", "by", "pooled") if saved is not None else ():
        if getattr(arguments, name):
            raise GmcjaxError(f"--{name} needs a fit of its own. Leave out --fit.")
    stated = arguments.analysis or (saved is None and "analysis" in parse_learned(spec).options)
    if (arguments.pooled or arguments.exponentiate) and (not stated or arguments.m < 2):
        raise GmcjaxError("A pooled table needs --analysis, and an -m of 2 or more.")
    if (
        arguments.pooled
        and arguments.output
        and arguments.pooled.resolve() == arguments.output.resolve()
    ):
        raise GmcjaxError("--pooled and --output name the same file. Choose two names.")
