"""Tasks on the Gaussian mixture copula, and the other imputers."""

from importlib import import_module
from io import BytesIO
from pathlib import Path

from benchmarks.scoreboard.imputers import impute_folder
from benchmarks.scoreboard.tables import read_kinds, read_table
from benchmarks.speed.worker import Task

MODULES = {"scikit-learn": "sklearn.impute", "gmcjax": "gmcjax.gmc.api"}


def impute(tool: str, folder: str, m: int) -> Task:
    import_module(MODULES.get(tool, tool))
    return Task(lambda: impute_folder(tool, Path(folder), m, seed=1))


def new_rows(path: str, table: str, m: int) -> Task:
    from gmcjax import load

    fit, rows = load(path), read_table(Path(table))
    return Task(lambda: fit.impute(rows, m=m, seed=1))


def synthesize(path: str, rows: int) -> Task:
    from gmcjax import load

    fit = load(path)
    return Task(lambda: fit.simulate(rows, seed=1))


def load_and_save(path: str, copy: str) -> Task:
    from gmcjax import load

    return Task(lambda: load(path).save(copy, rows=True))


def pool(path: str, m: int) -> Task:
    from gmcjax import load

    tables = load(path).impute(m=m, seed=1)
    column = tables[0].select_dtypes("number").columns[0]
    return Task(lambda: tables.pool(lambda t: (t[column].mean(), t[column].sem() ** 2)))


def inspect(path: str, what: str) -> Task:
    import gmcjax as gx

    fit = gx.load(path)
    column = fit.table.select_dtypes("number").columns[0]
    given = {column: fit.table[column].dropna().iloc[0]}
    calls = {
        "quality": fit.quality,
        "margin": lambda: fit.margin(column),
        "correlation": fit.correlation,
        "given": lambda: fit.simulate(seed=1, given=given),
        "extend": lambda: fit.extend(100),
        "check": fit.check,
        "log-prob": lambda: fit.log_prob(fit.table),
        "plots": lambda: [
            own(fit).savefig(BytesIO()) for own in (gx.plots.imputed, gx.plots.pairs)
        ],
    }
    return Task(calls[what])


def by_kernel(folder: str) -> Task:
    import jax
    from numpyro.infer import MCMC

    from gmcjax import GMCKernel

    kernel = GMCKernel(read_table(Path(folder, "holes.csv")), read_kinds(Path(folder)))
    mcmc = MCMC(kernel, num_warmup=200, num_samples=200, progress_bar=False)

    def run() -> object:
        mcmc.run(jax.random.key(1))
        return kernel.complete(mcmc.last_state)

    return Task(run)


def by_transformer(folder: str) -> Task:
    from gmcjax.sklearn import GMCImputer

    table = read_table(Path(folder, "holes.csv"))
    return Task(lambda: GMCImputer(random_state=1).fit_transform(table))
