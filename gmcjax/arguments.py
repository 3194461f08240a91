"""Checks of the arguments that every method takes."""

import difflib
import secrets
from collections.abc import Iterable
from numbers import Integral

from gmcjax.errors import GmcjaxError


def whole_number(name: str, value: object, least: int = 1, most: int | None = None) -> int:
    """Return `value` as an int, or refuse it by name."""
    if isinstance(value, Integral) and not isinstance(value, bool):
        number = int(value)
        if least <= number and (most is None or number <= most):
            return number
    span = f"of {least} or more" if most is None else f"from {least} to {most:,}"
    raise GmcjaxError(f"{name} must be a whole number {span}, not {value!r}.")


def check_prob(prob: float) -> None:
    """Refuse a probability that no central interval can have."""
    if not 0 < prob < 1:
        raise GmcjaxError(f"prob must lie between 0 and 1, such as 0.95, not {prob!r}.")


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
