"""Numbers and dates that are written as text: how a column spells them, read and written."""

import math
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from datetime import datetime
from itertools import pairwise
from string import ascii_lowercase
from typing import NamedTuple

import pandas as pd

from gmcjax.errors import TableError

Interval = tuple[float, float]
GAP = (-math.inf, math.inf)
UNREADABLE = (math.nan, math.nan)
ISO = "ISO8601"
PLAIN_NUMBER = re.compile(r"-?\d+(\.\d+)?")
# Numbers that need no second look: not padded as a code is, and within the range of a float.
SHORT_NUMBER = r"-?(0|[1-9]\d{0,30})(\.\d{1,30})?([eE][-+]?\d{1,2})?"

# "None" is left out: in a column of numbers it as often means zero.
_GAP_MARKS = {"", ".", "..", "-", "--", "?", "na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat"}
_GAP_MARKS |= {"null", "\\n", "\N{EN DASH}", "\N{EM DASH}", "missing", "#null!"}
_GAP_MARKS |= {f".{letter}" for letter in ascii_lowercase}  # Stata's and SAS's.
LONGEST_GAP_MARK = max(map(len, _GAP_MARKS))
_NO_ANSWER = re.compile(
    r"(.*\W)?(refus\w*|declin\w*|unknown|unsure|undecided|missing|skip(ped)?|inapplicable|n/a"
    r"|unanswered|(do ?n.?t|do not|does ?n.?t|does not) (know|apply|remember|recall)"
    r"|(can.?t|cannot) (say|choose|remember|recall|tell)|(prefer|rather) not"
    r"|no (answer|response|reply|opinion|data|comment|idea)|non.?response"
    r"|not (sure|known|applicable|asked|answered|stated|given|available|recorded|reported"
    r"|ascertained|specified|measured|assessed|done)|dk|dnk|dkna|ref|unk|nap|iap|nr|blank"
    r"|wei(ß|ss) nicht|keine angabe|k\.a|verweigert|ne sai[st] pas|nsp|no sabe|no contesta|ns/nc)"
    r"(\W.*)?"
)
_SPACERS = " '\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}\N{RIGHT SINGLE QUOTATION MARK}"
_NUMBERS = {
    point: re.compile(
        r"(?P<side>[<>]=?|[≤≥])?\s*(?P<bracket>\()?(?P<sign>[-+\N{MINUS SIGN}])?"
        r"(?P<prefix>[$€£¥]\s*)?(?P<late_sign>-|(?(bracket)(?!)|(?P<late_bracket>\()))?"
        rf"(?P<digits>[1-9]\d{{0,2}}(?:(?P<group>[{other}{_SPACERS}])\d{{3}})+(?:[{point}]\d*)?"
        rf"|(?:\d+(?:[{point}]\d*)?|[{point}]\d+)(?:[eE][-+]?\d+)?|(?i:inf(?:inity)?))"
        r"(?P<closed>(?(bracket)\)|(?(late_bracket)\)|(?!))))?(?P<suffix>\s?[%$€£¥])?"
        r"(?(closed)|(?(bracket)\)|(?(late_bracket)\)|(?(sign)|(?P<last_sign>-)?))))"
    )
    for point, other in (".,", ",.")
}
# Open ends in words, and the sign that each stands for.
_OPEN_ENDS = {
    ">=": re.compile(r"(?:at least (.*\d)|(.*\d) ?(?:\+|(?:or|and|&) (?:more|over|above|older)))"),
    "<=": re.compile(r"(?:at most (.*\d)|(.*\d) (?:or|and|&) (?:less|fewer|under|below|younger))"),
    ">": re.compile(r"(?:more than|over|above) (.*\d)"),
    "<": re.compile(r"(?:less than|fewer than|under|below) (.*\d)"),
}
_FAR_YEAR = re.compile(r"(?<![\d.:+])(0\d|1[0-6]|2[2-9]|[3-9]\d)\d\d(?!\d)|\.9999$")
_PADDED = re.compile(r"0\d+|\+\d{7,}")
_CHOICES = re.compile(r"\d\d?(,\d\d?){2,}")

_DAYS = [
    *(sep.join(("%Y", "%m", "%d")) for sep in "-/."),
    *(sep.join(("%d", "%m", year)) for sep in "/-." for year in ("%Y", "%y")),
    *(sep.join(("%m", "%d", year)) for sep in "/-" for year in ("%Y", "%y")),
    *("%d %b %Y", "%d %B %Y", "%d-%b-%Y", "%d-%b-%y", "%d%b%Y", "%b %d, %Y", "%B %d, %Y"),
]
_CLOCKS = ["%H:%M", "%H:%M:%S", "%I:%M %p", "%I:%M:%S %p"]
_PATTERNS = [*_DAYS, *(f"{day} {clock}" for day in _DAYS for clock in _CLOCKS), *_CLOCKS, "%Y-%m"]
_MONTH = "(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_DATE_LIKE = re.compile(
    rf"\d+[-/.]\d+[-/.]\d|\d{{4}}-\d\d$|\d\d?:\d\d|\d*[- ]?{_MONTH}[- ]?\d", re.IGNORECASE
)


class NumberStyle(NamedTuple):
    """The decimal mark, the mark between thousands, and a currency or percent sign.

    `negative` lays out a negative number: $ stands for the prefix, 0 the digits, % the suffix.
    """

    point: str = "."
    group: str = ""
    prefix: str = ""
    suffix: str = ""
    negative: str = "-$0%"

    def read(self, text: str) -> Interval:
        """Return the interval that a cell states: a point, a half line for "<5", or a gap."""
        if self == _PLAIN and PLAIN_NUMBER.fullmatch(text):
            return (number := float(text)), number
        if is_gap_mark(text):
            return GAP
        if not (match := _NUMBERS[self.point].fullmatch(_with_side(text.strip()))):
            return UNREADABLE
        unit, own = _unit(match), (self.prefix + self.suffix).strip()
        if unit != own and (unit or own == "%"):
            return UNREADABLE
        number = float(plain_digits(match, self.point)) * (-1 if _is_negative(match) else 1)
        match match["side"]:
            case None:
                return number, number
            case "<":
                return -math.inf, math.nextafter(number, -math.inf)
            case ">":
                return math.nextafter(number, math.inf), math.inf
            case "<=" | "≤":
                return -math.inf, number
        return number, math.inf

    def write(self, number: float, decimals: int | None) -> str:
        if self == _PLAIN and decimals is not None:
            return f"{number + 0.0:.{decimals}f}"
        digits = f"{abs(number):,}" if decimals is None else f"{abs(number):,.{decimals}f}"
        digits = digits.translate({ord(","): self.group, ord("."): self.point})
        parts = {ord("$"): self.prefix, ord("0"): digits, ord("%"): self.suffix}
        return (self.negative if number < 0 else "$0%").translate(parts)


_PLAIN = NumberStyle()


def _with_side(text: str) -> str:
    """Return "4 or more" as ">=4", and any other text as it is."""
    for side, pattern in _OPEN_ENDS.items():
        if match := pattern.fullmatch(text.lower()):
            return side + "".join(filter(None, match.groups()))
    return text


def is_gap_mark(text: str) -> bool:
    """Tell whether a text is a usual way to leave a number or a date out."""
    return text.strip().lower() in _GAP_MARKS


def is_no_answer(text: str) -> bool:
    """Tell whether a text is a usual phrase for no answer, such as "refused"."""
    return bool(_NO_ANSWER.fullmatch(text.strip().lower()))


def is_padded(text: str) -> bool:
    """Tell a code such as 007, or a telephone number, from a quantity."""
    return _PADDED.fullmatch(text.strip()) is not None


def is_choices(text: str) -> bool:
    """Tell a list of ticked answers, such as 1,2,4. In its column, 1,2 is no decimal either."""
    return _CHOICES.fullmatch(text) is not None


def match_number(text: str, point: str) -> re.Match[str] | None:
    return _NUMBERS[point].fullmatch(text.strip())


def is_number(cell: object) -> bool:
    return any(match_number(str(cell), point) for point in ".,")


def plain_digits(match: re.Match[str], point: str) -> str:
    """Return a matched number's digits with a decimal point and no marks between thousands."""
    return match["digits"].replace(match["group"] or " ", "").replace(point, ".")


def looks_dated(text: str) -> bool:
    return _DATE_LIKE.match(text.strip()) is not None


def decimal_marks(texts: Sequence[str]) -> dict[str, list[re.Match[str]]]:
    """Return the decimal mark that reads most of `texts`, or both if they tie, with its matches."""
    matches = {point: [m for text in texts if (m := match_number(text, point))] for point in ".,"}
    most = max(map(len, matches.values()))
    return {point: found for point, found in matches.items() if len(found) == most}


def number_style(texts: Sequence[str]) -> NumberStyle | None:
    """Return the style that reads most of `texts`. A tie goes to the decimal point."""
    point, matches = next(iter(decimal_marks(texts[:: len(texts) // 20_000 + 1]).items()))
    if not matches:
        return None
    marks = [next((m[p] for m in matches if m[p]), "") for p in ("group", "prefix", "suffix")]
    layouts = Counter(_layout(match) for match in matches if _is_negative(match))
    return NumberStyle(point, *marks, *(layout for layout, _ in layouts.most_common(1)))


def _is_negative(match: re.Match[str]) -> bool:
    signs = match.group("sign", "bracket", "late_sign", "last_sign")
    return any(sign not in (None, "+") for sign in signs)


def _layout(match: re.Match[str]) -> str:
    """Return where a negative number has its brackets, as accountants write it, or a minus sign."""
    if not (match["bracket"] or match["late_bracket"]):
        return _PLAIN.negative
    return ("($" if match["bracket"] else "$(") + ("0)%" if match["closed"] else "0%)")


def _unit(match: re.Match[str]) -> str:
    return ((match["prefix"] or "") + (match["suffix"] or "")).strip()


def read_dates(texts: Sequence[str], pattern: str) -> pd.DatetimeIndex:
    """Return the dates, NaT where unreadable, in UTC if the texts state their offsets."""
    stripped = pd.Index([text.strip() for text in texts], dtype=object)
    zoned = "%z" in pattern or any(re.search(r":\d\d[.\d]* ?(Z|[-+][\d:]+)$", t) for t in stripped)
    # pandas reads these two words as the present moment, whatever the pattern.
    stripped = stripped.where(~stripped.isin(["now", "today"]), "")
    dates = pd.to_datetime(stripped, format=pattern, errors="coerce", utc=zoned)
    # pandas 2 reads only the years that nanoseconds can hold, which leaves out 9999-12-31.
    if not (far := [i for i in dates.isna().nonzero()[0] if _FAR_YEAR.search(stripped[i])]):
        return dates
    moments = dates.tz_localize(None).as_unit("us").to_numpy(copy=True)
    for i in far:
        with suppress(ValueError):
            text = stripped[i]
            date = (
                datetime.fromisoformat(text) if pattern == ISO else datetime.strptime(text, pattern)
            )
            moments[i] = date.replace(tzinfo=None)
    return pd.DatetimeIndex(moments).tz_localize(dates.tz)


def date_pattern(where: str, texts: Sequence[str]) -> str | None:
    """Return the pattern that reads most of `texts`, refusing if two read them differently."""
    samples = [t.strip() for t in texts[:: max(len(texts) // 3, 1)] if looks_dated(t)]
    fitting = [p for p in _PATTERNS if any(_fits(text, p) for text in samples)]
    if any(re.match(r"\d{4}-\d\d-\d\d", text) for text in samples):
        fitting.append(ISO)
    if not fitting:
        return None
    readings = {pattern: read_dates(texts, pattern) for pattern in fitting}
    best = max(readings, key=lambda pattern: readings[pattern].notna().sum())
    if "%y" in best:  # First, since the remedy for the next doubt would silence this one.
        _check_century(where, readings[best], best)
    for rival, dates in readings.items():
        if dates.notna().all() and (differ := dates != readings[best]).any():
            raise TableError(
                f"{where}: the date {texts[differ.argmax()]!r} may have the day or the month "
                f"first. Write dates as 2024-12-31, or give the column "
                f'{{"format": "{best}"}} or {{"format": "{rival}"}} in the spec.'
            )
    return best


def _check_century(where: str, dates: pd.DatetimeIndex, pattern: str) -> None:
    """Refuse two-digit years that lie in the future, or closer together if some move a century."""
    years = sorted(set(dates.dropna().year))
    split = any(b - a > years[0] + 100 - years[-1] for a, b in pairwise(years))
    if split or (years and years[-1] > datetime.now().year + 1):
        raise TableError(
            f"{where}: its two-digit years would be read as {years[0]} to {years[-1]}, which may "
            "be the wrong century. Write all "
            f'four digits, or give the column {{"format": "{pattern}"}} in the spec to accept this.'
        )


def _fits(text: str, pattern: str) -> bool:
    try:
        datetime.strptime(text, pattern)
    except ValueError:
        return False
    return True
