"""A fit in the sampler's own terms: its draws, its verdict and what may be shared of it."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
from jaxtyping import Int

from gmcjax.arguments import whole_number
from gmcjax.errors import GmcjaxError
from gmcjax.gmc.checks import misfit, quantities, verdict
from gmcjax.gmc.model.options import Options
from gmcjax.gmc.posterior.draws import Posterior
from gmcjax.gmc.posterior.sharing import EntityStructure, Sharing, anonymise, without_values
from gmcjax.gmc.run.chains import Chains
from gmcjax.inference.results import Draws, Result
from gmcjax.parallel import WorkerPool, one_blas_thread
from gmcjax.rules.keeping import Rulebook
from gmcjax.tables.codec.given import Table
from gmcjax.tables.codec.schema import Schema


class Training(NamedTuple):
    """All that concerns the fitted rows. A saved fit holds it only when asked."""

    table: Table
    chains: Chains


@dataclass(repr=False, eq=False)
class GMCResult(Result):
    """The part of `GMCFit` that needs no table."""

    groups: Mapping[str, Draws]
    seed: int
    schema: Schema
    options: Options
    sweeps: int
    _posterior: Posterior
    _verdict: verdict.MixtureVerdict
    _findings: verdict.Findings
    _training: Training | None
    _sharing: Sharing | None = None  # None until the fit has been made shareable.

    @classmethod
    @one_blas_thread
    def of(cls, schema: Schema, table: Table, chains: Chains) -> Self:
        assert chains.record is not None
        record, columns = chains.record, schema.modelled
        posterior = Posterior(chains.encoding, record.parameters)
        every = quantities.identified(chains, posterior, columns)
        # The chains' fills do not yet keep the rules, whose relations are exact once they do.
        ruled = [{*own.variables} for own in Rulebook(schema).sets]
        missed = misfit.misfits(chains, posterior, columns)
        missed = [x for x in missed if all(len(own & {*x.columns}) < 2 for own in ruled)]
        findings = verdict.Findings(
            [*verdict.too_short(chains, columns), *verdict.stuck_cells(chains, columns)],
            [own.sentence for own in missed if own.grave],
            [*verdict.notes(chains, columns), *(own.sentence for own in missed if not own.grave)],
        )
        judged = verdict.verdict(every, chains.options, findings)
        groups = quantities.trace_groups(every, judged, posterior, columns)
        return cls(
            groups=groups | {"clustering": quantities.clustering(record)},
            seed=chains.seed,
            schema=schema,
            options=chains.options,
            sweeps=chains.done,
            _posterior=posterior,
            _verdict=judged,
            _findings=findings,
            _training=Training(table, chains),
        )

    @property
    def groupings(self) -> list[str]:
        """The columns whose every value has effects of its own on the others."""
        places = self._posterior.encoding.positions(self.schema.positions)
        return [self.schema.columns[j].label for j in places]

    @property
    def entities(self) -> list[str]:
        """The columns that name people or the like, each of whom has several rows."""
        return list(self._sharing.entities) if self._sharing else self._structure.names(self.schema)

    def shareable(self) -> Self:
        """Return the fit without its rows, and without anything that points to one entity.

        Synthetic rows, a default saved file and a report all come from this.
        """
        return self if self._sharing else self._shareable

    def diagnose(self) -> verdict.MixtureVerdict:
        return self._verdict

    def extend(self, sweeps: int | None = None, *, progress: bool | None = None) -> Self:
        """Return a fit whose chains have run `sweeps` further: by default, as far again."""
        table, chains = self._rows("run on")
        stage = chains.next_stage(self.sweeps if sweeps is None else whole_number("sweeps", sweeps))
        with WorkerPool("Sampling", "sweeps", progress) as workers:
            return self.of(self.schema, table, chains.run(stage, workers))

    def occupancy(self) -> Int[np.ndarray, "chain draw comp"]:
        """Return the number of rows in each component, largest first."""
        return np.sort(self.groups["clustering"].values["occupancy"])[..., ::-1]

    @property
    def _fitted_rows(self) -> int:
        return int(self.groups["clustering"].values["occupancy"][0, 0].sum())

    @cached_property
    def _rulebook(self) -> Rulebook:
        return Rulebook(self.schema)

    @cached_property
    def _structure(self) -> EntityStructure:
        if self._training is None:
            return EntityStructure.of_posterior(self.schema, self._posterior, self._fitted_rows)
        encoding, table = self._posterior.encoding, self._training.table
        return EntityStructure.of_table(self.schema, encoding, table, self.options.entities)

    @cached_property
    def _shareable(self) -> Self:
        if not self._structure.entities and not any(self._structure.private):
            return replace(self, _training=None, _sharing=Sharing())
        rows = self.groups["clustering"].values["occupancy"]
        schema, posterior, sharing = anonymise(self.schema, self._posterior, self._structure, rows)
        every = without_values(self.groups["identified"], self._structure, self.schema)
        judged = verdict.verdict(every, self.options, self._findings)
        groups = quantities.trace_groups(every, judged, posterior, schema.modelled)
        return replace(
            self,
            groups={**self.groups, **groups},
            schema=schema,
            _posterior=posterior,
            _verdict=judged,
            _training=None,
            _sharing=sharing,
        )

    def _rows(self, task: str) -> Training:
        if self._training is None:
            raise GmcjaxError(
                f"This fit was saved without its rows, so it cannot {task}. Pass the table, as in "
                "fit.impute(table), or save the fit with rows=True."
            )
        return self._training
