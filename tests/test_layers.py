"""Imports point down the layers of the package, never up."""

import ast
import subprocess
import sys
from pathlib import Path

import pytest

import gmcjax

PACKAGE = Path(gmcjax.__file__).parent
FRONT = {"__init__", "__main__", "cli", "commands", "plots", "report", "sklearn"}
METHODS = {"abc", "dprob", "frugal", "gmc", "polls"}
SHARED = {"diagnostics", "files", "gelman", "pooling", "results", "spec", "storage", "tables"}
SHARED |= {"fitted", "satterthwaite"}
MATHEMATICS = {"copula_hfunctions", "copula_lpdfs", "copulas", "distributions", "margins"}
BASE = {"arguments", "errors", "memory", "parallel"}
LAYERS = [
    FRONT,
    {"loading", "model"},
    METHODS,
    SHARED | {"datasets"},
    MATHEMATICS,
    {"numerics"},
    BASE,
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}


def imports_of(source):
    """Yield each imported name in full, those inside functions too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from (f"{'.' * node.level}{node.module}.{alias.name}" for alias in node.names)


def is_allowed(part, name):
    library, other = [*name.split("."), "__init__"][:2]
    if library in ("pandas", "xarray", "arviz"):
        return DEPTH[part] < LAYERS.index(MATHEMATICS)
    if library in ("matplotlib", "sklearn"):
        return part in FRONT
    if library != "gmcjax":
        return library != ""  # A relative import would slip past these rules.
    if other in METHODS:
        return part == other or DEPTH[part] == DEPTH["model"]
    return DEPTH.get(other, 0) >= DEPTH[part]


def test_every_import_points_down():
    files = {path.relative_to(PACKAGE): path for path in PACKAGE.rglob("*.py")}
    parts = {file: file.parts[0].removesuffix(".py") for file in files}
    assert set(parts.values()) == set(DEPTH), "Give each module its place in LAYERS."
    assert not [
        f"{file} imports {name}"
        for file, path in files.items()
        for name in imports_of(path.read_text(encoding="utf-8"))
        if not is_allowed(parts[file], name)
    ]


@pytest.mark.parametrize(
    ("part", "source"),
    [
        ("gmc", "def f():\n    from gmcjax.frugal import law"),
        ("tables", "from gmcjax import model"),
        ("abc", "import gmcjax as gx"),
        ("plots", "import gmcjax.gmc.fit"),
        ("copulas", "import pandas as pd"),
        ("spec", "from ..gmc import fit"),
    ],
)
def test_a_breach_is_seen(part, source):
    assert [is_allowed(part, name) for name in imports_of(source)] == [False]


def test_each_entry_point_loads_only_what_it_needs():
    program = """
import sys
def refuse(*names):
    assert not set(names) & set(sys.modules), set(names) & set(sys.modules)
import gmcjax as gx, gmcjax.cli
refuse("numpy", "pandas")
import gmcjax.cli.commands
refuse("jax", "scipy")
gx.impute, gx.CopulaModel
refuse("arviz", "clevercsv", "h5py", "matplotlib", "numpyro", "openpyxl", "sklearn", "xarray")
refuse("scipy.optimize", "scipy.spatial", "scipy.stats")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert not done.returncode, done.stderr
