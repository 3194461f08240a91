"""The imputers that run in Python, each at its defaults: `imputers TOOL TABLE OUT M SEED`.

Each imports its own library, so that this file also runs in a Python that has only that one.
"""

import json
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path

import numpy as np
import pandas as pd

from benchmarks.scoreboard.tables import Kinds, read_kinds, read_table


def by_gmcjax(holes: pd.DataFrame, kinds: Kinds, m: int, seed: int) -> Sequence[pd.DataFrame]:
    import gmcjax as gx

    return gx.impute(holes, kinds, m=m, seed=seed)


def by_miceforest(holes: pd.DataFrame, kinds: Kinds, m: int, seed: int) -> Sequence[pd.DataFrame]:
    from miceforest import ImputationKernel

    types = {name: pd.CategoricalDtype(k["levels"]) for name, k in kinds.items() if "levels" in k}
    kernel = ImputationKernel(holes.astype(types), num_datasets=m, random_state=seed)
    kernel.mice(iterations=5)  # There is no default, so it gets that of R's mice.
    return [kernel.complete_data(dataset) for dataset in range(m)]


def by_sklearn(holes: pd.DataFrame, kinds: Kinds, m: int, seed: int) -> Sequence[pd.DataFrame]:
    with suppress(ImportError):  # Needed before version 1.10.
        from sklearn.experimental import enable_iterative_imputer  # noqa: F401
    from sklearn.impute import IterativeImputer

    matrix, restore = as_matrix(holes, kinds, indicators=True)
    imputers = (
        IterativeImputer(sample_posterior=True, random_state=seed * m + k) for k in range(m)
    )
    return [restore(imputer.fit_transform(matrix)) for imputer in imputers]


def by_gcimpute(holes: pd.DataFrame, kinds: Kinds, m: int, seed: int) -> Sequence[pd.DataFrame]:
    from unittest.mock import patch

    from gcimpute.gaussian_copula import GaussianCopula

    matrix, restore = as_matrix(holes, kinds, indicators=False)
    copula = GaussianCopula(random_state=seed)
    copula.fit(matrix)
    # Version 0.0.4 resets NumPy's generator before each row, so all rows get the same noise and
    # the luck of m draws never averages out. Seeding once leaves each row's law as it is.
    np.random.seed(seed)  # noqa: NPY002
    with patch("numpy.random.seed"):
        draws = copula.sample_imputation(matrix, num=m)
    return [restore(draws[..., k]) for k in range(m)]


def as_matrix(
    holes: pd.DataFrame, kinds: Kinds, indicators: bool
) -> tuple[np.ndarray, Callable[[np.ndarray], pd.DataFrame]]:
    """Return a table as numbers, and the way back. Levels become positions, or indicators."""
    blocks, indicated = [], {}
    for name, entry in kinds.items():
        cells = holes[name]
        if indicators and entry["kind"] == "nominal":
            indicated[name] = (cells := pd.get_dummies(cells)).columns
        elif "levels" in entry:
            cells = pd.Index(entry["levels"]).get_indexer(cells)
        block = np.array(cells, float).reshape(len(holes), -1)
        blocks.append(np.where(holes[[name]].isna(), np.nan, block))
    edges = np.cumsum([block.shape[1] for block in blocks])[:-1]

    def restore(matrix: np.ndarray) -> pd.DataFrame:
        table = {}
        for (name, entry), block in zip(kinds.items(), np.hsplit(matrix, edges), strict=True):
            whole = block[:, 0].round().clip(min=0)
            if name in indicated:
                table[name] = indicated[name][block.argmax(1)]
            elif levels := entry.get("levels"):
                table[name] = pd.Series(levels).reindex(whole.clip(max=len(levels) - 1)).array
            else:
                table[name] = whole if entry["kind"] == "count" else block[:, 0]
        return pd.DataFrame(table)

    return np.hstack(blocks), restore


IMPUTERS = {
    "gmcjax": by_gmcjax,
    "miceforest": by_miceforest,
    "scikit-learn": by_sklearn,
    "gcimpute": by_gcimpute,
}


def impute_folder(tool: str, folder: Path, m: int, seed: int) -> Sequence[pd.DataFrame]:
    return IMPUTERS[tool](read_table(folder / "holes.csv"), read_kinds(folder), m, seed)


if __name__ == "__main__":
    tool, folder, out, m, seed = sys.argv[1:]
    tables = impute_folder(tool, Path(folder), int(m), int(seed))
    for number, table in enumerate(tables, 1):
        table.to_csv(Path(out, f"{number}.csv"), index=False)
    if (fit := getattr(tables, "fit", None)) is not None:
        Path(out, "verdict.json").write_text(json.dumps(bool(fit.diagnose().ok)))
