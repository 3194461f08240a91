"""How each column's fills go with the observed cells of the columns nearest to it.

A chain starts with relations that are too weak, so these are the last quantities to settle.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from gmcjax.gmc.model.encoding import Choice
from gmcjax.gmc.model.margins import Margin
from gmcjax.gmc.model.state import Cells
from gmcjax.gmc.run.candidates import cell_scores

PARTNERS = 3
MOST_ROWS = 5000  # From which the partners are chosen.


def partners_of(
    cells: Cells, owner: Int[np.ndarray, " latent"]
) -> Int[np.ndarray, "latent partner"]:
    """Return the entries of other columns with which each entry is most correlated."""
    rows = np.arange(len(cells.present))
    x = _standardised(*cell_scores(cells, rows[:: -(-len(rows) // MOST_ROWS)]))
    nearness = np.where(owner[:, None] == owner, -1, np.abs(x @ x.T))
    return np.argsort(-nearness, stable=True)[:, : min(PARTNERS, (nearness >= 0).sum(1).min())]


class Relations(NamedTuple):
    """The observed scores of one column's partners, in some of the rows where it has gaps."""

    column: Margin | Choice
    scores: Float[np.ndarray, "own partner cell"]

    @classmethod
    def of(
        cls,
        column: Margin | Choice,
        cells: Cells,
        partners: Int[np.ndarray, "own partner"],
        rows: Int[np.ndarray, " cell"],
    ) -> "Relations":
        return cls(column, _standardised(*cell_scores(cells, rows))[partners])

    def correlations(
        self, fills: Float[np.ndarray, "draw cell"]
    ) -> Float[np.ndarray, "draw own partner"]:
        """Correlate the fills' ranks, or their levels' indicators, with the partners."""
        if isinstance(self.column, Choice):
            x = fills == self.column.levels[1 : 1 + len(self.scores), None, None]
        else:
            x = np.searchsorted(self.column.values, fills)[None]
        return (_standardised(x.astype(np.float32), np.ones(1, bool)) @ self.scores.mT).swapaxes(
            0, 1
        )


def _standardised(x: Float[np.ndarray, "*batch row"], known: np.ndarray) -> np.ndarray:
    """Centre the known values and give them length 1. The others are 0."""
    known = np.broadcast_to(known, x.shape)
    x = known * (x - (x * known).sum(-1, keepdims=True) / known.sum(-1, keepdims=True).clip(1))
    return (x / np.linalg.norm(x, axis=-1, keepdims=True).clip(1e-6)).astype(np.float32)
