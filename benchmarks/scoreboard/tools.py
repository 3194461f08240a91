"""Find an imputer, run it on a table in a fresh process, and score what it wrote."""

import json
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

from benchmarks.scoreboard.imputers import IMPUTERS
from benchmarks.scoreboard.scores import score
from benchmarks.scoreboard.tables import HERE, digest, read_kinds, read_table
from benchmarks.timing import measure, python_with, r_with

OURS = "gmcjax"
R_PACKAGES = {
    "mice": ["mice", "nnet", "MASS"],
    "mice-cart": ["mice", "rpart"],
    "amelia": ["Amelia"],
}
NAMES = [*IMPUTERS, *R_PACKAGES]


class Tool(NamedTuple):
    """`command` still lacks the table's folder, the output folder, m and the seed."""

    name: str
    version: str
    command: list[str]


def find(name: str, pythons: tuple[str, ...]) -> Tool | None:
    if name in R_PACKAGES:
        found, script = r_with(*R_PACKAGES[name], "jsonlite"), [str(HERE / "imputers.R")]
    else:
        found, script = python_with(name, pythons), ["-m", "benchmarks.scoreboard.imputers"]
    return Tool(name, found[1], [found[0], *script, name]) if found else None


def trial(tool: Tool, folder: Path, m: int, seed: int, timeout: float) -> dict[str, Any]:
    with TemporaryDirectory() as out:
        cost = measure([*tool.command, folder, out, m, seed], timeout)
        row = {
            "table": folder.name,
            "digest": digest(folder),
            "tool": tool.name,
            "version": tool.version,
            "m": m,
            "seed": seed,
        }
        row |= {
            "wall": cost.wall,
            "cpu": cost.cpu,
            "megabytes": cost.megabytes,
            "failure": cost.failure,
        }
        if cost.failure:
            return row
        imputations = [read_table(Path(out, f"{k + 1}.csv")) for k in range(m)]
        if (verdict := Path(out, "verdict.json")).exists():
            row["verdict"] = float(json.loads(verdict.read_text()))
    truth, holes = (read_table(folder / f"{part}.csv") for part in ("truth", "holes"))
    scores = score(truth, holes, read_kinds(folder), imputations)
    losses = {column: round(loss, 4) for column, loss in scores["column_loss"].items()}
    return row | scores | {"column_loss": json.dumps(losses)}
