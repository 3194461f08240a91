"""The splitter against Python's `csv` module, and shapes against a match of every cell."""

import csv
import io
import random
import re

import pyarrow as pa
import pytest

from gmcjax.tables.io.formats import splitting
from gmcjax.tables.io.shapes import Shapes
from gmcjax.tables.spelling import SHORT_NUMBER


def by_python(text, separator):
    lines = io.StringIO(text, newline="")
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True, strict=True)
    rows, line = [], 1
    try:
        for row in reader:
            rows.append((line, [cell.strip() or None for cell in row]))
            line = reader.line_num + 1
    except csv.Error as error:
        return line, str(error)
    return rows


def by_blocks(text, separator):
    rows = []
    try:
        for block in splitting.split(text.encode(), separator):
            cells = block.table(separator).to_pylist()
            for line, width, row in zip(block.lines, block.widths, cells, strict=True):
                assert not any([*row.values()][width:])
                rows.append((line, [*row.values()][:width]))
    except splitting.QuotingError as error:
        return error.args[0], str(error.args[1])
    return rows


@pytest.mark.parametrize("separator", [",", "\t", " ", "§"])
def test_rows_lines_and_faults_are_those_of_the_csv_module(separator, monkeypatch):
    rng = random.Random(0)
    pieces = ['"', '""', '"a"', " ", "\n", "\r", "\r\n", "a", "é", "\xa0", *[separator] * 4]
    pieces += [f'{separator}"', f'"{separator}', '"\n']
    for _ in range(300):
        monkeypatch.setattr(splitting, "BLOCK", rng.choice([4, 100]))
        text = "".join(rng.choices(pieces, k=rng.choice([rng.randrange(14), 60])))
        assert by_blocks(text, separator) == by_python(text, separator), repr(text)


@pytest.mark.parametrize("cell", ["a" * 140_000, "é" * 100_000, '"' + "a\n" * 70_000], ids=len)
def test_a_long_cell_meets_the_limit_of_the_csv_module(cell):
    text = f"a,b\n1,{cell}\n2,3\n"
    assert by_blocks(text, ",") == by_python(text, ",")


@pytest.mark.parametrize("pattern", [SHORT_NUMBER, r"-?(0|[1-9]\d{0,2})", r".*\d\..*"])
def test_a_shape_matches_where_its_cells_do(pattern):
    rng = random.Random(0)
    texts = ["".join(rng.choices("0001789.-eé", k=rng.randrange(7))) or None for _ in range(3000)]
    expected = [bool(text and re.fullmatch(pattern, text)) for text in texts[3:]]
    cells = pa.chunked_array([texts[:1001], texts[1001:]], pa.large_string())[3:]
    assert Shapes(cells).where(re.compile(pattern).fullmatch).tolist() == expected
    assert not Shapes(cells).all(pattern)
    assert Shapes(cells.filter(expected)).all(pattern)


def test_digits_keep_their_order_in_new_shapes():
    rng = random.Random(0)
    texts = ["".join(rng.choices("00179.,é", k=rng.randrange(7))) or None for _ in range(500)]
    shapes = Shapes(pa.chunked_array([texts[:201], texts[201:]], pa.large_string())[3:])
    table = str.maketrans(",", ".", ".é")
    new = shapes.respelled({shape: shape.translate(table) for shape in shapes.counts()})
    assert new.to_pylist() == [text and text.translate(table) for text in texts[3:]]


def test_pairs_are_counted_across_blocks(monkeypatch):
    monkeypatch.setattr(splitting, "BLOCK", 64)
    rng = random.Random(0)
    for size in range(40):
        text = bytes(rng.choices(b"- ", k=size))
        assert splitting.occurrences(text, b"- ") == text.count(b"- ")
        assert splitting.occurrences(text, b"-") == text.count(b"-")
