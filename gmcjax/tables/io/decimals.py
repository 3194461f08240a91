"""Which of the point and the comma is a column's decimal mark."""

import re
from statistics import median

from gmcjax.tables import spelling
from gmcjax.tables.io.columns import Column
from gmcjax.tables.io.options import Say

# The readings of a column of numbers: under each decimal mark that fits, the shapes that it
# changes, with their plain forms.
Readings = dict[str, dict[str, str]]


def number_readings(column: Column) -> Readings:
    """Return the readings that fit most of a column's values; none if they are not numbers."""
    if (first := column.first_texts) and not any(map(spelling.is_number, first)):
        return {".": {}, ",": {}} if spelling.looks_dated(first[0]) and _dated(column) else {}
    shapes = column.shapes.distinct.to_pylist()
    if not set("".join(shapes)) - set("0123456789.-+eE") and any(map(needs_point, shapes)):
        return {".": {}}
    if any(map(spelling.is_choices, shapes)):
        return {}
    unread = {point: [s for s in shapes if not spelling.match_number(s, point)] for point in ".,"}
    points = [point for point in unread if not unread[point]] or _best(column.distinct(), unread)
    return {
        point: {shape: new for shape in shapes if (new := plain(shape, point)) != shape}
        for point in points
    }


def _best(column: Column, unread: dict[str, list[str]]) -> list[str]:
    """Return the marks that leave the fewest values unread, if that is at most a third."""
    counts = column.shapes.counts()
    left = {point: sum(counts[shape] for shape in shapes) for point, shapes in unread.items()}
    fewest = min(left.values())
    return [p for p in left if left[p] == fewest and 3 * fewest <= column.values.count()]


def _dated(column: Column) -> bool:
    """Tell whether the first half of a column's distinct texts are dates."""
    if all(map(spelling.looks_dated, column.shapes.distinct.to_pylist())):
        return True
    texts = column.texts.unique().drop_null()
    return all(map(spelling.looks_dated, texts[: len(texts) // 2 + 1].to_pylist()))


def plain(text: str, point: str) -> str:
    """Return a number with a decimal point and no marks between thousands."""
    match = spelling.match_number(text, point)
    return text.replace(match["digits"], spelling.plain_digits(match, point)) if match else text


def needs_point(text: str) -> bool:
    return bool(spelling.match_number(text, ".")) and not spelling.match_number(text, ",")


def decimal_mark(
    name: str,
    column: Column,
    readings: Readings,
    certain: set[str],
    separator: str,
    stated: str | None,
    refuse: Say,
) -> str:
    """Choose among a column's readings. `certain` has the marks that other columns must have."""
    if list(readings) == [","] and separator == "," and "." in certain and stated != ",":
        if not stated:
            text = column.shapes.example(next(iter(readings[","])))
            refuse(
                f"column {name!r}: {text} may be a list or have a decimal "
                "comma, though other columns have points. If it is a list, add --decimal . "
                "If it is a number, add --decimal ,"
            )
        return "."
    if len(readings) == 1 or readings["."] == readings[","]:
        return next(iter(readings))
    if stated or certain == {","}:
        return stated or ","
    shape = next(s for s in {**readings["."], **readings[","]} if "," in s or "." in s)
    text = column.shapes.example(shape)
    usual = separator == "," or (separator != ";" and "," not in text)
    if not (certain == {"."} or (usual and not certain)) or _points_group_thousands(column):
        refuse(
            f"column {name!r}: {text} may be {plain(text, '.')} or "
            f"{plain(text, ',')}, as its mark may stand before decimals or between "
            "thousands. Give the decimal mark with --decimal . or --decimal ,"
        )
    return "."


def _points_group_thousands(column: Column) -> bool:
    """Tell 950, 2.050 and 15.300 from decimals, which end in zero always or never."""
    texts = column.texts.unique().drop_null().to_pylist()
    sizes = [match[0] for text in texts if (match := re.search(r"[1-9][\d.]*", text))]
    sizes = [size for size in sizes if re.fullmatch(r"\d{1,3}(\.\d{3})?", size)]
    whole, dotted = ([s for s in sizes if ("." in s) == point] for point in (False, True))
    # A number such as 999 is more likely a code for a gap.
    if not dotted or not (whole := [s for s in whole if not re.fullmatch("99+|88+", s)]):
        return False
    padded = any(size.endswith("0") for size in dotted)
    return padded or median(map(float, whole)) > 10 * median(map(float, dotted))
