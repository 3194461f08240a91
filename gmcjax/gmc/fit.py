"""`GMCFit`: a fitted Gaussian mixture copula, in the terms of its table."""

import warnings
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from gmcjax.arguments import listing, resolve_seed, whole_number
from gmcjax.atomic import PathLike
from gmcjax.errors import GmcjaxError, GmcjaxWarning
from gmcjax.gmc.cdfs import MarginDraws, margin_draws
from gmcjax.gmc.checks import quantities, verdict
from gmcjax.gmc.given import given_table, mark_new_groups, refuse_unobserved_levels, with_given
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.thinning import Fills, kept_fills
from gmcjax.gmc.run.chains import Chains
from gmcjax.gmc.sharing import LABELS_REASON, EntityStructure, Sharing, anonymise, without_values
from gmcjax.inference.diagnostics import Diagnosis
from gmcjax.inference.imputations import MOST_TABLES, Imputations
from gmcjax.inference.results import Draws, Result
from gmcjax.inference.storage import write_fit
from gmcjax.memory import check_memory
from gmcjax.parallel import WorkerPool
from gmcjax.tables.codec.chunks import CHUNK_ROWS, recut
from gmcjax.tables.codec.schema import Schema
from gmcjax.tables.infer.schema import check_new_rows

if TYPE_CHECKING:
    from gmcjax.gmc.checks.quality import Quality


MOST_SURVEYED = 100_000  # Simulated rows.


class Training(NamedTuple):
    """All that concerns the fitted rows. A saved fit holds it only when asked."""

    table: pd.DataFrame
    chains: Chains


@dataclass(repr=False, eq=False)
class GMCFit(Result):
    """A fitted Gaussian mixture copula, from `gmcjax.fit_gmc` or `gmcjax.load`.

    The trace's group `identified` holds all the quantities that are judged, and `posterior` up
    to 40 of them. `parameters` and `clustering` are not identified: R-hat means nothing there.
    """

    groups: Mapping[str, Draws]
    seed: int
    schema: Schema
    options: Options
    sweeps: int
    _posterior: Posterior
    _verdict: Diagnosis
    _stuck: Sequence[str]
    _training: Training | None
    _sharing: Sharing | None = None  # None until the fit has been made shareable.

    @classmethod
    def of(cls, schema: Schema, table: pd.DataFrame, chains: Chains) -> Self:
        assert chains.record is not None
        record, encoding, columns = chains.record, chains.encoding, schema.modelled
        posterior = Posterior(encoding, record.parameters)
        every = quantities.identified(record, posterior, columns)
        stuck = list(verdict.stuck_cells(chains, columns))
        judged = verdict.verdict(every, chains.options, stuck, list(verdict.notes(chains, columns)))
        groups = {
            "posterior": quantities.headline(every, judged.table["r_hat"]),
            "identified": every,
            "parameters": quantities.raw_parameters(record.parameters, encoding, columns),
            "clustering": quantities.clustering(record),
        }
        run = schema, chains.options, chains.done
        return cls(groups, chains.seed, *run, posterior, judged, stuck, Training(table, chains))

    def __repr__(self) -> str:
        rows, chains = self.occupancy()[0, 0].sum(), self.options.chains
        grouped = f"Grouped by {listing(self.groupings)}.\n" if self.groupings else ""
        if self.entities:
            grouped += f"Synthetic rows and saved fits hold no real {listing(self.entities)}.\n"
        return (
            f"Gaussian mixture copula fitted to {rows:,} rows: "
            f"{chains} chains of {self.sweeps:,} sweeps, seed {self.seed}.\n"
            f"{self.kinds[['kind', 'inferred', 'gaps']]}\n{grouped}{self.diagnose()}"
        )

    @property
    def kinds(self) -> pd.DataFrame:
        """A row for each column: its kind, whether that was inferred, and why."""
        return self.schema.describe()

    @property
    def groupings(self) -> list[str]:
        """The columns whose every value has effects of its own on the others."""
        return [
            self.schema.modelled[own.column].label for own in self._posterior.encoding.groupings
        ]

    @property
    def entities(self) -> list[str]:
        """The columns that name people or the like, each of whom has several rows."""
        return list(self._sharing.entities) if self._sharing else self._structure.names(self.schema)

    def shareable(self) -> "GMCFit":
        """Return the fit without its rows, and without anything that points to one entity.

        Synthetic rows, a default saved file and a report all come from this.
        """
        return self if self._sharing else self._shareable

    @cached_property
    def _structure(self) -> EntityStructure:
        if self._training is not None:
            return EntityStructure.of(
                self.schema, self._posterior.encoding, self._training.table, self.options.entities
            )
        # A file of format 1 may hold its entities' effects, and no rows to find them in.
        spans = self._posterior.simulate(
            min(self._size(None), MOST_SURVEYED), 1, 0, True, WorkerPool()
        )
        rows = self.schema.build(np.concatenate([numbers for _, numbers in spans]))
        return EntityStructure.of(self.schema, self._posterior.encoding, rows, None, simulated=True)

    @cached_property
    def _shareable(self) -> "GMCFit":
        if not self._structure.entities and not any(self._structure.private):
            return replace(self, _training=None, _sharing=Sharing())
        schema, posterior, sharing = anonymise(self.schema, self._posterior, self._structure)
        every = without_values(self.groups["identified"], self._structure, self.schema)
        judged = verdict.verdict(every, self.options, self._stuck, self._verdict.notes)
        groups = {
            **self.groups,
            "posterior": quantities.headline(every, judged.table["r_hat"]),
            "identified": every,
            "parameters": quantities.raw_parameters(
                posterior.parameters, posterior.encoding, schema.modelled
            ),
        }
        run = schema, self.options, self.sweeps
        return GMCFit(groups, self.seed, *run, posterior, judged, self._stuck, None, sharing)

    @property
    def table(self) -> pd.DataFrame | None:
        """A copy of the fitted table, or None if the fit was saved without its rows."""
        return None if self._training is None else self._training.table.copy()

    def diagnose(self) -> Diagnosis:
        return self._verdict

    def extend(self, sweeps: int | None = None, *, progress: bool | None = None) -> Self:
        """Return a fit whose chains have run `sweeps` further: by default, as far again."""
        table, chains = self._rows("run on")
        stage = chains.next_stage(self.sweeps if sweeps is None else whole_number("sweeps", sweeps))
        with WorkerPool("Sampling", "sweeps", progress) as workers:
            return self.of(self.schema, table, chains.run(stage, workers))

    def impute(
        self,
        new_rows: pd.DataFrame | None = None,
        m: int = 10,
        seed: int | None = None,
        *,
        unseen: str = "refuse",
        progress: bool | None = None,
    ) -> Imputations:
        """Return `m` completed copies of the fitted table, or of `new_rows`.

        The seed defaults to the fit's. A level that the fit has not seen is refused, or with
        `unseen="gap"` kept in place and used to predict nothing.
        """
        if isinstance(new_rows, int):
            raise GmcjaxError(f"The first argument is for new rows. Write impute(m={new_rows}).")
        m = whole_number("m", m, most=MOST_TABLES)
        seed = self.seed if seed is None else resolve_seed(seed)
        if new_rows is not None:
            margins = self._posterior.encoding.margins.items()
            check_new_rows(
                self.schema, new_rows, {j: (x.values[0], x.values[-1]) for j, x in margins}
            )
        table = self._rows("fill them").table if new_rows is None else new_rows
        kept = kept_fills(self._rows("fill them").chains, m, seed) if new_rows is None else None
        drawn = kept or self._fill_anew(table, m, seed, unseen, progress)
        complete = self.schema.completer(table if new_rows is None else table.copy())
        shape = len(table), len(self.schema.modelled)

        def build(index: int) -> pd.DataFrame:
            numbers = np.zeros(shape, order="F")
            for j, (rows, values) in drawn[index].items():
                numbers[rows, j] = values
            return complete(numbers)

        return Imputations(build, m, self, seed)

    def _fill_anew(
        self, table: pd.DataFrame, m: int, seed: int, unseen: str, progress: bool | None
    ) -> list[Fills]:
        low, high, wanted = self.schema.encode(table, unseen)
        if left := [
            c.name
            for c in self.schema.columns
            if c.reason == LABELS_REASON and c.gaps and np.any(pd.isna(table.get(c.name, 0)))
        ]:
            message = (
                f"Gaps stay unfilled in {listing(left)}, as this fit holds no real labels. "
                "A fit that is saved with its rows fills them."
            )
            warnings.warn(message, GmcjaxWarning, stacklevel=3)
        check_memory(8 * m * int(wanted.sum()), f"{m:,} completed tables", "Ask for a smaller m.")
        if unseen == "refuse":
            refuse_unobserved_levels(self.schema, self._posterior.encoding, low, high)
        else:
            mark_new_groups(self.schema, self._posterior.encoding, table, low, high)
        with WorkerPool("Imputing", "rows", progress) as workers:
            return self._posterior.impute(low, high, wanted, m, seed, workers)

    def simulate(
        self,
        n: int | None = None,
        seed: int | None = None,
        *,
        given: Mapping[Hashable, Any] | pd.DataFrame | None = None,
        draws: int = 100,
        adjust: bool = True,
        progress: bool | None = None,
    ) -> pd.DataFrame:
        """Return `n` synthetic rows: by default as many as were fitted. `.attrs` has the seed.

        They come from `draws` posterior draws; pooled analyses need `draws=1` for each table.
        `given` holds values of some columns, the same for all rows or a DataFrame with one row for
        each. With `adjust=False` ordered columns keep their observed margins, bias and all.
        The table's `entities` are replaced by new ones, under new labels.
        """
        if self._sharing is None:
            return self.shareable().simulate(
                n, seed, given=given, draws=draws, adjust=adjust, progress=progress
            )
        n, seed = self._size(n, given), resolve_seed(seed)
        check_memory(24 * n * len(self.schema.columns), f"{n:,} rows", "Use simulate_chunks.")
        if given is None:
            return pd.concat(self._spans(n, seed, draws, adjust, progress))
        schema = self.schema.without_blanks()
        known, draws = given_table(schema, given, n), self._check_simulating(draws, adjust)
        low, high, _ = schema.encode(known)
        refuse_unobserved_levels(schema, self._posterior.encoding, low, high)
        with WorkerPool("Simulating", "rows", progress) as workers:
            numbers = self._posterior.simulate_given(low, high, draws, seed, adjust, workers)
        table = with_given(schema, numbers.clip(low, high), known)
        table = self._sharing.labelled(schema, table, size=1)
        table.attrs["seed"] = seed
        return table

    def simulate_chunks(
        self,
        n: int | None = None,
        seed: int | None = None,
        *,
        rows: int = CHUNK_ROWS,
        draws: int = 100,
        adjust: bool = True,
    ) -> Iterator[pd.DataFrame]:
        """Yield the table of `simulate`, `rows` rows at a time. No value depends on `rows`."""
        spans = self.shareable()._spans(self._size(n), resolve_seed(seed), draws, adjust, False)
        return recut(spans, whole_number("rows", rows))

    def _size(self, n: int | None, given: Any = None) -> int:
        fitted = (
            len(given) if isinstance(given, pd.DataFrame) else int(self.occupancy()[0, 0].sum())
        )
        return whole_number("n", fitted if n is None else n, most=2**62)

    def _check_simulating(self, draws: int, adjust: bool) -> int:
        if not adjust and (asked := [c.where for c in self.schema.columns if c.rules]):
            raise GmcjaxError(
                f"{asked[0]} applies to some rows only, so adjust=False cannot keep its observed "
                "margin. Leave that option out."
            )
        return whole_number("draws", draws)

    def _spans(
        self, n: int, seed: int, draws: int, adjust: bool, progress: bool | None
    ) -> Iterator[pd.DataFrame]:
        draws, panel = self._check_simulating(draws, adjust), self._posterior.panel
        sharing, size = self._sharing or Sharing(), panel.size if panel else 1

        def tables() -> Iterator[pd.DataFrame]:
            with WorkerPool("Simulating", "rows", progress) as workers:
                for span, numbers in self._posterior.simulate(n, draws, seed, adjust, workers):
                    table = self.schema.build(numbers).set_axis(pd.RangeIndex(span))
                    table = sharing.labelled(self.schema, table, size)
                    table.attrs["seed"] = seed
                    yield table

        return tables()

    def quality(
        self,
        synthetic: pd.DataFrame | None = None,
        table: pd.DataFrame | None = None,
        seed: int = 0,
    ) -> "Quality":
        """Compare synthetic rows (by default, fresh ones) with real ones (the fitted table)."""
        from gmcjax.gmc.checks.quality import compare

        real = self._rows("compare with them").table if table is None else table
        synthetic = self.simulate(len(real), seed) if synthetic is None else synthetic
        completed = self.impute(table, m=1, seed=seed)[0]
        keys = [c.name for c in self.schema.columns if c.label in self.entities]
        return compare(self.shareable().schema, real, completed, synthetic, keys, seed)

    def margin(self, name: Hashable, values: Sequence[Any] | None = None) -> MarginDraws:
        """Return posterior draws of an ordered column's CDF, at `values` or over its range."""
        return margin_draws(self, name, values)

    def correlation(self) -> pd.DataFrame:
        """Return the posterior mean of Spearman's correlations between the ordered columns."""
        labels = [self.schema.modelled[j].label for j in self._posterior.encoding.margins]
        return pd.DataFrame(self._posterior.correlation(self.seed), labels, labels)

    def occupancy(self) -> Int[np.ndarray, "chain draw comp"]:
        """Return the number of rows in each component, largest first."""
        return np.sort(self.groups["clustering"].values["occupancy"])[..., ::-1]

    def save(self, path: PathLike, rows: bool = False) -> None:
        """Write one netCDF file for `gmcjax.load`.

        It holds the `shareable` fit, which has each column's distinct values but no rows. With
        `rows=True` it holds everything, which the loaded fit needs to run on.
        """
        from gmcjax.gmc.saving import to_saved

        write_fit(
            path, to_saved(self, self._rows("save them")) if rows else to_saved(self.shareable())
        )

    def _rows(self, task: str) -> Training:
        if self._training is None:
            raise GmcjaxError(
                f"This fit was saved without its rows, so it cannot {task}. Pass the table, as in "
                "fit.impute(table), or save the fit with rows=True."
            )
        return self._training
