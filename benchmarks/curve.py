"""Do filled cells follow y = x^2 + N(0, 0.3^2), among four noise columns with 20% missing?"""

import numpy as np
import pandas as pd
from study import replicates, slopes

import gmcjax as gx


def main() -> None:
    for n in (1000, 20_000):
        for seed in replicates(__doc__, 3):
            rng = np.random.default_rng(seed)
            whole = pd.DataFrame(rng.normal(size=(n, 6)), columns=list("xyabcd"))
            whole["y"] = whole.x**2 + 0.3 * whole.y
            gappy = whole.mask(rng.random(whole.shape) < 0.2)
            tables = gx.impute(gappy, m=10, seed=seed, progress=False)
            coefficient = tables.pool(lambda t: slopes(t.y, t.x**2)[0]).iloc[0]
            filled = gappy[["x", "y"]].isna().any(axis=1)
            spread = np.std([(t.y - t.x**2)[filled] for t in tables])
            print(
                f"{n:,} rows, seed {seed}: coefficient {coefficient['estimate']:.3f} "
                f"(complete data {slopes(whole.y, whole.x**2)[0][0]:.3f}), "
                f"imputed residuals' sd {spread:.3f}, {tables.fit.sweeps} sweeps, "
                f"converged: {tables.fit.diagnose().ok}",
                flush=True,
            )


if __name__ == "__main__":
    main()
