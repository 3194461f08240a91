"""Which of the point and the comma is a column's decimal mark."""

import re
from statistics import median

from gmcjax.tables import spelling
from gmcjax.tables.io.options import Say

# The readings of a column of numbers: under each decimal mark that fits, its cells in plain form.
Readings = dict[str, dict[str, str]]


def number_readings(texts: list[str], values: int) -> Readings:
    """Return the readings that fit most of a column's values; none if they are not numbers."""
    if texts and not any(map(spelling.is_number, texts[:50])):
        dated = texts[: len(texts) // 2 + 1]
        return {".": {}, ",": {}} if all(map(spelling.looks_dated, dated)) else {}
    if not set("".join(texts)) - set("0123456789.-+eE") and any(map(needs_point, texts)):
        return {".": {}}
    if any(map(spelling.is_choices, texts)):
        return {}
    return {
        point: {
            m.string: m.string.replace(m["digits"], spelling.plain_digits(m, point))
            for m in matches
            if m["group"] or (point == "," and "," in m.string)
        }
        for point, matches in spelling.decimal_marks(texts).items()
        if 3 * (len(texts) - len(matches)) <= values
    }


def needs_point(text: str) -> bool:
    return bool(spelling.match_number(text, ".")) and not spelling.match_number(text, ",")


def decimal_mark(
    name: str,
    texts: list[str],
    readings: Readings,
    certain: set[str],
    separator: str,
    stated: str | None,
    refuse: Say,
) -> str:
    """Choose among a column's readings. `certain` has the marks that other columns must have."""
    if list(readings) == [","] and separator == "," and "." in certain and stated != ",":
        if not stated:
            refuse(
                f"column {name!r}: {next(iter(readings[',']))} may be a list or have a decimal "
                "comma, though other columns have points. If it is a list, add --decimal . "
                "If it is a number, add --decimal ,"
            )
        return "."
    if len(readings) == 1 or readings["."] == readings[","]:
        return next(iter(readings))
    if stated or certain == {","}:
        return stated or ","
    text = next(t for t in {**readings["."], **readings[","]} if "," in t or "." in t)
    usual = separator == "," or (separator != ";" and "," not in text)
    if not (certain == {"."} or (usual and not certain)) or _points_group_thousands(texts):
        refuse(
            f"column {name!r}: {text} may be {readings['.'].get(text, text)} or "
            f"{readings[','].get(text, text)}, as its mark may stand before decimals or between "
            "thousands. Give the decimal mark with --decimal . or --decimal ,"
        )
    return "."


def _points_group_thousands(texts: list[str]) -> bool:
    """Tell 950, 2.050 and 15.300 from decimals, which end in zero always or never."""
    sizes = [match[0] for text in texts if (match := re.search(r"[1-9][\d.]*", text))]
    sizes = [size for size in sizes if re.fullmatch(r"\d{1,3}(\.\d{3})?", size)]
    whole, dotted = ([s for s in sizes if ("." in s) == point] for point in (False, True))
    # A number such as 999 is more likely a code for a gap.
    if not dotted or not (whole := [s for s in whole if not re.fullmatch("99+|88+", s)]):
        return False
    padded = any(size.endswith("0") for size in dotted)
    return padded or median(map(float, whole)) > 10 * median(map(float, dotted))
