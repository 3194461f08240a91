"""Parse the spec of a model whose margins are learned from a table.

Everything that can be checked without the table is checked here.
"""

import datetime
import math
from collections.abc import Hashable, Iterable, Mapping
from numbers import Real
from typing import Any, TypeGuard

from gmcjax.arguments import suggest
from gmcjax.errors import SpecError
from gmcjax.spec.expressions import parse_expression
from gmcjax.tables.declared import (
    ENTRY_KEYS,
    KINDS,
    LEVELLED_KINDS,
    NUMERIC_KINDS,
    Censored,
    Condition,
    Entry,
    LearnedSpec,
)


def parse_learned(spec: Mapping[Any, Any] | None) -> LearnedSpec:
    """Check a spec. Under "copula", a column's keys describe a column of that name."""
    if spec is None:
        return LearnedSpec()
    if not isinstance(spec, Mapping):
        raise SpecError(
            f"A spec is a dict with an entry for each column, not {type(spec).__name__}. "
            'For example: {"age": {"kind": "count"}}.'
        )
    entries = dict(spec)
    copula: dict[str, Any] = {}
    if isinstance(entries.get("copula"), Mapping):
        copula = dict(entries.pop("copula"))
        if own := {key: copula.pop(key) for key in ENTRY_KEYS if key in copula}:
            entries["copula"] = own
    elif "copula" in entries and names_mixture(entries["copula"]):
        del entries["copula"]

    columns = {name: _entry(f"Column {name!r}", entry) for name, entry in entries.items()}
    if "class" in copula and not names_mixture(family := copula.pop("class")):
        raise SpecError(
            f"copula: learned margins need the class 'gaussian_mixture', not "
            f"{getattr(family, '__name__', family)!r}. For a Gaussian copula, add components=1."
        )
    chosen, misc = copula.pop("vars", None), copula.pop("misc", {})
    if not isinstance(misc, Mapping):
        raise SpecError(f"copula: 'misc' must be a dict of options, not {misc!r}.")
    if twice := [key for key in misc if key in copula]:
        raise SpecError(f"copula: {twice[0]!r} is given both flat and under 'misc'. Keep one.")
    if chosen is not None:
        chosen = _values("copula", "vars", list(chosen) if isinstance(chosen, Mapping) else chosen)
    return LearnedSpec(columns, {**copula, **misc}, chosen)


def names_mixture(family: object) -> bool:
    """Tell whether a copula's `class` is the Gaussian mixture, as a class or by name."""
    name = getattr(family, "__name__", family)
    return isinstance(name, str) and name.replace("_", "").lower() == "gaussianmixture"


def _entry(where: str, given: object) -> Entry:
    if isinstance(given, str):
        given = {"kind": given}
    if isinstance(given, Mapping) and "dist" in given:
        raise SpecError(
            f"{where}: 'dist' states a margin, but the Gaussian mixture copula learns its margins. "
            "Give a 'kind' instead, or leave the column out."
        )
    entry = _keys(where, "the entry", given, ENTRY_KEYS)
    checks = {
        "kind": _kind,
        "levels": lambda where, levels: _values(where, "levels", levels),
        "bounds": _bounds,
        "fill": _fill,
        "censored": _censored,
        "applies": _applies,
        "format": _format,
        "missing": lambda where, codes: _codes(where, "missing", codes),
        "valid": lambda where, codes: _codes(where, "valid", codes),
        "blank": _blank,
        "derived": _derived,
    }
    checked: dict[str, Any] = {key: checks[key](where, value) for key, value in entry.items()}
    suited = {
        "levels": LEVELLED_KINDS,
        "bounds": NUMERIC_KINDS,
        "censored": NUMERIC_KINDS,
        "format": ("datetime",),
        "applies": NUMERIC_KINDS + LEVELLED_KINDS,
    }
    possible, why = ({checked["kind"]}, checked["kind"]) if "kind" in checked else (set(KINDS), "")
    for key, kinds in suited.items():
        if checked.get(key) is not None:
            if possible.isdisjoint(kinds):
                raise SpecError(
                    f"{where}: {key!r} does not go with {why!r}. "
                    f"It is for these kinds: {', '.join(kinds)}."
                )
            possible, why = possible.intersection(kinds), why or key
    if checked.get("kind") == "binary" and len(checked.get("levels", "..")) != 2:
        raise SpecError(f"{where}: a binary column has two levels. Use 'ordinal' or 'nominal'.")
    for key in ("valid", "levels"):
        if both := [code for code in checked.get("missing", ()) if code in checked.get(key, ())]:
            raise SpecError(f"{where}: {both[0]!r} is under both 'missing' and {key!r}. Keep one.")
    if "blank" in checked and checked.get("applies"):
        raise SpecError(
            f"{where}: 'blank' does not go with 'applies', under which a blank cell may be a "
            "question that was not asked. Write the value into the cells that it stands for."
        )
    return Entry(**checked)


def _keys(where: str, what: str, given: object, known: tuple[str, ...]) -> dict[str, Any]:
    """Return a dict without its None values, refusing keys that are not `known`."""
    if not isinstance(given, Mapping):
        raise SpecError(
            f"{where}: {what} must be a dict with any of {', '.join(known)}, not {given!r}."
        )
    for key in given:
        if key not in known:
            raise SpecError(f"{where}: {what} has an unknown key {key!r}. {suggest(key, known)}")
    return {key: value for key, value in given.items() if value is not None}


def _kind(where: str, kind: object) -> str:
    if (name := str(kind).strip().lower()) not in KINDS:
        raise SpecError(f"{where}: there is no kind {kind!r}. {suggest(kind, KINDS)}")
    return name


def _derived(where: str, text: object) -> str:
    if not isinstance(text, str):
        raise SpecError(f"{where}: 'derived' must be a formula, such as 'a / b', not {text!r}.")
    parse_expression(f"{where}: 'derived'", text)
    return text


def _is_list(given: object) -> TypeGuard[Iterable[object]]:
    return isinstance(given, Iterable) and not isinstance(given, str | bytes | Mapping)


def _values(where: str, key: str, given: object) -> tuple[Any, ...]:
    if isinstance(given, set | frozenset) and key == "levels":
        raise SpecError(f"{where}: 'levels' is a set, which has no order. Give a list.")
    if not _is_list(given) or not (values := tuple(given)):
        raise SpecError(f"{where}: {key!r} must be a list of one or more values, not {given!r}.")
    seen = set()
    for value in values:
        blank = value is None or (isinstance(value, float) and math.isnan(value))
        if blank or not isinstance(value, Hashable):
            raise SpecError(f"{where}: {key!r} holds {value!r}, which is no value. Remove it.")
        if value in seen:
            raise SpecError(f"{where}: {key!r} holds {value!r} twice. Remove one.")
        seen.add(value)
    return values


def _codes(where: str, key: str, given: object) -> tuple[Any, ...]:
    codes = list(given) if _is_list(given) else [given]
    return _values(where, key, codes) if codes else ()


def _blank(where: str, value: object) -> object:
    if not isinstance(value, str | Real) or str(value).strip() in ("", "nan", "inf", "-inf"):
        raise SpecError(
            f"{where}: 'blank' is what an empty cell means, such as 'No' or 0, not {value!r}."
        )
    return value


def _limit(where: str, key: str, limit: object) -> object:
    """Return a number, a time or a text that the column can read; None for an open end."""
    if isinstance(limit, Real) and not isinstance(limit, bool) and not math.isnan(limit):
        return limit if math.isfinite(limit) else None
    if limit is None or isinstance(limit, str | datetime.date | datetime.time | datetime.timedelta):
        return limit
    raise SpecError(f"{where}: {key!r} takes numbers or dates, not {limit!r}.")


def _limits(where: str, key: str, low: object, high: object) -> tuple[Any, Any]:
    ends = _limit(where, key, low), _limit(where, key, high)
    if isinstance(low, Real) and isinstance(high, Real) and high < low:
        raise SpecError(f"{where}: {key!r} runs from {low} down to {high}. Swap the two.")
    return ends


def _bounds(where: str, given: object) -> tuple[Any, Any]:
    if not _is_list(given) or len(ends := list(given)) != 2:
        raise SpecError(
            f"{where}: 'bounds' must be [low, high], with None or inf for an open end, "
            f"not {given!r}."
        )
    return _limits(where, "bounds", *ends)


def _fill(where: str, fill: object) -> bool:
    if not isinstance(fill, bool):
        raise SpecError(f"{where}: 'fill' must be true or false, not {fill!r}.")
    return fill


def _format(where: str, pattern: object) -> str:
    if not isinstance(pattern, str) or "%" not in pattern:
        raise SpecError(f"{where}: 'format' must be a pattern such as '%d/%m/%Y', not {pattern!r}.")
    return pattern


def _censored(where: str, given: object) -> Censored | None:
    if isinstance(given, bool):
        return Censored() if given else None
    entry = _keys(where, "'censored'", given, Censored._fields)
    below, above = _limits(where, "censored", entry.get("below"), entry.get("above"))
    if "marks" not in entry:
        return Censored(below, above)
    if below is None:
        raise SpecError(f"{where}: 'marks' stand for cells below a limit. Give it as 'below'.")
    return Censored(below, above, tuple(map(str, _values(where, "marks", entry["marks"]))))


def _applies(where: str, given: object) -> dict[Hashable, Condition]:
    if not isinstance(given, Mapping):
        raise SpecError(
            f"{where}: 'applies' must name a column and its answers, such as "
            f'{{"smoker": ["yes"]}}, not {given!r}.'
        )
    conditions = {}
    for parent, answers in given.items():
        key = f"applies.{parent}"
        if isinstance(answers, Mapping):
            span = _keys(where, repr(key), answers, ("min", "max"))
            conditions[parent] = Condition(
                None, *_limits(where, key, span.get("min"), span.get("max"))
            )
        else:
            listed = answers if _is_list(answers) else [answers]
            conditions[parent] = Condition(_values(where, key, listed))
    return conditions
