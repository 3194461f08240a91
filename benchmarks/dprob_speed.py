"""Time D-probabilities, each case in a fresh process: imports and compiling are included.

Run it on one core, as with `taskset -c 0`, since idle BLAS threads count as CPU time. Arguments
name the cases to run. The peer is scikit-learn's Gaussian process from as many starts, with the
type 2 divergence of each model by its definition.
"""

import resource
import subprocess
import sys
import time
import warnings
from functools import partial
from importlib import import_module

import numpy as np
import pandas as pd

import gmcjax as gx


def ozone() -> str:
    result = gx.dprob.compare(gx.datasets.ozone().drop(columns="doy"), "O3", center=False)
    largest = np.exp(result.table[["log_absolute1", "log_absolute2"]].max())
    return "largest absolute D-probabilities {:.4g} and {:.4g}".format(*largest)


def ozone_peer() -> str:
    from sklearn.gaussian_process import GaussianProcessRegressor, kernels

    warnings.simplefilter("ignore")
    table = gx.datasets.ozone().drop(columns="doy")
    y = table.pop("O3").to_numpy(float)
    x, n = ((table - table.min()) / (table.max() - table.min())).to_numpy(), len(y)
    kernel = y.var() * kernels.RBF(np.ones(8)) + kernels.WhiteKernel(y.var())
    fit = GaussianProcessRegressor(kernel, n_restarts_optimizer=2, random_state=0).fit(x, y)
    eye = np.eye(n)
    h = eye - np.linalg.inv(fit.kernel_(x) / fit.kernel_.k2.noise_level)
    rate, log_det, scores = y @ (y - h @ y) / 2, np.linalg.slogdet(eye + h)[1], []
    for model in range(256):
        design = np.column_stack([np.ones(n), x[:, model >> np.arange(8) & 1 == 1]])
        j = design @ np.linalg.pinv(design)
        gap, beta, inverse = j @ y - h @ y, y @ (y - j @ y) / 2, np.linalg.inv(eye + j)
        spread = gap @ inverse @ gap + rate / (n / 2 - 1) * (inverse * (eye + h)).sum()
        rest = n * (np.log(beta / rate) - 1) + np.linalg.slogdet(eye + j)[1] - log_det
        scores.append(-(n / 2 / beta * spread + rest) / 2)
    return f"largest absolute D-probability of type 2 {np.exp(max(scores)):.4g}"


def sparse(rows: int, predictors: int) -> str:
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(rows, predictors))).add_prefix("x")
    table["y"] = table["x0"] - table["x2"] + rng.normal(size=rows)
    result = gx.dprob.compare(table, "y")
    result.predict(table)
    return f"{len(result.table):,} models, best {result.table['predictors'].iloc[0]}"


CASES = {
    "ozone": ozone,
    "ozone_peer": ozone_peer,
    "small": partial(sparse, 50, 3),
    "wide": partial(sparse, 330, 20),
    "long": partial(sparse, 1500, 5),
}

if __name__ == "__main__":
    if sys.argv[1:2] == ["--here"]:
        import_module("sklearn.gaussian_process" if "peer" in sys.argv[2] else "gmcjax.dprob")
        imports = time.process_time()
        answer, seconds = CASES[sys.argv[2]](), time.process_time()
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
        megabytes = peak * (1 if sys.platform == "darwin" else 1024) / 1e6
        cost = f"{seconds:.2f} s of CPU ({imports:.2f} s for imports), {megabytes:.0f} MB"
        print(f"{sys.argv[2]}: {cost}; {answer}")
    else:
        for case in sys.argv[1:] or CASES:
            subprocess.run([sys.executable, __file__, "--here", case], check=True)
