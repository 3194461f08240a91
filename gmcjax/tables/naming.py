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
_NAMES = {
    "id": rf"id( .*)?|(.* )?(id|uuid|guid|identifier|mrn|seqn|({_OWNERS})id)|unnamed( \d+)?"
    rf"|{_PEOPLE}|({_OWNERS}) ?(number|no|nr|code|key)"
    rf"|id(no|nr|num|number|code|{_OWNERS})|uid|pid|row ?names?",
    # An identifier even in a study of two or three people.
    "person": rf"({_PEOPLE}|resp|student|member) ?(id|number|no|nr)|ssn|mrn"
    rf"|(?!subject name)(first|last|full|sur|fore|given|{_PEOPLE}|student|member) ?name",
    # Serial numbers under such a name are row numbers, whatever they trend with.
    "counter": r"obs|observation|case|record|row|index|idx|seq|no|nr",
    "contact": r"(.* )?(ssn|e ?mail|(tele)?phone|mobile|passport|iban|account|card|serial|zip"
    r"|post(al)?)( ?(number|num|no|nr|code))?",
    "prose": rf"((first|last|full|sur|given|family|{_OWNERS}) ?)?name"
    r"|(.* )?(comment|note|remark|address)(e?s)?",
    "time": r"(.* )?(t|time|timestamp|epoch|date|year|quarter|month|week|day|hour|minute|second"
    r"|period|age|wave|trial|dose|rank)s?( .*)?",
    "amount": r"(.* )?(pop(ulation)?|inhabitant|revenue|sale|turnover|income|salary|wage|price"
    r"|cost|amount|value|total|profit|asset|debt|budget|spending|expenditure|gdp|gnp|cap|volume"
    r"|area|size|byte|view|usd|eur|gbp|ts|created|updated|modified|unix|datetime)s? ?\d*( .*)?",
    # Negative values are to be expected.
    "signed": r"(.* )?(change|diff(erence)?|delta|gain|growth|net|balance|margin|lag|lead|offset"
    r"|shift|temp(erature)?|resid(ual)?|z|trend|rel(ative)?|centered|centred|time|period)s?( .*)?",
    "birth": r"(.* )?(born|dob|birth ?(date|day)?|dateofbirth)( .*)?",
}
_EMAIL = re.compile(r"[^@\s]+@[^@\s]+\.[A-Za-z]{2,}")


def words_of(label: str) -> str:
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", label)
    return " ".join(re.findall(r"[^\W_]+", spaced.lower()))


def named_as_code(label: str, numbers: Numbers | None = None) -> bool:
    """Tell whether a name marks its values as codes. "minutes_on_phone" is too short for one."""
    if numbers is None:
        return named_as(label, "id", "contact", "prose")
    named = named_as(label, "id") or (named_as(label, "contact") and numbers.min() >= 500)
    return bool(named and (numbers == np.round(numbers)).all())


def named_as(label: str, *senses: str) -> bool:
    """Tell whether a name has any of these senses, which are keys of `_NAMES`."""
    return any(re.fullmatch(_NAMES[sense], words_of(label)) for sense in senses)


def ends_with_words(label: str, text: str) -> bool:
    return f" {words_of(label)}".endswith(f" {words_of(text)}")


def why_not_categories(
    label: str, values: Sequence[Any], counts: Int[np.ndarray, " value"], rows: int
) -> str | None:
    """Say why unordered values are identifiers or free text, if they are."""
    observed, once = counts.sum(), np.flatnonzero(counts == 1)
    if named_as_code(label) and (len(values) > FEW or 2 * len(values) > observed):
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
