"""The files that the cases read. Each is made off the clock, when a case first needs it."""

import sys
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scoreboard.tables import read_table, table_folder
from benchmarks.timing import ROOT, measure
from gmcjax import write_table

Input = Callable[[Path], Path]  # From the run's scratch folder to a file.

GMCJAX = (sys.executable, "-m", "gmcjax")
CONFOUNDED = str(ROOT / "models" / "confounded.toml")


class InputError(Exception):
    """An input could not be made."""


def scratch(name: str, make: Callable[[Path], object] | None = None) -> Input:
    def path(folder: Path) -> Path:
        if make and not (folder / name).exists():
            make(folder / name)
        return folder / name

    return path


def table(name: str, part: str = "") -> Input:
    """A scoreboard table's folder, or a file in it."""

    def path(folder: Path) -> Path:
        try:
            return table_folder(name) / part
        except ModuleNotFoundError as error:
            raise InputError(f"the table {name} needs {error.name}") from error

    return path


def resampled(name: str, rows: int) -> Input:
    def make(path: Path) -> None:
        holes = read_table(table(name, "holes.csv")(path.parent))
        holes.take(np.random.default_rng(0).integers(len(holes), size=rows)).to_csv(
            path, index=False
        )

    return scratch(f"{name}_{rows}.csv", make)


def numbers(rows: int) -> Input:
    """Floats in full, floats of two decimals and counts, with a tenth of the cells blank."""

    def make(path: Path) -> None:
        rng = np.random.default_rng(0)
        floats = pd.DataFrame(rng.normal(50, 10, (rows, 4)))
        counts = pd.DataFrame(rng.poisson(5, (rows, 2))).astype("Int64")
        cells = pd.concat([floats, floats.round(2), counts], axis=1, ignore_index=True)
        cells.mask(rng.random(cells.shape) < 0.1).add_prefix("x").to_csv(path, index=False)

    return scratch(f"numbers_{rows}.csv", make)


def records(rows: int) -> Input:
    """Twenty columns of measures, counts, labels, dates and quoted places, a tenth blank."""

    def make(path: Path) -> None:
        rng = np.random.default_rng(0)
        kinds = [
            lambda: rng.normal(size=rows).round(4),
            lambda: rng.lognormal(3, 1, rows).round(2),
            lambda: rng.normal(170, 9, rows).round(1),
            lambda: pd.array(rng.poisson(4, rows)),
            lambda: pd.array(rng.integers(18, 90, rows)),
            lambda: pd.array(rng.integers(2, size=rows)),
            lambda: np.datetime64("2015-01-01") + rng.integers(3000, size=rows),
            lambda: labels("yes", "no"),
            lambda: labels("Low", "Medium", "High"),
            lambda: labels("Paris, France", "New York", "Zürich", "Rio de Janeiro"),
        ]

        def labels(*levels: str) -> pd.Categorical:
            return pd.Categorical.from_codes(rng.integers(len(levels), size=rows), levels)

        cells = pd.DataFrame({f"x{j}": kind() for j, kind in enumerate(2 * kinds)})
        write_table(cells.mask(rng.random(cells.shape) < 0.1), path)

    return scratch(f"records_{rows}.csv", make)


def table_and_spec(name: str) -> tuple[Input | str, ...]:
    return table(name, "holes.csv"), "--spec", table(name, "kinds.json")


def saved_fit(name: str) -> Input:
    """A short run keeps as many draws as a full one, so using it costs the same."""
    return by_command(f"{name}.nc", "fit", *table_and_spec(name), "--keep-rows", "--sweeps", 200)


def confounded_rows(rows: int) -> Input:
    return by_command(f"confounded_{rows}.csv", "simulate", CONFOUNDED, "-n", rows)


def by_command(name: str, *arguments: object) -> Input:
    def make(path: Path) -> None:
        command = [*GMCJAX, *resolve(arguments, path.parent), "--seed", 0, "-o", path]
        if failure := measure(command, timeout=600).failure:
            raise InputError(f"making {name}: {failure}")

    return scratch(name, make)


def resolve(arguments: tuple[object, ...], folder: Path) -> list[object]:
    return [str(argument(folder)) if callable(argument) else argument for argument in arguments]
