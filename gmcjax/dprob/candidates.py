"""The models to compare, numbered from 0: all subsets of the predictors, or a list of formulas."""

import re
from abc import ABC, abstractmethod
from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
from jaxtyping import Float, Int

from gmcjax.arguments import suggest, whole_number
from gmcjax.dprob import subsets
from gmcjax.dprob.design import Design, Rows, Vector, columns_in, name_of
from gmcjax.dprob.divergence import Scorer
from gmcjax.dprob.frames import as_list
from gmcjax.dprob.process import Posterior
from gmcjax.dprob.search import RIVAL
from gmcjax.errors import GmcjaxError, SpecError
from gmcjax.spec.expressions import Node
from gmcjax.spec.formulas import INTERCEPT, Term, parse_formula

MOST_SUBSET_PREDICTORS = 22
MOST_FORMULAS = 10_000

Weights = Float[np.ndarray, " model"]
Numbers = Int[np.ndarray, " chosen"]
Choice = str | int | Collection[Hashable]


class Candidates(ABC):
    count: int
    columns: list[Hashable]  # Those that any model uses.

    @abstractmethod
    def terms(self, model: int) -> tuple[Term, ...]: ...

    @abstractmethod
    def check(self, rows: Rows, response: Hashable, role: str) -> None:
        """Refuse rows on which some model cannot be fitted."""

    @abstractmethod
    def divergences(self, rows: Rows, scorer: Scorer) -> Float[np.ndarray, "2 model"]: ...

    @abstractmethod
    def average(self, rows: Rows, y: Vector, weights: Weights, new: Rows) -> Vector:
        """Return the weighted mean of the models' least-squares predictions."""

    @abstractmethod
    def inclusion(self, weights: Weights) -> list[float]:
        """Return, for each of `columns`, the weight of the models that use it."""

    @abstractmethod
    def _find(self, model: Choice) -> int | None: ...

    def doubts(self, rows: Rows, reference: Posterior) -> Iterator[str]:
        """Yield reasons why the reference cannot judge these models."""
        return iter(())

    def describe(self, models: Numbers) -> dict[str, Any]:
        """Return the columns of a table that say which models these are."""
        return {"predictors": [self.predictors(model) for model in models.tolist()]}

    def predictors(self, model: int) -> tuple[Hashable, ...]:
        return tuple(name_of(term) for term in self.terms(model) if term)

    def design(self, model: int, rows: Rows) -> Design:
        return Design(f"Model {model}", self.terms(model), rows)

    def predict(self, rows: Rows, y: Vector, model: int, new: Rows) -> Vector:
        design = self.design(model, rows)
        return design.at(new) @ design.solve(y)

    def find(self, model: Choice) -> int:
        if isinstance(model, Integral):
            return whole_number("model", model, least=0, most=self.count - 1)
        if (found := self._find(model)) is None:
            raise GmcjaxError(
                f"model={model!r} names no single candidate. Give 'average', 'best', 'reference', "
                "a number from the index of .table, a tuple of predictors, or one of the formulas."
            )
        return found


class Subsets(Candidates):
    """Bit j of a model's number selects predictor j."""

    def __init__(self, predictors: Sequence[Hashable]) -> None:
        if len(predictors) > MOST_SUBSET_PREDICTORS:
            raise GmcjaxError(
                f"{len(predictors)} predictors have 2^{len(predictors)} subsets, and the limit is "
                f"2^{MOST_SUBSET_PREDICTORS} = {2**MOST_SUBSET_PREDICTORS:,}. Name at most "
                f"{MOST_SUBSET_PREDICTORS} predictors, or list the models in formulas=[...]."
            )
        self.columns, self.count = list(predictors), 2 ** len(predictors)

    def terms(self, model: int) -> tuple[Term, ...]:
        chosen = (name for j, name in enumerate(self.columns) if model >> j & 1)
        return (INTERCEPT, *((Node("name", leaf=name),) for name in chosen))

    def check(self, rows: Rows, response: Hashable, role: str) -> None:
        Design(role, self.terms(self.count - 1), rows).check(response, rows.values[response])

    def divergences(self, rows: Rows, scorer: Scorer) -> Float[np.ndarray, "2 model"]:
        full = self.design(self.count - 1, rows)
        return subsets.divergences(full.matrix[:, 1:], full.widths[1:], scorer)

    def average(self, rows: Rows, y: Vector, weights: Weights, new: Rows) -> Vector:
        full = self.design(self.count - 1, rows)
        slopes = subsets.mean_slopes(full.matrix[:, 1:], full.widths[1:], y, weights)
        return y.mean() + full.at(new)[:, 1:] @ slopes

    def inclusion(self, weights: Weights) -> list[float]:
        return [weights.reshape(-1, 2, 2**j)[:, 1].sum() for j in range(len(self.columns))]

    def describe(self, models: Numbers) -> dict[str, Any]:
        # Joining two looked-up halves is what makes a million tuples quick.
        half = len(self.columns) // 2
        low = [self.predictors(model) for model in range(2**half)]
        high = [self.predictors(model) for model in range(0, self.count, 2**half)]
        joined = (low[model % 2**half] + high[model >> half] for model in map(int, models))
        return {"predictors": np.fromiter(joined, object, len(models))}

    def _find(self, model: Choice) -> int | None:
        if not isinstance(model, tuple | list | set):
            return None
        for name in model:
            if name not in self.columns:
                raise GmcjaxError(f"model: {name!r} is no predictor. {suggest(name, self.columns)}")
        return sum(2**j for j, name in enumerate(self.columns) if name in model)


class Formulas(Candidates):
    def __init__(self, texts: Iterable[str], response: Hashable, center: bool) -> None:
        self.texts = as_list(texts)
        self.count, self._response = len(self.texts), response
        if not 0 < self.count <= MOST_FORMULAS:
            raise SpecError(f"formulas takes 1 to {MOST_FORMULAS:,} formulas, not {self.count:,}.")
        self._terms = [self._parse(text) for text in self.texts]
        self._numbers: dict[frozenset[Any], int] = {}
        for model, (text, terms) in enumerate(zip(self.texts, self._terms, strict=True)):
            if center and INTERCEPT not in terms:
                raise SpecError(
                    f"Formula {text!r} has no intercept, so centring the response would make it "
                    "another model. Keep the intercept, or pass center=False."
                )
            if (first := self._numbers.setdefault(_key(terms), model)) != model:
                raise _one_model(self.texts[first], text)
        self.columns = columns_in(tuple(term for terms in self._terms for term in terms))

    def terms(self, model: int) -> tuple[Term, ...]:
        return self._terms[model]

    def check(self, rows: Rows, response: Hashable, role: str) -> None:
        spans: dict[frozenset[Any], str] = {}
        for text, terms in zip(self.texts, self._terms, strict=True):
            design = Design(f"{role}, formula {text!r}", terms, rows)
            design.check(response, rows.values[response])
            # Between categoricals, a:b is a*b.
            if (first := spans.setdefault(frozenset(design.blocks), text)) != text:
                raise _one_model(first, text)

    def divergences(self, rows: Rows, scorer: Scorer) -> Float[np.ndarray, "2 model"]:
        designs = (self.design(model, rows) for model in range(self.count))
        return np.column_stack([scorer.score(design.matrix) for design in designs])

    def average(self, rows: Rows, y: Vector, weights: Weights, new: Rows) -> Vector:
        parts = (w * self.predict(rows, y, model, new) for model, w in enumerate(weights) if w)
        return sum(parts, np.zeros(new.length))

    def inclusion(self, weights: Weights) -> list[float]:
        used = [columns_in(terms) for terms in self._terms]
        return [weights[[name in names for names in used]].sum() for name in self.columns]

    def doubts(self, rows: Rows, reference: Posterior) -> Iterator[str]:
        # A model that fits better than the reference diverges from it too, and so ranks low.
        y, leads = reference.problem.y, []
        for model in range(self.count):
            design = self.design(model, rows)
            size = sum(design.widths)
            squares = ((y - design.matrix @ design.solve(y)) ** 2).sum()
            variance = (squares + 2 * reference.problem.b) / (2 * reference.problem.alpha - size)
            ratio = variance / reference.sigma2
            leads.append(((size - len(y)) / 2 * np.log(ratio) - size, ratio, self.texts[model]))
        lead, ratio, text = max(leads)
        if lead > RIVAL:
            yield (
                f"Formula {text!r} fits better than the reference, with {ratio:.2g} times its "
                "noise variance, so the ranking and the weights cannot be trusted. Let the "
                "reference see its transformed terms, such as the log of a skewed column: add "
                "them to the table as columns, and use those in the formulas."
            )

    def describe(self, models: Numbers) -> dict[str, Any]:
        return super().describe(models) | {"formula": [self.texts[model] for model in models]}

    def _find(self, model: Choice) -> int | None:
        if isinstance(model, str) and ("~" in model or model in self.texts):
            return self._numbers.get(_key(self._parse(model)))
        if not isinstance(model, tuple | list | set):
            return None
        found = [k for k in range(self.count) if set(self.predictors(k)) == set(model)]
        return found[0] if len(found) == 1 else None

    def _parse(self, text: object) -> tuple[Term, ...]:
        if not isinstance(text, str):
            raise SpecError(f"A formula is text such as 'y ~ a + log(b)', not {text!r}.")
        where, response = f"Formula {text!r}", self._response
        if re.search(r"(?<![\w.])(C|factor)\s*\(", re.sub("`[^`]*`", "", text)):
            raise SpecError(
                f"{where}: a column of text or a categorical is a category already, so write its "
                "name alone, with no C(). Numbers that are labels need .astype('category')."
            )
        terms = parse_formula(where, text)
        if text.rpartition("~")[0].strip().strip("`") not in ("", str(response)):
            raise SpecError(
                f"{where}: the left side must be the response, {response!r}, as all models share "
                "one reference. To transform the response, add that column to the table."
            )
        if response in columns_in(terms):
            raise SpecError(f"{where} has the response {response!r} on its right. Remove it.")
        return terms


def _one_model(first: str, second: str) -> SpecError:
    return SpecError(
        f"Formulas {first!r} and {second!r} are one model, which would get twice its weight. "
        "Keep one."
    )


def _key(terms: tuple[Term, ...]) -> frozenset[Any]:
    return frozenset(map(frozenset, terms))
