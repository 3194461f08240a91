"""How unlikely chance is to give a rule. Evidence is in nats: minus the log of that chance."""

from collections.abc import Mapping

import numpy as np

from gmcjax.rules.kinds import Cells, Rule
from gmcjax.rules.variables import Variable

NEEDED = 7.0  # Beyond the log of the number of candidates.
# Columns that are merely close, with a correlation near 0.9, break a rule this much less often
# than unrelated ones.
CLOSE = 0.3
SHUFFLED_ROWS = 5000


def against_shuffling(
    rule: Rule, cells: Cells, variables: Mapping[str, Variable], fitted: int
) -> float:
    """Weigh known rows by how often the rule holds once its last column is shuffled."""
    n = len(cells[rule.columns[0]])
    rng = np.random.default_rng(0)
    rows, others = rng.integers(n, size=(2, SHUFFLED_ROWS))
    shuffled = {k: cells[k][others if k == rule.columns[-1] else rows] for k in rule.columns}
    holds = 1 - rule.broken(shuffled, variables).mean()
    return float(-CLOSE * max(n - fitted, 0) * np.log(max(holds, 1 / n)))


def roundest(low: float, high: float) -> float:
    """Return a number from `low` to `high` with as few digits as can be."""
    if low <= 0 <= high:
        return 0.0
    middle = (low + high) / 2
    numbers = (float(f"{middle:.{digits}g}") for digits in range(1, 17))
    return next((x for x in numbers if low <= x <= high), middle)
