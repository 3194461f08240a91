"""Compare gmcjax.pooling with R's mice::pool and mice::D1 on a fixed case.

Needs statsmodels, and Rscript with mice and mitml (Debian: r-cran-mice, r-cran-mitml).
Exits with an error if any figure differs by more than 1e-6.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import statsmodels.formula.api as smf

from gmcjax.inference import pooling

R_PROGRAM = """
suppressMessages(library(mice))
tables <- split(long <- read.csv("long.csv"), long$imputation)
# glm takes its covariance from the step before the last, so restart it from its own answer.
logit <- function(f, t) glm(f, binomial, t, start = coef(glm(f, binomial, t, epsilon = 1e-14)))
fits <- list(
  linear = function(f) as.mira(lapply(tables, function(t) lm(paste("y ~", f), t))),
  logistic = function(f) as.mira(lapply(tables, function(t) logit(paste("event ~", f), t)))
)
for (name in names(fits)) {
  full <- fits[[name]]("a + b + c")
  pooled <- pool(full)
  shown <- summary(pooled, conf.int = TRUE)
  write.csv(data.frame(estimate = shown$estimate, se = shown$std.error, df = shown$df,
                       low = shown$`2.5 %`, high = shown$`97.5 %`, p = shown$p.value,
                       fmi = pooled$pooled$fmi), paste0(name, ".csv"), row.names = FALSE)
  write.csv(D1(full, fits[[name]]("a"))$result, paste0(name, "_d1.csv"), row.names = FALSE)
}
"""


def completed_tables(rows: int = 80, m: int = 7) -> list[pd.DataFrame]:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, 3)), columns=["a", "b", "c"])
    table["y"] = table["a"] + 0.4 * table["b"] + rng.normal(size=rows)
    table["event"] = (table["y"] + rng.logistic(size=rows) > 0).astype(int)
    gaps = rng.random(table.shape) < np.where(table.columns == "event", 0, 0.2)
    return [table.mask(gaps, rng.normal(size=table.shape)) for _ in range(m)]


def main() -> None:
    tables = completed_tables()
    fits = {
        "linear": [smf.ols("y ~ a + b + c", t).fit() for t in tables],
        "logistic": [smf.logit("event ~ a + b + c", t).fit(disp=0, tol=1e-14) for t in tables],
    }
    differences = {}
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        pd.concat(dict(enumerate(tables)), names=["imputation"]).to_csv(folder / "long.csv")
        (folder / "pool.R").write_text(R_PROGRAM)
        subprocess.run(["Rscript", "pool.R"], cwd=folder, check=True)
        for model, results in fits.items():
            for method, ours, file in [
                ("pool", pooling.pool(results), f"{model}.csv"),
                ("D1", [pooling.d1(results, ["b", "c"])], f"{model}_d1.csv"),
            ]:
                theirs = pd.read_csv(folder / file).to_numpy()
                differences[f"{method}, {model}"] = np.abs(np.asarray(ours) - theirs).max()
    for case, difference in differences.items():
        print(f"{case}: largest difference {difference:.1e}")
    if not all(difference <= 1e-6 for difference in differences.values()):
        sys.exit("The figures differ from mice's by more than 1e-6.")


if __name__ == "__main__":
    main()
