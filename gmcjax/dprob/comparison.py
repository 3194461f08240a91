"""The result of a comparison: rankings, weights, a verdict and predictions."""

import warnings
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import softmax

from gmcjax.arguments import listing, resolve_seed, whole_number
from gmcjax.dprob import frames
from gmcjax.dprob.candidates import Candidates, Numbers
from gmcjax.dprob.design import Rows, Vector, check_varies, columns_in
from gmcjax.dprob.divergence import Judge
from gmcjax.dprob.reference import Reference
from gmcjax.dprob.verdict import Verdict, judge_fit
from gmcjax.errors import GmcjaxWarning
from gmcjax.memory import check_memory


class Comparison:
    """Linear models judged against `.reference`. `kind` is the type of divergence, 1 or 2."""

    def __init__(
        self, reference: Reference, candidates: Candidates, g: float | None, index: pd.Index
    ) -> None:
        self.reference, self.g = reference, g
        self.response, self.predictors = reference.response, reference.predictors
        self._candidates, self._index, self._rows = candidates, index, reference.rows
        self._judge = Judge(reference.posterior, 1.0 if g is None else g / (g + 1))
        self._kl = candidates.divergences(self._rows, self._judge)
        self._weights = softmax(-len(index) * self._kl, axis=1)
        self._doubts = tuple(candidates.doubts(self._rows, reference.posterior))
        self.notes = (*self._doubts, *reference.notes)
        for doubt in self._doubts:
            warnings.warn(doubt, GmcjaxWarning, stacklevel=3)

    def __len__(self) -> int:
        return self._candidates.count

    @cached_property
    def table(self) -> pd.DataFrame:
        """A row for each model, best first by type 1, with the model's number as its label."""
        check_memory(300 * len(self), f"A table of {len(self):,} models", "Use .best(n).")
        return self.best(len(self))

    def best(self, n: int = 5, kind: int = 1) -> pd.DataFrame:
        """Return the rows of the `n` best models, without building the whole table."""
        n = whole_number("n", n)
        return self._describe(np.argsort(self._kl[_place(kind)], kind="stable")[:n])

    def inclusion(self) -> pd.DataFrame:
        """Return, for each predictor, the summed weight of the models that use it."""
        sums = {
            f"inclusion{kind}": np.minimum(self._candidates.inclusion(weights), 1)
            for kind, weights in enumerate(self._weights, 1)
        }
        names = pd.Index(self._candidates.columns, name="predictor", tupleize_cols=False)
        return pd.DataFrame(sums, names).reindex(self.predictors, fill_value=0.0)

    def verdict(self) -> Verdict:
        """Say whether any model fits. The answer has `.ok` and `.grade`, and prints as text."""
        model, rows = int(self._kl[1].argmin()), self._rows.length
        design = self._candidates.design(model, self._rows).matrix
        judges = (self._judge._replace(posterior=rival) for rival in self.reference.rivals())
        rivals = [-rows * float(judge.score(design)[1]) for judge in judges]
        names = self._candidates.predictors(model)
        name = f"the model with {listing(names, most=12) or 'only an intercept'}"
        score = -rows * float(self._kl[1, model])
        return judge_fit(self.reference, name, score, rivals, self._doubts)

    def predict(self, new: pd.DataFrame, model: Any = "average", kind: int = 1) -> pd.Series:
        """Predict the response's mean at new rows. `.reference.predict` adds uncertainty.

        `model` is "average", which weights all models by their conditional D-probabilities;
        "best"; "reference"; or one model's number, tuple of predictors or formula.
        """
        place, word = _place(kind), model if isinstance(model, str) else None
        if word == "reference":
            mean = self.reference.moments(frames.read_rows(new, self.predictors))[0]
        elif word == "average":
            mean = self._average(frames.read_rows(new, self._candidates.columns), self, place)
        else:
            one = int(self._kl[place].argmin()) if word == "best" else self._candidates.find(model)
            mean = self._one(frames.read_rows(new, columns_in(self._candidates.terms(one))), one)
        return pd.Series(mean, new.index, name=self.response)

    def holdout(
        self, train: Any = 0.5, *, seed: int | None = None, progress: bool | None = None
    ) -> pd.DataFrame:
        """Refit on some rows, and return root mean squared errors on the others.

        `train` is a share of the rows to draw, a boolean mask, an Index of row labels, or
        positions. Under `rmse`, the best models and the weights come from the training rows.
        Under `rmse_preselected` they are this comparison's, which has seen the test rows.
        The answer's `.attrs` has the `seed` and the positions of the `train` rows.
        """
        seed = resolve_seed(seed)
        inside, outside = frames.split(self._index, train, seed)
        known, unseen = self._rows.take(inside), self._rows.take(outside)
        check_varies("The training rows", self.response, known.values[self.response])
        self._candidates.check(known, self.response, "The training rows")
        reference = Reference(known, self.response, self.reference.options, progress, self._rows)
        refit = Comparison(reference, self._candidates, self.g, self._index[inside])
        flexible = reference.moments(unseen)[0]

        def errors(chooser: Comparison) -> Vector:
            singles = [refit._one(unseen, int(model)) for model in chooser._kl.argmin(1)]
            averages = [refit._average(unseen, chooser, place) for place in (0, 1)]
            misses = np.stack([*singles, *averages, flexible]) - unseen.values[self.response]
            return np.hypot.reduce(misses, axis=1) / np.sqrt(unseen.length)

        methods = pd.Index(["best1", "best2", "average1", "average2", "reference"], name="method")
        answer = pd.DataFrame({"rmse": errors(refit), "rmse_preselected": errors(self)}, methods)
        answer.attrs = {"seed": seed, "train": inside.tolist()}
        return answer

    def __repr__(self) -> str:
        head = f"{len(self):,} linear models of {self.response!r} on {self._rows.length:,} rows"
        shown = ["predictors", "log_absolute1", "log_absolute2", "conditional1", "conditional2"]
        best = self.best()[shown].to_string(float_format="{:.4g}".format)
        return f"{head}\n{best}\n{self.verdict()}"

    def _describe(self, models: Numbers) -> pd.DataFrame:
        columns, kl = self._candidates.describe(models), self._kl[:, models]
        scores = {
            "kl": kl,
            "log_absolute": -self._rows.length * kl,
            "conditional": self._weights[:, models],
        }
        for name, (first, second) in scores.items():
            columns |= {f"{name}1": first, f"{name}2": second}
        return pd.DataFrame(columns, pd.Index(models, name="model"), copy=False)

    @property
    def _shrunk(self) -> Vector:
        """The response, scaled so that least squares gives the models' posterior means."""
        return self._judge.shrinkage * self._judge.posterior.problem.y

    def _one(self, new: Rows, model: int) -> Vector:
        mean = self._candidates.predict(self._rows, self._shrunk, model, new)
        return self.reference.restore(mean)

    def _average(self, new: Rows, chooser: "Comparison", place: int) -> Vector:
        mean = self._candidates.average(self._rows, self._shrunk, chooser._weights[place], new)
        return self.reference.restore(mean)


def _place(kind: int) -> int:
    return whole_number("kind", kind, most=2) - 1
