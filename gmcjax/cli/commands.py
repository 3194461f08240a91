"""What each command does. Every check of the output comes before the fit, which can be long."""

import os
import sys
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any, TextIO, TypeAlias

import pandas as pd

import gmcjax as gx
from gmcjax.arguments import listing, resolve_seed
from gmcjax.atomic import replacing
from gmcjax.errors import GmcjaxError
from gmcjax.inference.frames import as_pandas
from gmcjax.inference.long_form import layout_of
from gmcjax.memory import check_memory
from gmcjax.options import fit_options
from gmcjax.reading import read_for
from gmcjax.spec.files import read_spec
from gmcjax.spec.learned import parse_learned
from gmcjax.spec.sorts import states_margins
from gmcjax.tables.codec.column import Column
from gmcjax.tables.infer.schema import infer_schema
from gmcjax.tables.io.codebook import labelled_like
from gmcjax.tables.io.formats import EXCEL, READ, TEXT, input_format_of, output_format_of
from gmcjax.tables.io.formats.text import write_text
from gmcjax.tables.io.options import ReadOptions
from gmcjax.tables.io.reading import with_numbers
from gmcjax.tables.io.writing import check_writable, write_table

Chunks = Iterable[pd.DataFrame]
TableFit: TypeAlias = "gx.GMCFit | gx.FrugalFit"
CHUNK_CELLS = 2**22
SIMULATED_ROWS = 1000
READING = ("encoding", "separator", "decimal", "header_row", "sheet", "missing")
SAMPLING = ("chains", "components", "budget", "sweeps")
STATED = ("analysis", "family", "by")


class _Rehearsal(Exception):
    """Ends a trial of the output's folder before anything is replaced."""


def say(note: object) -> None:
    print(note, file=sys.stderr)


def describe(arguments: Namespace) -> None:
    from gmcjax.rules.learning import describe_rules, learn_rules, rule_options

    _check_output(arguments)
    spec = _spec(arguments)
    table = _table(arguments, spec)
    learned = parse_learned(spec)
    stated, dropped = rule_options(fit_options(learned.options))
    schema = learn_rules(infer_schema(table, learned), table, learned, stated, dropped)
    schema.encode(table)
    say(f"Read {len(table):,} rows and {table.shape[1]:,} columns.")
    rules = describe_rules(schema)
    if arguments.output is None:
        with _standard_output() as file:
            print(_as_text(schema.describe()), file=file, flush=True)
            if len(rules):
                print(f"\n{_rules_text(rules)}", file=file, flush=True)
    else:
        write_table([schema.describe().reset_index()], arguments.output)
        if len(rules):
            say(_rules_text(rules))
        say(f"Wrote {arguments.output}.")


def impute(arguments: Namespace) -> None:
    from gmcjax.cli.analysis import checked_departure, pooled_table

    _check_output(arguments)
    _check_output(Namespace(**vars(arguments) | {"output": arguments.pooled}))
    spec, output = _spec(arguments), arguments.output
    saved = _mixture(_saved_fit(arguments, arguments.fit)) if arguments.fit else None
    if saved is not None:
        spec = {c.label: _entry_of(c) for c in saved.schema.shown}
    table = _table(arguments, spec, keep_text=_is_text(output))
    layout, copies = arguments.layout, arguments.m + bool(arguments.layout)
    if (taken := layout_of(layout).clash(table.columns)) is not None:
        raise GmcjaxError(
            f"{arguments.table} has a column called {taken!r}, a name that the output needs. "
            "Rename it."
        )
    if output is not None:
        check_writable(output, len(table) * copies, layout_of(layout).numbered(table, 0))
    fills = arguments.m * (1 + int(table.isna().sum().sum()))
    check_memory(4 * fills, f"The fills of {arguments.m:,} copies", "Ask for a smaller -m.")
    options = _given(arguments, *SAMPLING, *STATED)
    departure = checked_departure(arguments, table, spec, saved, options)
    seed = _seed(arguments)
    if saved is None:
        tables = gx.impute(table, spec, arguments.m, seed, **options)
        for stratum, fitted in getattr(tables.fit, "fits", {None: tables.fit}).items():
            if stratum is not None:
                say(f"In the stratum {stratum}:")
            _say_fit(fitted)
        if departure:
            tables = tables.fit.impute(m=arguments.m, **departure)
    else:
        tables = saved.impute(table, arguments.m, seed, unseen=arguments.unseen, **departure)
    chunks = tables.stream_long(layout=layout)
    _write_rows(_typed(chunks, tables.fit, arguments), copies * len(table), output)
    # Last, so that a model that cannot be fitted to some copy costs no imputations.
    if saved is None and tables.fit.options.analysis and arguments.m > 1:
        pooled = pooled_table(tables, arguments.exponentiate)
        for (formula, model), rows in pooled.groupby(["analysis", "model"], sort=False):
            shown = rows.iloc[:, 2:].to_string(index=False, float_format="{:.4g}".format)
            say(f"{formula} ({model})\n{shown}")
        if arguments.pooled is not None:
            write_table([pooled], arguments.pooled)
            say(f"Wrote {arguments.pooled}.")


def synthesize(arguments: Namespace) -> None:
    _check_output(arguments, rows=arguments.n or 0)
    if arguments.table.suffix.lower() == ".nc":
        fitted, rows = _saved_fit(arguments, arguments.table), arguments.n
        if rows is None:
            raise GmcjaxError("Say how many rows to make from a saved fit, such as -n 1000.")
        table, seed = pd.DataFrame(), _seed(arguments)
    else:
        spec = _spec(arguments)
        table = _table(arguments, spec)
        rows = arguments.n or len(table)
        if arguments.output is not None:
            check_writable(arguments.output, rows, table.head(0))
        fitted = _fit_mixture(arguments, table, spec, seed := _seed(arguments))
    width = len(fitted.kinds) if isinstance(fitted, gx.GMCFit) else len(fitted.diagnose().table)
    chunks = map(as_pandas, fitted.simulate_chunks(rows, seed, rows=_chunk_rows(rows, width)))
    if isinstance(fitted, gx.GMCFit):
        fitted = fitted.shareable()
        if fitted.entities:
            say(f"The rows belong to new entities, not to any real {listing(fitted.entities)}.")
        kept = as_pandas(fitted.simulate(1, seed)).columns
        if left := [c.label for c in fitted.schema.shown if c.name not in kept]:
            say(f"Left out, as they are private or not modelled: {listing(left, most=20)}.")
    labelled = (labelled_like(chunk, table) for chunk in chunks)
    _write_rows(_typed(labelled, fitted, arguments), rows, arguments.output)


def fit(arguments: Namespace) -> None:
    _check_output(arguments, suffixes=(".nc",))
    spec = _spec(arguments)
    table, seed = _table(arguments, spec), _seed(arguments)
    if not states_margins(spec):
        _fit_mixture(arguments, table, spec, seed).save(arguments.output, rows=arguments.keep_rows)
    elif unused := [name for name in (*SAMPLING[1:], "keep_rows") if getattr(arguments, name)]:
        raise GmcjaxError(f"--{unused[0].replace('_', '-')} is for learned margins. Leave it out.")
    else:
        fitted = gx.CopulaModel(spec or {}).fit(table, seed=seed, **_given(arguments, "chains"))
        say(fitted.diagnose())
        fitted.save(arguments.output)
    say(f"Wrote {arguments.output}.")


def report(arguments: Namespace) -> None:
    _check_output(arguments, suffixes=(".html", ".htm"))
    from gmcjax.report import write_report

    fitted = _load(arguments.fit, "diagnose", "holds no chains to report on")
    write_report(fitted, arguments.output, arguments.fit.name, arguments.seed)
    say(f"Wrote {arguments.output}.")


def simulate(arguments: Namespace) -> None:
    _check_output(arguments, rows=arguments.n or 0)
    if len(do := dict(arguments.do)) < len(arguments.do):
        raise GmcjaxError("--do sets one variable twice. Keep one value.")
    model = gx.CopulaModel(spec := read_spec(arguments.spec))
    if not states_margins(spec):
        raise GmcjaxError(
            f"{arguments.spec} states no margins ('dist'), so they must be learned from a table. "
            f"Run: gmcjax synthesize TABLE --spec {arguments.spec}"
        )
    given = _table(arguments, spec) if arguments.table else None
    n = arguments.n or (SIMULATED_ROWS if given is None else len(given))
    if arguments.output is not None:
        check_writable(arguments.output, n)
    rows = _chunk_rows(n, len(spec))
    chunks = model.simulate_chunks(n, _seed(arguments), rows=rows, do=do, given=given)
    _write_rows(chunks, n, arguments.output)


def _check_output(arguments: Namespace, rows: int = 0, suffixes: tuple[str, ...] = ()) -> None:
    if (output := arguments.output) is None:
        return
    for role in ("table", "spec", "fit"):
        source = getattr(arguments, role, None)
        if source and source.exists() and output.exists() and source.samefile(output):
            raise GmcjaxError(
                f"The output {output} would overwrite the input. Choose another name."
            )
    if not suffixes:
        check_writable(output, rows)
    elif output.suffix.lower() not in suffixes:
        raise GmcjaxError(f"{output}: this command writes a {suffixes[0]} file. End the name so.")
    with suppress(_Rehearsal), replacing(output):
        raise _Rehearsal


def _is_text(output: Path | None) -> bool:
    return output is None or output_format_of(output) is TEXT


def _seed(arguments: Namespace) -> int:
    seed = resolve_seed(arguments.seed)
    if arguments.seed is None:
        say(f"To repeat this run, add --seed {seed}.")
    return seed


def _spec(arguments: Namespace) -> dict[str, Any] | None:
    return read_spec(arguments.spec) if arguments.spec else None


def _table(
    arguments: Namespace, spec: dict[str, Any] | None, keep_text: bool = False
) -> pd.DataFrame:
    # What a workbook stores as text is written back as text.
    keep_text = keep_text or input_format_of(arguments.table) is EXCEL
    return read_for(
        arguments.table, spec, say, ReadOptions(**_given(arguments, *READING)), keep_text
    )


def _entry_of(column: Column) -> dict[str, Any]:
    """Return as much of a fitted column's spec as bears on reading its cells."""
    if column.censored and column.censored.marks:
        return {"censored": {"below": column.censored.below, "marks": column.censored.marks}}
    if column.kind == "datetime" and column.notation and "%" in (column.notation.pattern or ""):
        return {"format": column.notation.pattern}
    stated = not column.inferred and column.kind in ("nominal", "ignore")
    return {"kind": column.kind if stated else None, "levels": column.levels}


def _given(arguments: Namespace, *names: str) -> dict[str, Any]:
    return {name: value for name in names if (value := getattr(arguments, name)) is not None}


def _fit_mixture(
    arguments: Namespace, table: pd.DataFrame, spec: dict[str, Any] | None, seed: int
) -> "gx.GMCFit":
    fitted = gx.fit_gmc(table, spec, seed=seed, **_given(arguments, *SAMPLING))
    _say_fit(fitted)
    return fitted


def _say_fit(fitted: "gx.GMCFit") -> None:
    say(_as_text(fitted.kinds))
    if len(rules := fitted.rules):
        say(_rules_text(rules))
    _say_verdict(fitted)


def _rules_text(rules: pd.DataFrame) -> str:
    lines = (
        f"- {rule} ({'stated' if stated else f'a chance of {chance:.0e}'}; {rows:,} rows)"
        for rule, _, stated, rows, chance in rules.itertuples(index=False)
    )
    return "\n".join(["Rules:", *lines])


def _say_verdict(fitted: TableFit) -> None:
    verdict = fitted.diagnose()
    if isinstance(fitted, gx.GMCFit) and not fitted.diagnose().converged:
        verdict = replace(verdict, remedy=f"Fit again with --sweeps {4 * fitted.sweeps}.")
    say(verdict)


def _saved_fit(arguments: Namespace, path: Path) -> TableFit:
    if unused := _given(arguments, "spec", *SAMPLING):
        raise GmcjaxError(f"--{next(iter(unused))} cannot change a saved fit. Leave it out.")
    fitted = _load(path, "simulate", "holds no model of a table")
    _say_verdict(fitted)
    return fitted


def _load(path: Path, needs: str, lack: str) -> Any:  # noqa: ANN401 (a result of any method)
    if not hasattr(fitted := gx.load(path), needs):
        raise GmcjaxError(f"{path} {lack}. Open it in Python, or give a file from 'gmcjax fit'.")
    return fitted


def _mixture(fitted: TableFit) -> "gx.GMCFit":
    if not isinstance(fitted, gx.GMCFit):
        raise GmcjaxError("This fit has stated margins, and cannot fill gaps. Fit with no --spec.")
    return fitted


def _as_text(kinds: pd.DataFrame) -> str:
    """Lay the kinds out flush left, which is easier to read than pandas' flush right."""
    rows = [("column", "kind", "gaps", "why")]
    rows += [(str(k.Index), k.kind, f"{k.gaps:,}", k.reason) for k in kinds.itertuples()]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join("  ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _chunk_rows(rows: int, columns: int) -> int:
    """Cut evenly: pandas spells a chunk's times by the finest among them, so none may be tiny."""
    return -(-rows // -(-rows // max(CHUNK_CELLS // columns, 2**14)))


def _typed(tables: Chunks, fitted: TableFit, arguments: Namespace) -> Chunks:
    """A column that was text only for cells such as "<5" may now be all numbers."""
    from_text = READ.get(arguments.table.suffix.lower()) is TEXT
    if not from_text or _is_text(arguments.output) or not hasattr(fitted, "schema"):
        return tables
    others = [c.name for c in fitted.schema.columns if c.kind not in ("count", "continuous")]
    return (with_numbers(table, keep=others) for table in tables)


@contextmanager
def _standard_output() -> Iterator[TextIO]:
    try:
        yield sys.stdout
    except OSError as error:
        # Python would try the buffered rows again on exit, and complain.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        message = f"Cannot write to standard output: {error.strerror}. The output is incomplete."
        raise OSError(error.errno, message) from error


def _write_rows(chunks: Chunks, rows: int, output: Path | None) -> None:
    from gmcjax.parallel import WorkerPool

    def counted() -> Chunks:
        # A bar among the rows on a terminal would garble them.
        with WorkerPool("Writing", "rows", None if output else False) as workers:
            workers.plan(rows)
            for chunk in chunks:
                yield chunk
                workers.tick(len(chunk))

    if output is None:
        with _standard_output() as file:
            write_text(counted(), file)
    else:
        write_table(counted(), output)
        say(f"Wrote {rows:,} rows to {output}.")
