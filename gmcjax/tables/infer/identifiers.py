"""Recognise identifiers and free text. A reason never quotes a cell, since reasons are saved."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
from jaxtyping import Int

from gmcjax.tables.notation import Numbers

FEW = 10
LONG_DIGITS = 9

_PEOPLE = "user|subj|subject|patient|person|participant|respondent|customer|client|employee"
_OWNERS = f"{_PEOPLE}|resp|student|member|case|row|hh|household|record"
_ID = re.compile(
    rf"id( .*)?|(.* )?(id|uuid|guid|identifier|mrn|seqn|({_OWNERS})id)|unnamed( \d+)?"
    rf"|{_PEOPLE}|({_OWNERS}) ?(number|no|nr|code|key)"
    rf"|id(no|nr|num|number|code|{_OWNERS})|uid|pid|row ?names?"
)
_PERSON = re.compile(
    rf"({_PEOPLE}|resp|student|member) ?(id|number|no|nr)|ssn|mrn"
    rf"|(?!subject name)(first|last|full|sur|fore|given|{_PEOPLE}|student|member) ?name"
)
_COUNTER = re.compile(r"obs|observation|case|record|row|index|idx|seq|no|nr")
_CONTACT = re.compile(
    r"(.* )?(ssn|e ?mail|(tele)?phone|mobile|passport|iban|account|card|serial|zip|post(al)?)"
    r"( ?(number|num|no|nr|code))?"
)
_PROSE = re.compile(
    rf"((first|last|full|sur|given|family|{_OWNERS}) ?)?name"
    r"|(.* )?(comment|note|remark|address)(e?s)?"
)
_TIME = re.compile(
    r"(.* )?(t|time|timestamp|epoch|date|year|quarter|month|week|day|hour|minute|second|period"
    r"|age|wave|trial|dose|rank)s?( .*)?"
)
_AMOUNT = re.compile(
    r"(.* )?(pop(ulation)?|inhabitant|revenue|sale|turnover|income|salary|wage|price|cost|amount"
    r"|value|total|profit|asset|debt|budget|spending|expenditure|gdp|gnp|cap|volume|area|size|byte"
    r"|view|usd|eur|gbp|ts|created|updated|modified|unix|datetime)s? ?\d*( .*)?"
)
_SIGNED = re.compile(
    r"(.* )?(change|diff(erence)?|delta|gain|growth|net|balance|margin|lag|lead|offset|shift"
    r"|temp(erature)?|resid(ual)?|z|trend|rel(ative)?|centered|centred|time|period)s?( .*)?"
)
_BIRTH = re.compile(r"(.* )?(born|dob|birth ?(date|day)?|dateofbirth)( .*)?")
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}")


def _words(label: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def named_as_code(label: str, numbers: Numbers | None = None) -> bool:
    """Tell whether a name marks its values as codes. "minutes_on_phone" is too short for one."""
    words = _words(label)
    if numbers is None:
        return any(pattern.fullmatch(words) for pattern in (_ID, _CONTACT, _PROSE))
    if not (numbers == np.round(numbers)).all():
        return False
    return bool(_ID.fullmatch(words) or (_CONTACT.fullmatch(words) and numbers.min() >= 500))


def names_a_person(label: str) -> bool:
    """Tell whether a name marks an identifier even in a study of two or three people."""
    return bool(_PERSON.fullmatch(_words(label)))


def named_as_counter(label: str) -> bool:
    """Tell whether serial numbers under this name are row numbers, whatever they trend with."""
    return bool(_COUNTER.fullmatch(_words(label)))


def named_as_signed(label: str) -> bool:
    """Tell whether a name leads one to expect negative values."""
    return bool(_SIGNED.fullmatch(_words(label)))


def named_as_birth(label: str) -> bool:
    return bool(_BIRTH.fullmatch(_words(label)))


def ends_with_words(label: str, text: str) -> bool:
    return f" {_words(label)}".endswith(f" {_words(text)}")


def why_not_categories(
    values: Sequence[Any], counts: Int[np.ndarray, " value"], rows: int, named: bool
) -> str | None:
    """Say why unordered values are identifiers or free text, if they are."""
    observed, once = counts.sum(), np.flatnonzero(counts == 1)
    if named and (len(values) > FEW or 2 * len(values) > observed):
        return "its name marks an identifier or free text"
    if len(once) == observed and (observed > 3 or 2 * observed < rows):
        return "every value is different, as in an identifier or free text"
    # Values seen once measure the chance that the next row brings a new one.
    if len(once) > (FEW if 2 * len(once) > observed else 2 * FEW) and 2 * len(once) > len(values):
        return "most values occur once, as in an identifier or free text"
    texts = [(v, n) for v, n in zip(values[:1000], counts, strict=False) if isinstance(v, str)]
    if any(_EMAIL.search(text) for text, _ in texts):
        return "it holds email addresses"
    if 4 * sum(n == 1 and len(text.split()) >= 6 for text, n in texts) >= max(len(texts), 8):
        return "it holds sentences that occur once, as in free text"
    return None


def looks_serial(label: str, cells: Numbers) -> bool:
    """Tell whether whole numbers, infinite for a gap, could be row numbers or serial numbers."""
    numbers = cells[np.isfinite(cells)]
    if len(numbers) < FEW or _TIME.fullmatch(_words(label)):
        return False
    values = np.unique(numbers)
    # Short numbers are told from measurements only by being nearly complete and unique.
    tidy = len(cells) - len(values) <= max(0.05 * len(cells), 1)
    ordered = (numbers[1:] >= numbers[:-1]).all()
    ranks = not ordered and len(values) < len(numbers)  # Ranks have ties.
    if tidy and not ranks and values[-1] - values[0] < len(cells) * (2 if ordered else 1):
        return True
    if _AMOUNT.fullmatch(_words(label)) or _are_timestamps(values) or (values % 100 == 0).all():
        return False
    digits = len(f"{values[-1]:.0f}")
    full_length = (values >= 10.0 ** (digits - 1)).mean()
    if digits > 20:  # No integer type holds these, so they were computed.
        return False
    if digits >= LONG_DIGITS:  # A tenth of random digits start with a zero, which a number loses.
        return bool(full_length >= 0.8 and 2 * len(values) > len(numbers))
    return bool(tidy and digits >= 7 and full_length == 1)


def could_be_keys(label: str, values: Numbers) -> bool:
    """Tell whether the distinct values of a column that repeats could be the numbers of people.

    Measurements would tie where numbers lie densely, and long ones would not spread evenly.
    """
    words, count = _words(label), len(values)
    if _TIME.fullmatch(words) or _AMOUNT.fullmatch(words) or _BIRTH.fullmatch(words):
        return False
    if (
        count < 2
        or not np.ptp(values)
        or (values != np.round(values)).any()
        or _are_timestamps(values)
    ):
        return False
    uneven = np.abs((values - values[0]) / np.ptp(values) - np.linspace(0, 1, count)).max()
    long = values[0] >= 1e4 and values[-1] < 10 * values[0] and (values % 100 > 0).any()
    return bool(count**2 >= 6 * np.ptp(values) or (long and uneven < 2 / count**0.5))


def share_a_prefix(cells: Numbers) -> bool:
    """Tell long numbers that differ only in their last digits, which no measurements do."""
    numbers = cells[np.isfinite(cells)]
    return bool(numbers.min() >= max(10.0 ** (LONG_DIGITS - 1), 100 * np.ptp(numbers)))


def _are_timestamps(values: Numbers) -> bool:
    """Tell seconds since 1970, or thousandths and so on, of the years 2005 to 2030."""
    seconds = values / 1000.0 ** np.round(np.log10(max(values[0], 1) / 1.5e9) / 3).clip(0, 3)
    return bool(seconds[0] > 1.1e9 and seconds[-1] < 1.93e9 and np.ptp(seconds) > 10 * len(values))


def predicts_any(numbers: Numbers, others: Iterable[Numbers]) -> bool:
    """Tell whether `numbers` trend with another column, so that dropping them would lose much."""
    for other in others:
        pair = pd.DataFrame({"a": numbers, "b": other})[np.isfinite(other) & np.isfinite(numbers)]
        if len(pair) >= 5 and abs(pair.corr("spearman").iloc[0, 1]) > min(
            max(4 / np.sqrt(len(pair)), 0.1), 0.8
        ):
            return True
    return False
