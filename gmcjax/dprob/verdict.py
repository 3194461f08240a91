"""A plain statement of whether any model fits."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from gmcjax.dprob.reference import Reference

# The usual mark of very strong evidence in a Bayes factor.
GOOD = -math.log(150)
# A true model can fall below that, because each fitted length scale lets the reference chase
# noise. benchmarks/dprob_verdicts.py measures how often it falls past this allowance for each.
ALLOWANCE = 3.0

_HEADLINES = {
    "good": "The best model fits: the reference finds no clear pattern in the mean that it misses.",
    "unclear": "It is unclear whether any model fits.",
    "poor": (
        "No model fits: the reference finds a pattern that all of them miss, so their weights "
        "only rank poor models. Try formulas with curved terms or interactions."
    ),
}


@dataclass(frozen=True, repr=False)
class Verdict:
    """`grade` is "good", "unclear" or "poor", by the largest `log_absolute2`."""

    grade: str
    log_absolute: float
    good_above: float
    poor_below: float
    text: str

    @property
    def ok(self) -> bool:
        return self.grade == "good"

    def __repr__(self) -> str:
        return self.text


def judge_fit(
    reference: Reference, model: str, score: float, rivals: Sequence[float], doubts: Sequence[str]
) -> Verdict:
    """Grade the best model's log absolute D-probability. `rivals` has it at other optima."""
    scales = 1 if reference.options.isotropic else len(reference.predictors)
    poor_below = GOOD - ALLOWANCE * scales
    lowest, highest = min([score, *rivals]), max([score, *rivals])
    grade = "good" if lowest >= GOOD else "poor" if highest < poor_below else "unclear"
    if doubts or reference.doubts:
        grade = "unclear"
    lines = [
        _HEADLINES[grade],
        f"The closest is {model}, with a log absolute D-probability of {score:.1f} (type 2). "
        f"Good is above {GOOD:.1f}, and poor is below {poor_below:.1f}.",
        *doubts,
        *reference.notes,
    ]
    if rivals:
        lines.append(
            f"Over the optima that are about as likely, it scores {lowest:.1f} to {highest:.1f}."
        )
    return Verdict(grade, score, GOOD, poor_below, "\n".join(lines))
