"""Recognise identifiers and free text. A reason never quotes a cell, since reasons are saved."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
import pandas as pd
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


def looks_serial(label: str, numbers: Numbers) -> bool:
    """Tell whether a column with no gaps could be row numbers or long serial numbers."""
    ordered = np.sort(numbers)
    if len(numbers) < FEW or ordered[0] < 0 or _TIME.fullmatch(_words(label)):
        return False
    if (ordered != np.round(ordered)).any() or len(np.unique(ordered)) < len(ordered):
        return False
    dense = ordered[-1] - ordered[0] < len(numbers) * (2 if (ordered == numbers).all() else 1)
    return dense or (ordered[0] >= 1e6 and len(f"{ordered[0]:.0f}") == len(f"{ordered[-1]:.0f}"))


def predicts_any(numbers: Numbers, others: Iterable[Numbers]) -> bool:
    """Tell whether `numbers` trend with another column, so that dropping them would lose much."""
    for other in others:
        pair = pd.DataFrame({"a": numbers, "b": other})[np.isfinite(other)]
        if len(pair) >= 5 and abs(pair.corr("spearman").iloc[0, 1]) > min(
            max(4 / np.sqrt(len(pair)), 0.1), 0.8
        ):
            return True
    return False
