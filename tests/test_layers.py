"""Imports point down the layers of docs/architecture.md, never up, and form no circle."""

import ast
import subprocess
import sys
from graphlib import CycleError, TopologicalSorter
from pathlib import Path

import pytest

import gmcjax

PACKAGE = Path(gmcjax.__file__).parent
FILES = {
    ".".join(path.relative_to(PACKAGE.parent).with_suffix("").parts).removesuffix(".__init__"): path
    for path in PACKAGE.rglob("*.py")
}
FRONT = {"__init__", "__main__", "cli", "plots", "report", "sklearn"}
FACADES = {"copula_hfunctions", "copula_lpdfs", "copulas", "datasets", "diagnostics", "pooling"}
FACADES |= {"loading", "model", "options", "reading", "studies", "writing"}
METHODS = {"abc", "dprob", "frugal", "gmc", "polls"}
BASE = {"arguments", "atomic", "caching", "errors", "memory", "parallel"}
LAYERS = [
    FRONT,
    FACADES,
    METHODS,
    {"sensitivity"},
    {"analysis"},
    {"rules"},
    {"spec"},
    {"tables"},
    {"inference"},
    {"distributions"},
    {"numerics"},
    BASE,
]
DEPTH = {name: depth for depth, layer in enumerate(LAYERS) for name in layer}
# What each folder may import of its neighbours. "" stands for the files beside the folders.
GMC = ["model", "gibbs", "run", "posterior", "checks", ""]
ROOMS = {
    "gmc": {room: set(GMC[: place + 1]) for place, room in enumerate(GMC)},
    "tables": {
        "": {""},
        "io": {"", "io"},
        "codec": {"", "codec"},
        "infer": {"", "codec", "infer"},
    },
}


def imports_of(source):
    """Yield each imported module, those inside functions and under TYPE_CHECKING too."""
    for node in ast.walk(ast.parse(source)):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            home = "." * node.level + (node.module or "")
            names = (f"{home}.{alias.name}" for alias in node.names)
            yield from (name if name in FILES else home for name in names)


def place_of(module):
    """Return a module's part of the package, and its folder there."""
    part, room = [*module.split(".")[1:], "", ""][:2]
    return part or "__init__", room if room and (PACKAGE / part / room).is_dir() else ""


def is_allowed(module, name):
    (part, room), library = place_of(module), name.split(".")[0]
    if library == "pandas" and part == "gmc":
        return module in ("gmcjax.gmc.fit", "gmcjax.gmc.adapter")
    if library in ("pandas", "xarray", "arviz"):
        return DEPTH[part] < DEPTH["distributions"]
    if library in ("matplotlib", "sklearn"):
        return part in FRONT
    if library != "gmcjax":
        return library != ""  # A relative import would slip past these rules.
    other, other_room = place_of(name)
    if part == other:
        return part not in ROOMS or other_room in ROOMS[part][room] or name == f"gmcjax.{part}"
    if other in METHODS:
        return part in FACADES
    return DEPTH[other] >= DEPTH[part]


def find_circle(sources):
    try:
        TopologicalSorter({module: imports_of(text) for module, text in sources.items()}).prepare()
    except CycleError as error:
        return error.args[1]
    return []


@pytest.fixture(scope="module")
def sources():
    return {module: path.read_text(encoding="utf-8") for module, path in FILES.items()}


def test_every_import_points_down(sources):
    assert {place_of(module)[0] for module in FILES} == set(DEPTH), "Give each its place in LAYERS."
    assert not [
        f"{module} imports {name}"
        for module, source in sources.items()
        for name in imports_of(source)
        if not is_allowed(module, name)
    ]


def test_imports_form_no_circle(sources):
    assert not find_circle(sources)


@pytest.mark.parametrize("opening", ["def f():", "if TYPE_CHECKING:"])
def test_a_hidden_circle_is_seen(opening):
    sources = {
        "gmcjax.gmc.api": "from gmcjax.gmc import fit",
        "gmcjax.gmc.fit": f"{opening}\n    from gmcjax.gmc.api import fit_gmc",
    }
    assert set(find_circle(sources)) == set(sources)


@pytest.mark.parametrize(
    ("module", "source"),
    [
        ("gmc.fit", "def f():\n    from gmcjax.frugal import law"),
        ("tables.naming", "from gmcjax import model"),
        ("abc.search", "import gmcjax as gx"),
        ("plots.canvas", "import gmcjax.gmc.fit"),
        ("distributions.joint", "import pandas as pd"),
        ("spec.ties", "from ..gmc import fit"),
        ("spec.ties", "from gmcjax import copulas"),
        ("inference.results", "from gmcjax.tables.codec import schema"),
        ("gmc.model.state", "from gmcjax.gmc.gibbs import sweep"),
        ("gmc.checks.verdict", "from gmcjax.gmc import fit"),
        ("gmc.run.chains", "import pandas as pd"),
        ("tables.io.reading", "from gmcjax.tables.codec.schema import Schema"),
        ("tables.io.formats.text", "from gmcjax.tables.infer import kinds"),
        ("tables.codec.column", "from gmcjax.tables.infer import kinds"),
    ],
)
def test_a_breach_is_seen(module, source):
    assert [is_allowed(f"gmcjax.{module}", name) for name in imports_of(source)] == [False]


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
gx.CopulaModel.from_file(sys.argv[1]).simulate(5, seed=0)
refuse("arviz", "matplotlib", "numpyro")
"""
    spec = Path(__file__).parents[1] / "models" / "confounded.toml"
    done = subprocess.run([sys.executable, "-c", program, spec], capture_output=True, text=True)
    assert not done.returncode, done.stderr
