"""Coverage of a slope when the top fifth of its outcome is hidden, at default settings.

x and y are standard normals with 1,000 rows, and y is missing wherever x is in its top fifth.
"""

import numpy as np
import pandas as pd
from study import as_pair, mean_of, replicates, report, slopes

import gmcjax as gx


def analyse(t: pd.DataFrame) -> tuple[dict[str, float], dict[str, float]]:
    return as_pair({"slope": slopes(t.y, t.x)[0], "mean": mean_of(t.y)})


def main() -> None:
    for rho in (0.9, 0.99):
        pooled, complete = [], []
        for seed in replicates(__doc__, 100):
            x, noise = np.random.default_rng(seed).normal(size=(2, 1000))
            whole = pd.DataFrame({"x": x, "y": rho * x + np.sqrt(1 - rho**2) * noise})
            gappy = whole.assign(y=whole.y.mask(x > np.quantile(x, 0.8)))
            pooled.append(gx.impute(gappy, m=10, seed=seed, progress=False).pool(analyse))
            complete.append(analyse(whole)[0])
        print(
            f"Correlation {rho}\n{report(pooled, complete, {'slope': rho, 'mean': 0})}", flush=True
        )


if __name__ == "__main__":
    main()
