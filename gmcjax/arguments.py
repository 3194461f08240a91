"""Checks of the arguments that every method takes."""

import difflib
import inspect
import math
import secrets
from collections.abc import Callable, Collection, Iterable
from functools import wraps
from numbers import Integral, Real
from typing import ParamSpec, TypeGuard, TypeVar

from gmcjax.errors import GmcjaxError

Arguments = ParamSpec("Arguments")
Output = TypeVar("Output")


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or refuse it by name."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    span = f"of {least} or more" if most is None else f"from {least} to {most:,}"
    raise GmcjaxError(f"{name} must be a whole number {span}, not {value!r}.")


def real_number(
    name: str, value: object, low: float = 0, high: float = math.inf, ends: str = "()"
) -> float:
    """Return `value` as a float, or refuse it by name. In `ends`, "[" and "]" include a bound."""
    if is_number(value):
        x = float(value)
        if low < x < high or (x, ends[0]) == (low, "[") or (x, ends[1]) == (high, "]"):
            return x
    span = f"of {low:g} or more" if ends[0] == "[" else f"above {low:g}"
    if high < math.inf and ends == "()":
        span = f"between {low:g} and {high:g}"
    elif high < math.inf:
        span += f" and {'at most' if ends[1] == ']' else 'below'} {high:g}"
    what = "finite number" if (high, ends[1]) == (math.inf, ")") else "number"
    raise GmcjaxError(f"{name} must be a {what} {span}, not {value!r}.")


def is_number(value: object) -> TypeGuard[float]:
    """Tell whether `value` is one real number, perhaps in an array with no axes, and no flag."""
    if getattr(value, "shape", None) == ():
        return getattr(getattr(value, "dtype", None), "kind", "") in ("f", "i", "u")
    return isinstance(value, Real) and not isinstance(value, bool)


def flag(name: str, value: object) -> bool:
    """Return Python's or NumPy's boolean as a bool, or refuse it by name."""
    if type(value).__name__ != "bool":  # By name, as this module loads before NumPy.
        raise GmcjaxError(f"{name} must be True or False, not {value!r}.")
    return bool(value)


def check_prob(prob: float) -> float:
    """Refuse a probability that no central interval can have."""
    return real_number("prob", prob, high=1)


def check_options(where: str, given: Iterable[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise GmcjaxError(f"{where} has no option {name!r}. {suggest(name, known)}")


def refuses_unknown_options(function: Callable[Arguments, Output]) -> Callable[Arguments, Output]:
    """Answer a misspelt keyword with the right one. A warning's `stacklevel` grows by 1."""
    known = list(inspect.signature(function).parameters)

    @wraps(function)
    def checked(*args: Arguments.args, **options: Arguments.kwargs) -> Output:
        check_options(function.__name__, options, known)
        return function(*args, **options)

    return checked


def resolve_seed(seed: int | None) -> int:
    """Return the seed to use and record: the one given, or a fresh one."""
    if seed is None:
        return secrets.randbits(31)
    return whole_number("seed", seed, least=0, most=2**63 - 1)


def suggest(word: object, choices: Iterable[object]) -> str:
    """Return a sentence that points from a misspelt `word` to what would work."""
    names = [str(choice) for choice in choices]
    by_lower_case = {name.lower(): name for name in names}
    if close := difflib.get_close_matches(str(word).lower(), by_lower_case, n=1):
        return f"Did you mean {by_lower_case[close[0]]!r}?"
    return f"Choose from: {listing(names, most=20)}."


def listing(names: Iterable[object], most: int = 6) -> str:
    """Join names for a message, cutting a long list short."""
    texts = [str(name) for name in names]
    rest = f" and {len(texts) - most} more" if len(texts) > most else ""
    return ", ".join(texts[:most]) + rest
