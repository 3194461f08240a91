"""The plot of pooled polls: each party's support among the polls, and its chance of leading."""

import numpy as np
from matplotlib.ticker import MaxNLocator

import gmcjax as gx
from gmcjax.errors import GmcjaxError
from gmcjax.plots.canvas import (
    MODEL,
    OBSERVED,
    QUIET,
    Figure,
    add_legend,
    new_figure,
    percent,
    text,
    tidy,
)


def polls(fit: "gx.polls.PollFit", prob: float = 0.95) -> Figure:
    """Show each party's polls, pooled support with a `prob` interval, and chance of leading."""
    if not isinstance(fit, gx.polls.PollFit):
        raise GmcjaxError(f"polls takes a result of gx.polls.fit, not {type(fit).__name__}.")
    table = fit.standings(prob)
    table = table.iloc[np.lexsort([-table["mean"], table["leading"].isna()])]
    count, places = len(fit.shares), np.arange(len(table))
    title = f"Support, from {count:,} poll{'s' * (count > 1)}"
    canvas = new_figure(8, 1.5 + 0.42 * len(table), title)
    support, leading = canvas.subplots(1, 2, sharey=True, width_ratios=[3, 1])

    shares = fit.shares[table.index].to_numpy()
    # Rounded polls coincide, so each has its own height.
    heights = places + 0.14 + 0.22 * np.linspace(0, 1, count)[:, None]
    support.plot(
        shares.ravel(), heights.ravel(), ".", color=OBSERVED, ms=4, alpha=0.5, label="polls"
    )
    label = f"mean and {percent(prob)} interval"
    support.hlines(places, table["low"], table["high"], color=MODEL, linewidth=3, label=label)
    support.plot(table["mean"], places, "|", color="black", markersize=8, clip_on=False)
    for place, mean in zip(places, table["mean"], strict=True):
        support.text(mean, place - 0.17, f"{mean:.1%}", ha="center", fontsize=8)
    support.set_yticks(places, map(text, table.index))
    support.set(
        xlim=(-0.03 * support.get_xlim()[1], None), ylim=(len(table) - 0.45, -0.6), axisbelow=True
    )
    support.xaxis.set_major_locator(MaxNLocator(8, steps=[1, 2, 5, 10]))
    support.grid(axis="x", color=QUIET)

    chances = table["leading"].dropna()
    bars = leading.barh(places[: len(chances)], chances, height=0.55, color=MODEL)
    labels = ["<1%" if p < 0.01 else ">99%" if p > 0.99 else f"{p:.0%}" for p in chances]
    leading.bar_label(bars, labels, padding=3, fontsize=8)
    leading.set(xlim=(0, 1.3), xticks=[0, 0.5, 1])
    leading.set_title("probability of leading", fontsize=9)
    for ax in canvas.axes:
        ax.xaxis.set_major_formatter(percent)
        tidy(ax)
    add_legend(canvas)
    return canvas
