"""Find a follow-up time and its event indicator, from the columns' kinds, names and levels."""

import re
from collections.abc import Sequence

from gmcjax.tables.codec.column import Column
from gmcjax.tables.naming import words_of

MOST_CAUSES = 6  # Censoring included.

_UNIT = r"(?:day|week|month|year|yr|hour)s?"
_ENDPOINT = r"os|pfs|dfs|rfs|efs|dss|surv(?:ival)?|follow ?up|fup?"
# In each list, the surer names come first.
_TIMES = (
    rf"(?!age\b)(?=.*\b(?:\w*time|{_UNIT}|duration|length|t)\b).*\b(?:{_ENDPOINT}|to|until)\b.*"
    rf"|(?:fu|surv|event|obs|os|pfs|d|s)time|tt[edpr]|lenfol|(?:overall )?(?:{_ENDPOINT})",
    rf"(?:time|duration|tenure)s?(?: in)?(?: {_UNIT})?|t",
    rf"(?:.* )?(?:\w*time|duration|tenure)s?(?: .*)?|(?:n |person )?(?!year$){_UNIT}|stop|exit",
)
_EVENTS = (
    r"(?:.* )?(?:death|died|dead|deceased|alive|mortality|event|cens|censor(?:ed|ing)?|cnsr)"
    rf"(?: .*)?|(?:(?:vital|patient|final|d|{_ENDPOINT}) ?)?status\d?|fu?stat",
    r"(?:.* )?(?:fail(?:ed|ure)?|relapsed?|recur(?:red|rence)?|progress(?:ed|ion)|churn(?:ed)?"
    rf"|arrest(?:ed)?|cause)(?: .*)?|delta|outcome|observed|survived|e|d|{_ENDPOINT}",
)
_ENDINGS = r"(?:\d\W*)?(?:dead|died|death|deceased|censored)"


def find_follow_up(columns: Sequence[Column]) -> tuple[int, int] | None:
    """Return the places of the time and the event: of several, those that belong together."""
    words = [words_of(column.label).split() for column in columns]
    times = {j: _rank(_TIMES, words[j]) for j, c in enumerate(columns) if _could_be_time(c)}
    events = {j: _event_rank(c, words[j]) for j, c in enumerate(columns) if _could_be_event(c)}
    pairs = []
    for time, as_time in times.items():
        for event, as_event in events.items():
            # "stroke" goes with "stroke_time", whatever a stroke is.
            related = bool(set(words[event]) - {"status"}) and (
                set(words[event]) - {"status", "event"} <= set(words[time])
            )
            related &= len(words[time]) > 1
            if as_time is not None and time != event and (related or as_event is not None):
                doubt = as_time + (len(_EVENTS) if as_event is None else as_event)
                pairs.append((doubt - related, abs(time - event), time, event))
    return min(pairs)[2:] if pairs else None


def _could_be_time(column: Column) -> bool:
    if column.slack:
        return False
    numeric = column.notation is not None and column.notation.scale in ("number", "duration")
    if column.levels is not None:
        return numeric and column.kind == "ordinal" and len(column.levels) > MOST_CAUSES
    return numeric and column.low >= 0


def _could_be_event(column: Column) -> bool:
    return column.levels is not None and len(column.levels) <= MOST_CAUSES


def _event_rank(column: Column, words: list[str]) -> int | None:
    told = any(re.fullmatch(_ENDINGS, str(level).strip().lower()) for level in column.levels or ())
    return 0 if told else _rank(_EVENTS, words)


def _rank(patterns: Sequence[str], words: list[str]) -> int | None:
    return next((i for i, own in enumerate(patterns) if re.fullmatch(own, " ".join(words))), None)
