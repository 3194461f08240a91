"""One self-contained HTML page about a fit: the verdict, the kinds of columns, and the plots."""

import base64
import io
import warnings
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from html import escape
from typing import Any

import matplotlib
import pandas as pd

import gmcjax as gx
from gmcjax import plots
from gmcjax.atomic import PathLike, replacing
from gmcjax.plots.canvas import Figure, NothingToPlot

_STYLE = """
body { font: 16px/1.5 system-ui, sans-serif; color: #1b1f24; max-width: 60rem;
       margin: 2rem auto; padding: 0 1rem; overflow-wrap: break-word }
h2 { margin: 2.2rem 0 .3rem; font-size: 1.25rem }
p { margin: .3rem 0; color: #454c54 }
.verdict { padding: .7rem 1rem; border-left: 5px solid #b42318; background: #fef3f2 }
.verdict.ok { border-color: #067647; background: #ecfdf3 }
.verdict p { color: inherit }
.scroll { overflow-x: auto }
table { border-collapse: collapse; font-size: .9rem; margin-top: .5rem }
th, td { text-align: left; vertical-align: top; padding: .25rem 1.2rem .25rem 0;
         border-bottom: 1px solid #e4e7eb; font-variant-numeric: tabular-nums }
img { max-width: 100%; margin-top: .6rem }
"""


def write_report(
    fit: "gx.Result", path: PathLike, title: str = "fit", seed: int | None = None
) -> None:
    """Write the page for any sampler's result. It has no script and fetches nothing.

    Args:
        fit, path: The result, and the file to write.
        title: What the heading calls the fit.
        seed: For the plotted imputations and simulated rows. By default, the fit's own.
    """
    with replacing(path) as scratch:
        body = "\n".join(_sections(fit, fit.seed if seed is None else seed))
        scratch.write_text(
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">\n'
            '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
            '<meta http-equiv="Content-Security-Policy" '
            "content=\"default-src 'none'; img-src data:; style-src 'unsafe-inline'\">\n"
            f"<title>gmcjax report: {escape(title)}</title>\n<style>{_STYLE}</style>\n"
            f"<h1>Report on {escape(title)}</h1>\n{body}\n</html>\n",
            encoding="utf-8",
            errors="replace",
        )


def _sections(fit: "gx.Result", seed: int) -> Iterator[str]:
    if isinstance(fit, gx.GMCFit) and fit.entities:
        fit = fit.shareable()  # Plots of real rows would show each entity's own values.
    verdict = fit.diagnose()
    if isinstance(fit, gx.GMCFit) and not fit.diagnose().converged:
        more = 4 * fit.sweeps
        remedy = f"Fit again with --sweeps {more} on the command line, or sweeps={more} in Python."
        verdict = replace(verdict, remedy=remedy)
    lines = "".join(f"<p>{escape(line)}</p>" for line in str(verdict).splitlines())
    yield f'<div class="verdict{" ok" * verdict.ok}">{lines}</div>'
    yield f"<p>Fitted with seed {fit.seed}.</p>"
    if isinstance(fit, gx.GMCFit):
        yield from _mixture_sections(fit, seed)
    else:
        yield _heading("Coefficients", "Posterior means, with 95% intervals.")
        yield _table(_coefficients(fit).join(verdict.table).map("{:.4g}".format))
    note = "The quantities that mix worst. Chains that have converged do not drift together."
    yield _plot("Chains", note, plots.chains, fit)


def _mixture_sections(fit: "gx.GMCFit", seed: int) -> Iterator[str]:
    yield _heading("Columns", "If a kind is wrong, state the right one in a spec and fit again.")
    kinds = fit.kinds[["kind", "gaps", "filled", "reason", "levels"]]
    yield _table(kinds.assign(filled=kinds["filled"].map({True: "yes", False: "no"})))
    if len(rules := fit.shareable().rules):
        yield _heading("Rules", "Imputed and synthetic rows keep these.")
        yield _table(rules.set_index("rule")[["kind", "stated", "rows"]])
    if fit.entities:
        note = f"The rows belong to entities ({', '.join(fit.entities)}), so none is shown."
        yield _heading("Gaps and fills", note)
    elif fit.table is None:
        yield _heading(
            "Gaps and fills",
            "This fit was saved without its rows. To plot them too, save it with --keep-rows "
            "on the command line, or rows=True in Python.",
        )
    else:
        yield _plot("Gaps", "Orange cells are missing.", plots.gaps, fit.table)
        note = "Fills should look plausible. They differ from the rest where gaps are not random."
        yield _plot("Fills", note, plots.imputed, fit, seed=seed)
    note = "Where the blue line leaves the band, the observed cells alone would mislead."
    yield _plot("Margins", note, plots.margin, fit)
    note = "Rows simulated from the fit (orange) should have the shapes of the real ones."
    yield _plot("Pairs", note, plots.pairs, fit, seed=seed)
    yield _plot("Correlations", "Between the ordered columns.", plots.correlation, fit)
    note = "If the chains use every component allowed, fit again with more."
    yield _plot("Clusters", note, plots.occupancy, fit)


def _coefficients(fit: "gx.Result") -> pd.DataFrame:
    draws = pd.DataFrame({name: x.ravel() for name, x in fit.groups["posterior"].scalars().items()})
    columns = {"mean": draws.mean(), "sd": draws.std()}
    columns |= {"2.5%": draws.quantile(0.025), "97.5%": draws.quantile(0.975)}
    return pd.DataFrame(columns)


def _heading(title: str, note: str) -> str:
    return f"<h2>{title}</h2>\n<p>{escape(note)}</p>"


def _table(table: pd.DataFrame) -> str:
    def row(tag: str, cells: Iterable[object]) -> str:
        return "<tr>" + "".join(f"<{tag}>{escape(str(c))}</{tag}>" for c in cells) + "</tr>\n"

    header = row("th", [table.index.name or "", *table.columns])
    body = "".join(row("td", cells) for cells in table.itertuples(name=None))
    return f'<div class="scroll"><table>\n{header}{body}</table></div>'


def _plot(
    title: str, note: str, plot: Callable[..., Figure], subject: object, **options: int
) -> str:
    try:
        figure = plot(subject, **options)
    except NothingToPlot as reason:
        return _heading(title, str(reason))
    alt = escape(figure.get_suptitle())
    return f'{_heading(title, note)}\n<img alt="{alt}" src="{_data_address(figure)}">'


def _data_address(figure: Figure) -> str:
    # Text stays text, so that the browser finds a font for scripts that matplotlib's lacks.
    settings: Any = {"svg.fonttype": "none", "svg.hashsalt": "gmcjax"}
    with matplotlib.rc_context(settings), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font|Matplotlib currently does")
        figure.savefig(image := io.BytesIO(), format="svg", dpi=150, metadata={"Date": None})
    return f"data:image/svg+xml;base64,{base64.b64encode(image.getvalue()).decode()}"
