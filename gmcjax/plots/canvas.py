"""What the plots share: figures, colours, labels and axes in a column's own units."""

import io
from collections.abc import Hashable, Sequence

import numpy as np
import pandas as pd
from matplotlib import figure
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.ticker import FuncFormatter, MaxNLocator

import gmcjax as gx
from gmcjax.arguments import suggest
from gmcjax.errors import GmcjaxError
from gmcjax.tables.codec.column import Column

# Blue and orange stay apart for colour-blind readers.
OBSERVED, MODEL, QUIET = "#0072B2", "#D55E00", "#E4E7EB"
MOST_PANELS = 24

Names = Hashable | list[Hashable] | None


class NothingToPlot(GmcjaxError):
    """The table or fit has none of what a plot shows."""

    def __str__(self) -> str:
        return f"There is nothing to plot: {self.args[0]}."


class Figure(figure.Figure):
    def _repr_png_(self) -> bytes:
        """Show in a notebook even if pyplot was never imported."""
        self.savefig(image := io.BytesIO(), format="png")
        return image.getvalue()


class _WholeTimes(MaxNLocator):
    """Ticks on an axis of seconds, at whole days, hours or minutes where the span allows."""

    def tick_values(self, vmin: float, vmax: float) -> np.ndarray:  # type: ignore[override]
        unit = next((unit for unit in (86_400, 3600, 60) if vmax - vmin > 3 * unit), 1)
        return np.asarray(super().tick_values(vmin / unit, vmax / unit)) * unit


def new_figure(width: float, height: float, title: str) -> Figure:
    canvas = Figure(figsize=(max(width, 5.5), height), layout="constrained")
    canvas.suptitle(title, fontweight="bold", fontsize=11)
    return canvas


def panels(count: int, title: str) -> tuple[Figure, list[Axes]]:
    across = count if count <= 3 else 3 if count in (5, 6, 9) else 4
    down = -(-count // across)
    canvas = new_figure(2.8 * across, 2.3 * down + 0.8, title)
    axes = [canvas.add_subplot(down, across, i + 1) for i in range(count)]
    for ax in axes:
        tidy(ax)
    return canvas, axes


def tidy(ax: Axes) -> None:
    ax.spines[["top", "right"]].set_visible(False)
    ax.tick_params(labelsize=8)


def add_legend(canvas: Figure) -> None:
    entries: dict[str, Artist] = {}
    for ax in canvas.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    canvas.legend(entries.values(), entries, loc="outside lower center", ncols=3, frameon=False)


def text(label: object, most: int = 28) -> str:
    """Return a user's label as plain text: matplotlib would take dollar signs for mathematics."""
    words = "".join(c if c.isprintable() else " " for c in str(label))
    half = most // 2
    short = words if len(words) <= most else f"{words[: half - 1]}…{words[-half:]}"
    return short.replace("$", r"\$")


def percent(share: float, _: object = None) -> str:
    return f"{round(100 * share, 6):g}%"


def label_axis(axis: Axis, column: Column) -> None:
    """Mark an axis on the sampler's number scale with the column's levels, dates or numbers."""
    if column.levels is not None:
        places = np.arange(0, len(column.levels), -(-len(column.levels) // 12))
        labels = [text(_short(column.levels[i]), 16) for i in places]
        axis.set_ticks(places, labels)
        slanted = sum(map(len, labels)) > 22
    elif slanted := (column.notation is not None and column.notation.scale != "number"):
        axis.set_major_locator(_WholeTimes(4, integer=True))
        axis.set_major_formatter(FuncFormatter(lambda x, _: _time_label(column, x)))
    else:
        axis.set_major_locator(MaxNLocator(4, steps=[1, 2, 5, 10], integer=column.step == 1))
    if slanted and axis.axis_name == "x":  # type: ignore[attr-defined]
        for label in axis.get_ticklabels():
            label.set(rotation=40, ha="right", rotation_mode="anchor")


def _short(level: object) -> object:
    return int(level) if isinstance(level, float) and level.is_integer() else level


def _time_label(column: Column, number: float) -> str:
    coarse = max(column.step, 1)
    value = column.to_values(np.array([round(number / coarse) * coarse]))[0]
    naive = value.tz_localize(None) if isinstance(value, pd.Timestamp) else value
    return str(naive).removesuffix(" 00:00:00")


def choose(
    fit: "gx.GMCFit", names: Names, default: Sequence[int], most: int, lack: str
) -> list[int]:
    """Return places in `fit.schema.modelled`: of the columns named, or the first of `default`."""
    modelled = [column for column in fit.schema.modelled if not column.slack]
    default = [k for k in default if k < len(modelled)]
    if names is None:
        if not len(default):
            raise NothingToPlot(lack)
        return sorted(default[:most])
    places = {key: k for k, column in enumerate(modelled) for key in (column.label, column.name)}
    names = names if isinstance(names, list) else [names]
    for name in names:
        if name not in places:
            raise GmcjaxError(f"The fit models no column {name!r}. {suggest(name, places)}")
    if not 0 < len(names) <= most:
        raise GmcjaxError(f"This plot takes 1 to {most} columns, not {len(names)}. Name fewer.")
    return [places[name] for name in names]
