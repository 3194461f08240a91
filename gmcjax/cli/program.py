"""The gmcjax command: its arguments, its process and its exit codes.

The work is in `commands`, which loads late so that --help answers at once.
"""

import argparse
import atexit
import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Callable, Sequence
from contextlib import suppress
from importlib.metadata import version
from pathlib import Path

from gmcjax.atomic import exiting_on_signals
from gmcjax.caching import MOST_BYTES, cache_folder
from gmcjax.errors import ConvergenceWarning, GmcjaxError, GmcjaxWarning

UNREADABLE_ENTRY = r"Error reading persistent compilation cache entry for '(.+?)': "
TABLE_HELP = "a .csv, .tsv, .txt, .csv.gz, .xlsx, .parquet, .sav, .zsav, .dta or .xpt file"
EXAMPLES = """\
examples:
  gmcjax describe survey.csv
  gmcjax impute survey.csv -m 10 -o filled.csv
  gmcjax impute trial.sav --analysis 'y ~ arm + age' --pooled result.csv -o filled.sav
  gmcjax synthesize survey.xlsx -n 1000 -o synthetic.xlsx
  gmcjax fit survey.csv --keep-rows -o fit.nc && gmcjax report fit.nc -o report.html
  gmcjax simulate model.toml -n 100000 --do X=1 -o treated.parquet

Progress and notes go to standard error. See 'gmcjax COMMAND --help' for each command."""


def main(argv: Sequence[str] | None = None) -> int:
    """Own the process: turn on JAX's compile cache, then run one command."""
    # A folder of the user's choice may hold other programs' entries, which a cap would evict.
    if "JAX_COMPILATION_CACHE_DIR" not in os.environ and (folder := cache_folder()):
        os.environ["JAX_COMPILATION_CACHE_DIR"] = str(folder / "jax")
        os.environ.setdefault("JAX_COMPILATION_CACHE_MAX_SIZE", str(MOST_BYTES))
    os.environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0.1")
    if "JAX_COMPILATION_CACHE_MAX_SIZE" in os.environ:
        # One entry with no time of use, left by a write cut short, stops all of JAX 0.10's writes.
        with suppress(OSError):
            for entry in _cache_entries():
                entry.with_name(entry.name.removesuffix("cache") + "atime").touch()
    # Importing and tracing make many lasting objects. Searching them for garbage, as they come and
    # again on exit, takes a quarter of a short run.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(encoding="utf-8")  # Windows would write a pipe in its code page.
    return run(argv)


def run(argv: Sequence[str] | None = None) -> int:
    """Run one command. It exits with 1 for a failure, 2 for bad usage, or 128 plus a signal."""
    arguments = parser().parse_args(argv)
    try:
        with exiting_on_signals(), warnings.catch_warnings():
            from gmcjax.cli import commands

            warnings.simplefilter("default", GmcjaxWarning)
            warnings.simplefilter("ignore", ConvergenceWarning)  # Every fit prints its verdict.
            warnings.filterwarnings("ignore", r"\s*ArviZ is undergoing")
            warnings.filterwarnings("always", UNREADABLE_ENTRY)
            warnings.showwarning = _show_warning
            getattr(commands, arguments.command)(arguments)
    except BrokenPipeError:  # The reader has gone, as `head` does.
        return 141
    except GmcjaxError as error:
        return _fail(str(error))
    except OSError as error:
        cause = error.strerror or str(error)
        return _fail(f"{error.filename}: {cause}." if error.filename else cause)
    except MemoryError:
        return _fail("out of memory. Ask for fewer rows or imputations.")
    except KeyboardInterrupt:
        return _fail("interrupted.", 130)
    return 0


def _show_warning(message: Warning | str, *_: object, **__: object) -> None:
    # JAX gives this warning just before it compiles anew, but never writes over an entry.
    if unreadable := re.match(UNREADABLE_ENTRY, str(message)):
        with suppress(OSError):
            for entry in _cache_entries():
                if entry.name.startswith(f"{unreadable[1]}-"):
                    entry.unlink(missing_ok=True)
            return
    print(f"Warning: {message}", file=sys.stderr)


def _cache_entries() -> list[Path]:
    folder = os.environ.get("JAX_COMPILATION_CACHE_DIR")
    return list(Path(folder).glob("*-cache")) if folder else []


def _fail(message: str, code: int = 1) -> int:
    print(f"gmcjax: {message}", file=sys.stderr)
    return code


def parser() -> argparse.ArgumentParser:
    top = argparse.ArgumentParser(
        prog="gmcjax",
        description="Fill the gaps in a table, make synthetic rows, or simulate a causal model.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    top.add_argument("--version", action="version", version=f"gmcjax {version('gmcjax')}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND")

    def command(name: str, summary: str, output: str | None = None) -> argparse.ArgumentParser:
        sub = commands.add_parser(
            name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."
        )
        where = output or f"{TABLE_HELP} (default: CSV on standard output)"
        sub.add_argument(
            "-o",
            "--output",
            type=_path,
            required=bool(output),
            metavar="FILE",
            help=f"write {where}",
        )
        sub.add_argument(
            "--seed", type=_at_least(0), help="the same seed gives the same result (default: fresh)"
        )
        return sub

    describe = command(
        "describe", "show how a table is read and each column's kind, without fitting"
    )
    _add_table(describe)

    impute = command("impute", "fill a table's gaps several times over, and stack the copies")
    impute.add_argument(
        "-m",
        type=_at_least(1),
        default=10,
        help="how many copies; a column 'imputation' numbers them from 1 (default: 10)",
    )
    impute.add_argument(
        "--layout",
        choices=["mice", "stata", "spss"],
        help="stack for R's mice::as.mids, Stata's mi import or SPSS: with that program's names, "
        "and the incomplete table first, as number 0",
    )
    impute.add_argument(
        "--fit", type=_path, metavar="FILE", help="use a saved fit; do not fit again"
    )
    impute.add_argument(
        "--unseen",
        choices=["refuse", "gap"],
        default="refuse",
        help="with --fit: stop at a level that the fit never saw, or keep it and treat it as "
        "unknown (default: refuse)",
    )
    _add_analysis(impute)
    _add_table(impute)
    _add_run(impute)

    synthesize = command("synthesize", "make new rows like a table's, without its identifiers")
    synthesize.add_argument("-n", type=_at_least(1), help="how many rows (default: as the table)")
    _add_table(synthesize, f"{TABLE_HELP}, or a saved fit (.nc)")
    _add_run(synthesize)

    fit = command("fit", "fit a model to a table and save it", "a netCDF file, such as fit.nc")
    fit.add_argument(
        "--keep-rows",
        action="store_true",
        help="save the table's rows too, so that the report can plot them",
    )
    _add_table(fit)
    _add_run(fit)

    report = command(
        "report", "write one HTML page about a saved fit", "a page, such as report.html"
    )
    report.add_argument("fit", type=_path, metavar="FIT", help="a file from 'gmcjax fit'")

    simulate = command("simulate", "draw rows from a model with stated margins")
    simulate.add_argument("spec", type=_path, metavar="SPEC", help="a .toml or .json file")
    simulate.add_argument(
        "-n", type=_at_least(1), help="how many rows (default: those of --given, or 1000)"
    )
    simulate.add_argument(
        "--given",
        dest="table",
        type=_path,
        metavar="TABLE",
        help="real covariates; their rows are used in order, or resampled if -n is another number",
    )
    simulate.add_argument(
        "--do",
        type=_intervention,
        action="append",
        default=[],
        metavar="NAME=VALUE",
        help="intervene: set a variable to a number, or by a rule such as 'X=Z > 0'; repeatable",
    )
    _add_reading(simulate)
    return top


def _add_table(command: argparse.ArgumentParser, what: str = TABLE_HELP) -> None:
    command.add_argument("table", type=_path, metavar="TABLE", help=what)
    command.add_argument(
        "--spec",
        type=_path,
        metavar="FILE",
        help="what you know of the columns, as .toml or .json; the rest is inferred",
    )
    _add_reading(command)


def _add_analysis(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("the analysis and its sensitivity").add_argument
    add(
        "--analysis",
        action="append",
        metavar="FORMULA",
        help="such as 'y ~ arm * x': the copies suit it, and its pooled table is shown; repeatable",
    )
    add("--family", metavar="NAME", help="linear, logistic or poisson (default: by the outcome)")
    add("--pooled", type=_path, metavar="FILE", help="write the pooled table to a file")
    add("--exponentiate", action="store_true", help="pool odds, rate or hazard ratios")
    add("--by", action="append", metavar="NAME", help="impute this column's strata apart")
    add(
        "--shift",
        type=_pair,
        action="append",
        metavar="NAME=AMOUNT",
        help="add to a column's fills, in log odds for a category; repeatable",
    )
    add(
        "--where",
        type=_pair,
        action="append",
        metavar="NAME=VALUE",
        help="the rows that --shift and --reference act on; repeatable",
    )
    add("--reference", type=_pair, metavar="NAME=ARM", help="the arm whose course dropouts take")
    add(
        "--visits", metavar="NAME,NAME,...", help="with --reference: the outcome's columns in order"
    )
    add("--strategy", choices=["jump", "copy", "increments"], help="(default: jump)")


def _add_reading(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("reading the table").add_argument
    add("--encoding", default="utf-8", metavar="NAME", help="such as cp1252 (default: utf-8)")
    add("--separator", type=_separator, metavar="CHAR", help="or 'tab' (default: detected)")
    add("--decimal", choices=list(".,"), metavar="MARK", help="'.' or ',', where it is ambiguous")
    add("--header-row", type=_at_least(1), metavar="LINE", help="the line of the column names")
    add("--sheet", metavar="NAME", help="the worksheet, if there are several")
    add(
        "--missing",
        action="append",
        metavar="TEXT",
        help="a text that means a gap in any column, such as -99; repeatable. Marks such as NA "
        "are gaps anyway if the file has them among its numbers; '' keeps them as categories",
    )


def _add_run(command: argparse.ArgumentParser) -> None:
    add = command.add_argument_group("sampling").add_argument
    add("--chains", type=_at_least(1), metavar="N", help="how many chains to run")
    add("--components", type=_at_least(1), metavar="N", help="the most clusters in the mixture")
    add(
        "--budget",
        type=_at_least(1),
        metavar="SECONDS",
        help="the CPU time, roughly, that a run may take",
    )
    add("--sweeps", type=_at_least(1), metavar="N", help="a fixed run (default: until converged)")


def _path(text: str) -> Path:
    """Expand "~" here, so that the check for an overwritten input sees the real file."""
    return Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib's raises for "~old.csv")


def _at_least(least: int) -> Callable[[str], int]:
    def parse(text: str) -> int:
        if not text.replace("_", "").isdecimal() or int(text) < least:
            raise argparse.ArgumentTypeError(
                f"give a whole number of {least} or more, not {text!r}"
            )
        return int(text)

    return parse


def _separator(text: str) -> str:
    mark = "\t" if text.lower() in ("tab", r"\t") else text
    if len(mark) != 1 or mark in '"\r\n':
        raise argparse.ArgumentTypeError(f"give one character, such as ';', or 'tab', not {text!r}")
    return mark


def _pair(text: str) -> tuple[str, str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise argparse.ArgumentTypeError(f"give a column, '=' and a value, not {text!r}")
    return name, value


def _intervention(text: str) -> tuple[str, float | str]:
    name, _, value = (part.strip() for part in text.partition("="))
    if not name or not value:
        raise argparse.ArgumentTypeError(f"write NAME=VALUE, such as X=1, not {text!r}")
    try:
        return name, float(value)
    except ValueError:
        return name, value
