"""The scoreboard's results as Markdown tables."""

import json

import pandas as pd

from benchmarks.scoreboard.tables import RECIPES
from benchmarks.scoreboard.tools import NAMES, OURS
from benchmarks.timing import markdown

FIGURES = {
    "loss": ("Loss", ".3f"),
    "pair_loss": ("Loss on pairs of gaps in a row", ".3f"),
    "pair_gain": ("Gain on pairs from dependence between fills; 0 is none", ".3f"),
    "coverage": ("Coverage; 0.8 is calibrated", ".3f"),
    "wall": ("Wall seconds", ".1f"),
    "cpu": ("CPU seconds", ".1f"),
    "megabytes": ("Peak megabytes", ".0f"),
}


def report(results: pd.DataFrame, columns: bool = False) -> str:
    """Show the means over seeds of each tool's latest run on each table."""
    pair, version = ["table", "tool"], results["digest"].map(str)
    # Scores from before a table's recipe changed do not compare with later ones.
    newest = version[results["run"].sort_values().index].groupby(results["table"]).last()
    results = results[version == results["table"].map(newest)]
    latest = results[results["run"] == results.groupby(pair)["run"].transform("max")]
    failed = latest["failure"].notna() & (latest["failure"] != "")
    # A mean over only the seeds that finished would flatter a tool.
    done = latest[~failed.groupby([latest[key] for key in pair]).transform("any")]
    tables = [name for name in RECIPES if name in set(latest["table"])]
    tools = [name for name in NAMES if name in set(latest["tool"])]
    grids = {
        figure: done.groupby(pair)[figure].mean().unstack().reindex(index=tables, columns=tools)
        for figure in (*FIGURES, "m")
    }
    parts = []
    for figure, (title, form) in FIGURES.items():
        grid, own = grids[figure], verdicts(done) if figure == "loss" else None
        parts += [f"### {title}", grid_table(grid, form, ratio="loss" in figure, verdicts=own)]
    if OURS in tools and len(tools) > 1:
        parts += ["### Totals on the tables that both finished, at equal m", totals(grids)]
    for table, rows in done.groupby("table", sort=False) if columns else ():
        losses = pd.DataFrame(map(json.loads, rows["column_loss"]), rows["tool"])
        by_tool = losses.groupby("tool", sort=False).mean().T.rename_axis("column")
        parts += [f"### Loss by column of {table}", grid_table(by_tool, ".3f", ratio=True)]
    return "\n\n".join([*parts, "\n".join(notes(latest, failed))])


def verdicts(done: pd.DataFrame) -> dict[str, str]:
    """Count our runs whose verdict was positive, on each table and on all."""
    judged = done[done["verdict"].notna()]
    runs = [*judged.groupby("table")["verdict"], ("Mean", judged["verdict"])]
    return {table: f"{ok.sum():.0f} of {len(ok)}" for table, ok in runs if len(ok)}


def grid_table(
    grid: pd.DataFrame, form: str, ratio: bool, verdicts: dict[str, str] | None = None
) -> str:
    shown = grid.map(lambda x: "" if pd.isna(x) else format(x, form))
    if ratio and OURS in grid and grid.shape[1] > 1:
        ratios = (grid[OURS] / grid.drop(columns=OURS).min(axis=1)).dropna()
        if len(ratios):
            ratios["Mean"] = ratios.mean()
            shown = shown.reindex([*grid.index, "Mean"])
            shown["Ratio to the best peer"] = ratios.map("{:.3f}".format)
    if verdicts:
        shown["Positive verdicts"] = pd.Series(verdicts)
    return markdown([grid.index.name.title(), *shown], shown.fillna("").itertuples())


def totals(grids: dict[str, pd.DataFrame]) -> str:
    rows = []
    for peer in grids["m"].columns.drop(OURS):
        if (both := grids["m"][peer] == grids["m"][OURS]).any():
            wall, cpu = (grids[figure][both].sum() for figure in ("wall", "cpu"))
            ratios = (f"{total[OURS] / total[peer]:.2f}" for total in (wall, cpu))
            rows.append([peer, both.sum(), f"{wall[peer]:.1f}", f"{wall[OURS]:.1f}", *ratios])
    return markdown(["Peer", "Tables", "Its wall", f"{OURS}'s", "Wall ratio", "CPU ratio"], rows)


def notes(latest: pd.DataFrame, failed: pd.Series) -> list[str]:
    lines = [
        f"- {tool} {version}: m = {m}, seeds {', '.join(map(str, rows['seed'].unique()))}."
        for (tool, version, m), rows in latest.groupby(["tool", "version", "m"])
    ]
    lines += [f"- {r.tool} failed on {r.table}: {r.failure}" for r in latest[failed].itertuples()]
    faults = latest.groupby(["tool", "table"])[["invalid", "changed"]].mean()
    return lines + [
        f"- {tool} on {table}: {invalid:,.0f} invalid fills, {changed:,.0f} observed cells changed."
        for (tool, table), invalid, changed in faults[faults.sum(axis=1) > 0].itertuples()
    ]
