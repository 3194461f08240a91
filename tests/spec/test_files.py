"""Spec files in TOML and JSON."""

import json

import pytest

from gmcjax import SpecError
from gmcjax.spec.files import read_spec
from tests.frugal.specs import MODELS

SOURCE = MODELS / "confounded.toml"


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig"])
def test_json_and_windows_files_hold_the_same_spec(tmp_path, encoding):
    spec = read_spec(SOURCE)
    assert list(spec) == ["Z", "X", "Y", "copula"] and spec["Y"]["coeffs"] == {"loc": [0, 0.5]}
    for name, text in {"a.JSON": json.dumps(spec, indent=1), "a.toml": SOURCE.read_text()}.items():
        (tmp_path / name).write_text(text, encoding, newline="\r\n")
        assert list(read_spec(tmp_path / name).items()) == list(spec.items())


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.yaml", b"Z: 1", "TOML or JSON"),
        ("a.toml", b"", "names no variables"),
        ("a.json", b"[1]", "names no variables"),
        ("a.toml", b"[Z]\nloc = 0,5", "line 2"),
        ("a.json", b'{"Z": 1, "Z": 2}', "'Z' appears twice"),
        ("a.toml", "[Z]".encode("utf-16"), "Save it as UTF-8"),
        ("a.toml", b"#" * 2_000_000, "too large"),
        ("a.json", b"[" * 500_000, "nested"),
        ("a.toml", b"a = " + b"[" * 500_000, "nested"),
        ("a.toml", b"a." * 400_000 + b"a = 1", "nested"),
        ("a.json", b'{"a":' * 20 + b"1" + b"}" * 20, "nested"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SpecError, match=message):
        read_spec(tmp_path / name)


def test_a_missing_file(tmp_path):
    with pytest.raises(SpecError, match="Check the path"):
        read_spec(tmp_path / "none.toml")
