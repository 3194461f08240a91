"""The plot of a comparison by D-probabilities: which models lead, and whether any fits."""

import numpy as np
from matplotlib.colors import ListedColormap
from matplotlib.ticker import MaxNLocator

import gmcjax as gx
from gmcjax.arguments import whole_number
from gmcjax.errors import GmcjaxError
from gmcjax.plots.canvas import MODEL, OBSERVED, QUIET, Figure, new_figure, percent, text, tidy

MOST_MODELS, MOST_TERMS = 50, 40


def models(result: "gx.dprob.Ranking", n: int = 12, kind: int = 1) -> Figure:
    """Show the terms, weights and absolute fit of the `n` best models by type `kind`."""
    if not isinstance(result, gx.dprob.Ranking):
        raise GmcjaxError(
            f"models takes a result of gx.dprob.compare, not {type(result).__name__}."
        )
    best, verdict = result.best(whole_number("n", n, most=MOST_MODELS), kind), result.verdict()
    included = result.inclusion()[f"inclusion{kind}"].sort_values(ascending=False)
    terms = list(included.index)
    if formulas := "formula" in best:
        terms = list(dict.fromkeys(term for model in best["predictors"] for term in model))
    omitted = f" (the first {MOST_TERMS} terms)" if len(terms) > MOST_TERMS else ""
    terms = terms[:MOST_TERMS] or [""]
    chosen = np.array([[term in model for term in terms] for model in best["predictors"]])

    title = (
        f"The best {len(best)} of {len(result):,} models of {text(result.response)}, by type "
        f"{kind}{omitted}. Absolute fit: {verdict.grade}"
    )
    width = max(0.45 * len(terms), 1.5)
    canvas = new_figure(width + 5.6, 2 + 0.25 * len(best), title)
    grid, weights, fit = canvas.subplots(1, 3, sharey=True, width_ratios=[width, 2.2, 2.6])
    across, down = np.arange(len(terms) + 1) - 0.5, np.arange(len(best) + 1) - 0.5
    colours = ListedColormap([QUIET, OBSERVED])
    grid.pcolormesh(across, down, chosen, cmap=colours, vmin=0, vmax=1, edgecolors="white")
    labels = [text(t) if formulas else f"{text(t)} ({included[t]:.0%})" for t in terms]
    grid.set_xticks(range(len(terms)), labels, rotation=50, ha="right", rotation_mode="anchor")
    grid.set_yticks(places := np.arange(len(best)), map(str, best.index))
    grid.set(ylabel="model", ylim=(down[-1], down[0]))
    grid.spines[:].set_visible(False)

    weights.barh(places, best[f"conditional{kind}"], color=OBSERVED)
    weights.xaxis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10]))
    weights.xaxis.set_major_formatter(percent)
    # The verdict and its marks are on the scale of type 2, whichever type ranks the models.
    fit.plot(best["log_absolute2"], places, "o", color=MODEL, clip_on=False)
    fit.axvspan(verdict.good_above, 0, color=OBSERVED, alpha=0.25, linewidth=0, label="good")
    fit.axvspan(verdict.poor_below, verdict.good_above, color=QUIET, label="unclear")
    canvas.legend(loc="outside lower right", ncols=2, frameon=False, fontsize=8)
    fit.set_xlim(right=0)

    names = ["terms" if formulas else "predictors (inclusion weight)", "conditional D-probability"]
    for ax, name in zip(canvas.axes, [*names, "log absolute D-probability, type 2"], strict=True):
        ax.set_title(name, fontsize=9)
        tidy(ax)
    return canvas
