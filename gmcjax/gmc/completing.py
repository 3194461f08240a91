"""The numbers of a table's imputations: the mixture's draws, under outcomes' models and rules."""

import warnings
from functools import cached_property, partial

import numpy as np
from jaxtyping import Float, Int

from gmcjax.analysis.model import Model
from gmcjax.errors import GmcjaxWarning
from gmcjax.gmc import adapter
from gmcjax.gmc.model.encoding import Matrix
from gmcjax.gmc.posterior.outcomes.planning import stated_outcomes
from gmcjax.gmc.posterior.outcomes.resampling import Intervals, Resampler, completed
from gmcjax.gmc.posterior.outcomes.survival import Survival
from gmcjax.gmc.posterior.rules import Ties, keep_rules
from gmcjax.gmc.posterior.thinning import Fills, kept_fills, spread
from gmcjax.gmc.result import GMCResult
from gmcjax.gmc.run.structure import known_cells
from gmcjax.memory import check_memory
from gmcjax.parallel import WorkerPool
from gmcjax.rules.stated import refuse_broken
from gmcjax.tables.codec.given import Table
from gmcjax.tables.infer.follow_up import find_follow_up

SPARES = 8  # Other fills that a row may try in turn, if its own break a rule.
# Of the rows with gaps. More of them under other parameters would blur the doubt about those.
MOST_SPARED = 0.05


def resampler_of(fit: GMCResult) -> tuple[Resampler | None, Survival | None]:
    """Return what suits the fitted table's gaps to the stated analyses, or else to a Cox model."""
    options, book, posterior = fit.options, fit._rulebook, fit._posterior
    searches = options.terms is not False and options.prior != "published"
    pair = find_follow_up(fit.schema.modelled) if searches else None
    if fit._training is None or not (options.analysis or pair):
        return None, None
    table, chains = fit._training
    if not (fills := kept_fills(chains, 1, fit.seed)):
        return None, None
    intervals = _intervals(fit, table, "refuse")
    numbers = completed(*intervals[:2], fills[0])
    if options.analysis:
        bind = partial(Model.of, table=table, known=fit.schema.shown, whole=False)
        plan = stated_outcomes(options.formulas, bind, book, posterior, intervals, numbers)
        return Resampler(chains, book, intervals, *plan) if plan[0] else None, None
    assert pair is not None
    survival = Survival.learn(book, posterior, intervals, pair, numbers, fit.seed)
    if survival is None or not survival.served:
        return None, survival
    echoes = book.tied_to(pair)
    return Resampler(chains, book, intervals, [survival], survival.served, echoes), survival


class Completion:
    """`m` imputations of the fitted table, or of `new_rows`."""

    def __init__(
        self,
        fit: GMCResult,
        resampler: Resampler | None,
        new_rows: Table | None,
        m: int,
        seed: int,
        unseen: str,
        progress: bool | None,
    ) -> None:
        posterior, self._fit, self._seed, self._unseen = fit._posterior, fit, seed, unseen
        self._spares: list[list[Fills]] = []
        if new_rows is None:
            self._table, chains = fit._rows("fill them")
            drawn = kept_fills(chains, m, seed)
            if resampler is None and fit._rulebook.rules:
                others = (kept_fills(chains, m, [seed, 1 + turn]) for turn in range(SPARES))
                self._spares = [fills for fills in others if fills]
        else:
            self._table, drawn = new_rows, None
            if fit.options.analysis:
                message = (
                    "The stated analysis shapes only the fitted table's imputations, and these "
                    "rows are filled without it. To analyse them, fit them with analysis=."
                )
                warnings.warn(message, GmcjaxWarning, stacklevel=4)
        self._known = None
        if drawn is None or posterior.encoding.fixed or fit._rulebook.rules:
            low, high, wanted = _intervals(fit, self._table, unseen, determined=True)
            self._known = (low, high) if posterior.encoding.fixed or fit._rulebook.rules else None
        if drawn is None:
            what, wanted = f"{m:,} completed tables", wanted[:, : len(fit.schema.modelled)]
            check_memory(8 * m * int(wanted.sum()), what, "Ask for a smaller m.")
            with WorkerPool("Imputing", "rows", progress) as workers:
                drawn = posterior.impute(low, high, wanted, m, seed, workers)
        if resampler is not None:
            # Each step of a sensitivity analysis asks again.
            if (suited := resampler.latest.get((m, seed))) is None:
                with WorkerPool("Imputing", "tables", progress) as workers:
                    suited = resampler.resample(drawn, posterior.shape, seed, workers)
                resampler.latest.clear()
                resampler.latest[m, seed] = suited
            drawn = suited
        self._drawn, self._draws = drawn, spread(m, posterior.shape, seed)

    def numbers(self, index: int) -> Matrix:
        """Return the modelled columns. A cell that needs no fill may be NaN."""
        posterior, known, width = self._fit._posterior, self._known, len(self._fit.schema.modelled)
        if known is None:
            return _placed(self._drawn[index], (len(self._table), width))
        exact, encoding = np.where(known[0] == known[1], known[0], np.nan), posterior.encoding
        book, draw, seeds = self._fit._rulebook, self._draws[index], [self._seed, index]

        def whole(fills: Fills) -> Matrix:
            return np.where(np.isnan(exact), _placed(fills, exact.shape), exact)

        # A stray row takes its fills from another draw of the chains. A fresh one must be compiled.
        numbers, gappy = whole(self._drawn[index]), np.isnan(exact).any(1)
        stray = np.flatnonzero(gappy)
        for spare in self._spares:
            stray = stray[book.keep(known[0][stray], known[1][stray], numbers[stray], seeds, None)]
            if not 0 < len(stray) <= MOST_SPARED * gappy.sum():
                break
            numbers[stray] = whole(spare[index])[stray]
        ties = (
            Ties(encoding.fixed_columns, partial(encoding.shared, exact))
            if encoding.fixed
            else None
        )
        return keep_rules(book, posterior, draw, known, numbers, seeds, ties)[:, :width]

    def again(
        self, index: int, rows: Int[np.ndarray, " row"], count: int
    ) -> Float[np.ndarray, "count row column"]:
        """Draw some rows many more times, under the same posterior draw."""
        low, high, _ = (x[rows] for x in self._open)
        draw, seeds = self._draws[index], [self._seed, index, 1]
        return self._fit._posterior.rows_given(draw, low, high, seeds, True, WorkerPool(), count)

    @cached_property
    def _open(self) -> Intervals:
        return _intervals(self._fit, self._table, self._unseen)


def _placed(fills: Fills, shape: tuple[int, ...]) -> Matrix:
    numbers = np.full(shape, np.nan, order="F")
    for j, (rows, values) in fills.items():
        numbers[rows, j] = values
    return numbers


def _intervals(fit: GMCResult, table: Table, unseen: str, determined: bool = False) -> Intervals:
    """Cells that rules or an entity settle become points. They stay wanted if `determined`."""
    low, high, wanted = adapter.encode_new_rows(fit, table, unseen)
    refuse_broken(fit._rulebook, low, high, table.index)
    low, high = known_cells(fit._posterior.encoding, fit._rulebook, low, high)
    wanted = np.pad(wanted, ((0, 0), (0, low.shape[1] - wanted.shape[1])))
    return low, high, wanted if determined else wanted & (low < high)
