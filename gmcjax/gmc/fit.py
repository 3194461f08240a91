"""`GMCFit`: a fitted Gaussian mixture copula, in the terms of its table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np
import pandas as pd
from jaxtyping import Int

from gmcjax.arguments import resolve_seed, whole_number
from gmcjax.diagnostics import Diagnosis
from gmcjax.errors import GmcjaxError
from gmcjax.gmc import quantities, verdict
from gmcjax.gmc.cdfs import MarginDraws, margin_draws
from gmcjax.gmc.chains import Chains
from gmcjax.gmc.given import given_table, refuse_unobserved_levels, with_given
from gmcjax.gmc.implied import bin_cuts
from gmcjax.gmc.options import Options
from gmcjax.gmc.picking import Fills, kept_fills, spread
from gmcjax.gmc.posterior import Posterior
from gmcjax.gmc.products import Imputations, check_tables
from gmcjax.memory import check_memory
from gmcjax.parallel import Crew
from gmcjax.results import Draws, Result
from gmcjax.storage import PathLike, write_fit
from gmcjax.tables.schema import Schema

if TYPE_CHECKING:
    from gmcjax.gmc.quality import Quality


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

    @classmethod
    def of(cls, schema: Schema, table: pd.DataFrame, chains: Chains) -> Self:
        assert chains.record is not None
        record, encoding, columns = chains.record, chains.encoding, schema.modelled
        posterior = Posterior(encoding, record.parameters)
        every = quantities.identified(record, posterior.law, encoding, columns)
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
        return (
            f"Gaussian mixture copula fitted to {rows:,} rows: "
            f"{chains} chains of {self.sweeps:,} sweeps, seed {self.seed}.\n"
            f"{self.kinds[['kind', 'inferred', 'gaps']]}\n{self.diagnose()}"
        )

    @property
    def kinds(self) -> pd.DataFrame:
        """A row for each column: its kind, whether that was inferred, and why."""
        return self.schema.describe()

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
        with Crew("Sampling", "sweeps", progress) as crew:
            return self.of(self.schema, table, chains.run(stage, crew))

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
        m, seed = whole_number("m", m), self.seed if seed is None else resolve_seed(seed)
        table = self._rows("fill them").table if new_rows is None else new_rows
        low, high, wanted = self.schema.encode(table, unseen)
        check_tables(m, table.size)
        if unseen == "refuse":
            refuse_unobserved_levels(self.schema, self._posterior.encoding, low, high)
        drawn = (
            None if new_rows is not None else kept_fills(self._rows("fill them").chains, m, seed)
        )
        if drawn is None:
            rows = np.flatnonzero(wanted.any(1))
            with Crew("Imputing", "rows", progress) as crew:
                every = self._posterior.impute(low[rows], high[rows], m, seed, crew)
            drawn = [{j: (rows, x) for j, x in enumerate(numbers.T)} for numbers in every]

        def completed(fills: Fills) -> pd.DataFrame:
            numbers = np.zeros_like(low)
            for j, (rows, values) in fills.items():
                numbers[rows, j] = values
            return self.schema.complete(table, numbers)

        return Imputations(map(completed, drawn), self, seed)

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
        """
        if n is None:
            n = len(given) if isinstance(given, pd.DataFrame) else int(self.occupancy()[0, 0].sum())
        n, draws, seed = whole_number("n", n), whole_number("draws", draws), resolve_seed(seed)
        check_memory(40 * n * len(self.schema.columns), f"{n:,} rows", "Simulate them in batches.")
        if not adjust and (asked := [c.where for c in self.schema.columns if c.rules]):
            raise GmcjaxError(
                f"{asked[0]} applies to some rows only, so adjust=False cannot keep its observed "
                "margin. Leave that option out."
            )
        with Crew("Simulating", "rows", progress) as crew:
            if given is None:
                table = self.schema.build(self._posterior.simulate(n, draws, seed, adjust, crew))
            else:
                known = given_table(self.schema, given, n)
                low, high, _ = self.schema.encode(known)
                refuse_unobserved_levels(self.schema, self._posterior.encoding, low, high)
                numbers = self._posterior.simulate_given(low, high, draws, seed, adjust, crew)
                table = with_given(self.schema, numbers.clip(low, high), known)
        table.attrs["seed"] = seed
        return table

    def quality(
        self,
        synthetic: pd.DataFrame | None = None,
        table: pd.DataFrame | None = None,
        seed: int = 0,
    ) -> "Quality":
        """Compare synthetic rows (by default, fresh ones) with real ones (the fitted table)."""
        from gmcjax.gmc.quality import compare

        real = self._rows("compare with them").table if table is None else table
        synthetic = self.simulate(len(real), seed) if synthetic is None else synthetic
        completed = self.impute(table, m=1, seed=seed)[0]
        return compare(self.schema, real, completed, synthetic, seed)

    def margin(self, name: Hashable, values: Sequence[Any] | None = None) -> MarginDraws:
        """Return posterior draws of an ordered column's CDF, at `values` or over its range."""
        return margin_draws(self, name, values)

    def correlation(self) -> pd.DataFrame:
        """Return the posterior mean of Spearman's correlations between the ordered columns."""
        margins = self._posterior.encoding.margins
        matrix, pairs = np.eye(len(margins)), np.array(np.triu_indices(len(margins), 1))
        if pairs.size:
            picked = spread(np.clip(10**6 // pairs.size, 4, 100), self._posterior.shape, self.seed)
            law, cuts = self._posterior.law.at(picked), bin_cuts(list(margins.values()))
            matrix[*pairs] = matrix[*pairs[::-1]] = law.rank_correlation(cuts, pairs).mean(0)
        labels = [self.schema.modelled[j].label for j in margins]
        return pd.DataFrame(matrix, labels, labels)

    def occupancy(self) -> Int[np.ndarray, "chain draw comp"]:
        """Return the number of rows in each component, largest first."""
        return np.sort(self.groups["clustering"].values["occupancy"])[..., ::-1]

    def save(self, path: PathLike, rows: bool = False) -> None:
        """Write one netCDF file for `gmcjax.load`.

        It holds each column's distinct values, but no rows unless `rows=True`, which the loaded
        fit needs to fill the same table from its chains, or to run on.
        """
        from gmcjax.gmc.saving import to_saved

        write_fit(path, to_saved(self, self._rows("save them") if rows else None))

    def _rows(self, task: str) -> Training:
        if self._training is None:
            raise GmcjaxError(
                f"This fit was saved without its rows, so it cannot {task}. Pass the table, as in "
                "fit.impute(table), or save the fit with rows=True."
            )
        return self._training
