"""What a column's name and labels say of it. A reason is saved, so it never quotes a cell."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
from jaxtyping import Int

from gmcjax.tables.notation import Numbers

FEW = 10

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


def named_as_time(label: str) -> bool:
    return bool(_TIME.fullmatch(_words(label)))


def named_as_amount(label: str) -> bool:
    return bool(_AMOUNT.fullmatch(_words(label)))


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
