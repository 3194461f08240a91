"""Check a GPU's results against the CPU's, and time both: python -m benchmarks.gpu

It needs neither ArviZ nor a network. The exit status is 1 if a check fails.
"""

import argparse
import sys
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
import pandas as pd
from scipy import stats

import gmcjax as gx
from benchmarks.scale import mixed_table
from benchmarks.timing import ROOT, markdown, timed

COMPILED_ROWS = 5_000_000  # Shorter simulations run in NumPy, whatever the device.
LEVEL = 1e-4  # For each check, over all of its quantities.


def seconds_per_sweep(table: pd.DataFrame, device: Any = None, chains: int = 1) -> float:
    """Time further sweeps, less the fixed cost of a call."""
    fit = gx.fit_gmc(table, seed=0, chains=chains, sweeps=2, draws=1, devices=device)
    more = 4
    while True:
        short, long = (
            min(timed(lambda n=n: fit.extend(n))[1].wall for _ in range(2)) for n in (1, 1 + more)
        )
        if long > max(1, 2 * short):
            return (long - short) / more / chains
        more *= 4


def same_posterior(table: pd.DataFrame, devices: list[Any], **options: Any) -> float:
    """Return the p-value of the largest gap between traced means, in Monte Carlo errors."""
    means, variances = [], []
    for device in devices:
        fit = gx.fit_gmc(table, seed=len(means), sweeps=1000, devices=device, **options)
        draws = fit.groups["identified"].scalars()
        means.append(pd.Series({name: x.mean() for name, x in draws.items()}))
        variances.append(
            pd.Series({n: x.var() for n, x in draws.items()}) / fit.diagnose().table.ess
        )
    gaps = ((means[0] - means[1]).abs() / np.sqrt(sum(variances))).dropna()
    return min(1.0, 2 * len(gaps) * stats.t(20).sf(gaps.max()))


def same_rows(draw: Any, devices: list[Any]) -> float:
    """Return the p-value of the numeric column in which `draw(seed)` differs most."""
    tables = []
    for seed, device in enumerate(devices):
        with jax.default_device(device):
            tables.append(draw(seed).select_dtypes("number"))
    p = [stats.ks_2samp(tables[0][name], tables[1][name]).pvalue for name in tables[0]]
    return min(1.0, len(p) * min(p))


def same_fills(fit: Any, table: pd.DataFrame, devices: list[Any]) -> float:
    """Return the p-value of the column whose fills differ most, in level or in their errors.

    Both devices get the same seed, and so the same draw of the parameters.
    """
    hidden = np.random.default_rng(0).random(table.shape) < 0.2
    fills = []
    for device in devices:
        with jax.default_device(device):
            fills.append(fit.impute(table.mask(hidden), m=1, seed=0)[0])
    p = []
    for name, own in zip(table, (hidden & table.notna().to_numpy()).T, strict=True):
        ranks = pd.concat([t[name][own] for t in (table, *fills)]).factorize(sort=True)[0]
        truth, *drawn = ranks.reshape(3, -1)
        p += [stats.ks_2samp(*(abs(x - centre) for x in drawn)).pvalue for centre in (0, truth)]
    return min(1.0, len(p) * min(p))


def checks(devices: list[Any]) -> Iterator[tuple[str, float]]:
    table = mixed_table(1000, 10)
    yield "Posterior", same_posterior(table, devices)
    yield "Posterior with a grouping", same_posterior(table, devices, groups=["x9"])
    bent = table.assign(x1=table.x1 * np.exp(table.x0 * table.x5.fillna(0) / 3))
    yield "Posterior with a product", same_posterior(bent, devices)
    fit = gx.fit_gmc(table, seed=0, sweeps=200, devices=devices[0])
    yield "New rows", same_fills(fit, pd.concat([table] * 10, ignore_index=True), devices)
    model = gx.CopulaModel.from_file(ROOT / "models" / "mixed_margins.toml")
    yield (
        "Exact simulation",
        same_rows(lambda seed: model.simulate(COMPILED_ROWS, seed=seed)[:200_000], devices),
    )


def speeds(device: Any, rows: int) -> list[str]:
    model = gx.CopulaModel.from_file(ROOT / "models" / "mixed_margins.toml")
    with jax.default_device(device):
        model.simulate(COMPILED_ROWS, seed=0)
        seconds = timed(lambda: model.simulate(COMPILED_ROWS, seed=0))[1].wall
    sweeps = 1 / seconds_per_sweep(mixed_table(rows), device, chains=4)
    return [device.device_kind, f"{sweeps:,.2f}", f"{COMPILED_ROWS / seconds:,.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=10**6, help="for timing the sweeps")
    parser.add_argument("--platform", default="gpu", help="'cpu' rehearses the command")
    arguments = parser.parse_args()
    try:
        devices = [jax.devices("cpu")[0], jax.devices(arguments.platform)[0]]
    except RuntimeError:
        sys.exit("JAX finds no GPU. On a machine with one, run: pip install '.[cuda]'")
    found = list(checks(devices))
    verdicts = ((name, f"{p:.2g}", "passed" if p > LEVEL else "FAILED") for name, p in found)
    print(markdown(["Check", "p", "Verdict"], verdicts), end="\n\n", flush=True)
    header = ["Device", "Sweeps a second, over all chains", "Simulated rows a second"]
    print(markdown(header, (speeds(device, arguments.rows) for device in devices)))
    sys.exit(not all(p > LEVEL for _, p in found))


if __name__ == "__main__":
    main()
