"""What is timed: each feature on small and large inputs, and the programs that do it."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from benchmarks.speed import inputs, trial
from benchmarks.speed.inputs import CONFOUNDED, saved_fit, scratch
from benchmarks.speed.jobs import InPython, InR, Job, OnCommandLine

M = 10
CSV, PARQUET, FIT = (("-o", scratch(f"out.{suffix}")) for suffix in ("csv", "parquet", "nc"))
TABLES = {"small": "penguins", "large": "diamonds"}
INSPECTIONS = ("quality", "margin", "correlation", "given", "extend", "check", "log-prob", "plots")


class Case(NamedTuple):
    """`slow` jobs run only on request, which keeps the default run to a few minutes."""

    feature: str
    size: str
    label: str
    jobs: Sequence[Job]
    slow: Sequence[Job] = ()


def on_size(
    size: str, jobs: Sequence[Job], slow_if_large: Sequence[Job]
) -> tuple[Sequence[Job], ...]:
    return (jobs, slow_if_large) if size == "large" else ([*jobs, *slow_if_large], ())


def imputing() -> Iterator[Case]:
    for size, name in TABLES.items():
        folder = inputs.table(name)
        ours = InPython("mixtures.impute", ("gmcjax", folder, M))
        command = OnCommandLine(("impute", *inputs.table_and_spec(name), "-m", M, *CSV))
        mice, cart = (InR(tool, (folder, scratch(""), M, 1)) for tool in ("mice", "mice-cart"))
        sklearn, forest = (
            InPython("mixtures.impute", (tool, folder, M), tool, repeats=0)
            for tool in ("scikit-learn", "miceforest")
        )
        jobs = on_size(size, [ours, mice, sklearn], [command, cart, forest])
        yield Case("impute", size, f"{name}, m = {M}", *jobs)
        for way, label in ("kernel", "one chain under NumPyro"), ("transformer", "GMCImputer"):
            job = InPython(f"mixtures.by_{way}", (folder,))
            yield Case(way, size, f"{name}, {label}", [], [job])


def using_a_fit() -> Iterator[Case]:
    for (size, name), new, made in zip(TABLES.items(), (100, 10_000), (1000, 500_000), strict=True):
        fit, rows = saved_fit(name), inputs.resampled(name, new)
        command = OnCommandLine(("impute", rows, "--fit", fit, "-m", M, *PARQUET))
        jobs = [InPython("mixtures.new_rows", (fit, rows, M)), command]
        yield Case("new-rows", size, f"{new:,} {name}, m = {M}", jobs)
        command = OnCommandLine(("synthesize", fit, "-n", made, *PARQUET))
        jobs = [InPython("mixtures.synthesize", (fit, made)), command]
        yield Case("synthesize", size, f"{made:,} {name}", jobs)
        job = InPython("mixtures.load_and_save", (fit, scratch("copy.nc")))
        command = OnCommandLine(("fit", *inputs.table_and_spec(name), "--keep-rows", *FIT))
        yield Case("save", size, f"{name}: load, then save with rows", [job])
        yield Case("save", size, f"{name}: fit, then save with rows", [], [command])
        command = OnCommandLine(("describe", inputs.resampled(name, made)))
        yield Case("describe", size, f"{made:,} {name}", [command])
        job = InPython("mixtures.pool", (fit, M))
        yield Case("pool", size, f"{name}, m = {M}", *on_size(size, [], [job]))
        for what in INSPECTIONS:
            yield Case(what, size, name, [], [InPython("mixtures.inspect", (fit, what))])
        command = OnCommandLine(("report", fit, "-o", scratch("report.html")))
        yield Case("report", size, name, *on_size(size, [], [command]))


def analysing() -> Iterator[Case]:
    for size, rows in ("small", 300), ("large", 20_000):
        table, fit, label = trial.table(rows), trial.saved_fit(rows), f"{rows:,} patients"
        for model in trial.FORMULAS:
            tools = ["gmcjax"] if model == "mixed logistic" else ["gmcjax", "statsmodels"]
            jobs = [InPython("trial.pool", (tool, fit, model, M), tool) for tool in tools]
            yield Case("formula", size, f"{label}, {model}, m = {M}", *on_size(size, [], jobs))
        for what in "shift", "shift in log odds", "jump to reference", "tipping point":
            job = InPython("trial.depart", (fit, what, M))
            yield Case("sensitivity", size, f"{label}, {what}, m = {M}", [], [job])
        for option, value in ("analysis", trial.FORMULAS["linear"]), ("shift", "y3=0.5"):
            command = OnCommandLine(("impute", table, f"--{option}", value, "-m", M, *CSV))
            yield Case(option, size, f"{label}, m = {M}", [], [command])
    for size, rows in ("small", 300), ("large", 200_000):
        for program, suffix in ("SPSS", "sav"), ("Stata", "dta"):
            job = InPython("trial.copy", (trial.table(rows, suffix), scratch(f"copy.{suffix}")))
            yield Case("packages", size, f"{rows:,} patients: read and write {program}", [], [job])
    for size, rows, count in ("small", 300, 1000), ("large", 100_000, 200):
        job = InPython("trial.study", (rows, count))
        yield Case("study", size, f"{count:,} tables of {rows:,} rows", *on_size(size, [], [job]))


def simulating() -> Iterator[Case]:
    def both(*arguments: object) -> list[Job]:
        return [
            InPython("simulation.by_gmcjax", arguments, repeats=3),
            InPython("simulation.by_statsmodels", arguments, "statsmodels", repeats=3),
        ]

    plain, skewed = ["normal", "lognormal", "exponential"], ["normal", "gamma", "beta"]
    yield Case("simulate", "small", "1,000 rows, gaussian", both("gaussian", plain, 1000))
    cheap = {"gaussian": [*plain, "normal", "lognormal"], "student_t": ["normal"] * 5}
    for copula in ("gaussian", "student_t", "clayton", "gumbel", "frank"):
        for margins in cheap.get(copula, plain), skewed:
            jobs, label = (
                both(copula, margins, 10**6),
                f"1,000,000 rows, {copula}: {' '.join(margins)}",
            )
            by_default = (copula, margins) in [("gaussian", skewed), ("frank", plain)]
            yield Case("simulate", "large", label, *((jobs, []) if by_default else ([], jobs)))
    ten = (["normal", "gamma", "poisson"] * 4)[:10]
    for copula, margins in ("gaussian", ["poisson", "t", "nbinom"]), ("student_t", ten):
        label = f"1,000,000 rows, {copula}: {' '.join(margins)}"
        yield Case("simulate", "large", label, [], both(copula, margins, 10**6))
    for size, rows in ("small", 1000), ("large", 5_000_000):
        command = OnCommandLine(("simulate", CONFOUNDED, "-n", rows, *PARQUET))
        yield Case("simulate", size, f"{rows:,} rows of confounded, to Parquet", [command])


def functions() -> Iterator[Case]:
    for size, rows in ("small", 1000), ("large", 5_000_000):
        for name, peer in ("density", "statsmodels"), ("constrained_normal", "scipy"):
            jobs = [InPython(f"functions.{name}", (tool, rows), tool) for tool in ("gmcjax", peer)]
            yield Case(name.replace("_", "-"), size, f"{rows:,} rows", [], jobs)
        for name in "h_function", "gelman_rubin":
            job = InPython(f"functions.{name}", (rows,))
            yield Case(name.replace("_", "-"), size, f"{rows:,} rows", [], [job])


def reading() -> Iterator[Case]:
    for size, rows in ("small", 1000), ("large", 1_000_000):
        files = {
            "rows of numbers": inputs.numbers(rows),
            "diamonds": inputs.resampled("diamonds", rows),
            "rows of 20 mixed columns": inputs.records(rows),
        }
        for name, path in files.items():
            jobs = [
                InPython("functions.read_table", (tool, path), tool, repeats=2)
                for tool in ("gmcjax", "pandas")
            ]
            yield Case("read", size, f"{rows:,} {name}", *on_size(size, [], jobs))
        jobs = [
            InPython("functions.write_table", (tool, rows, scratch("out.csv")), tool, repeats=1)
            for tool in ("gmcjax", "pandas")
        ]
        yield Case("write", size, f"{rows:,} rows of 20 mixed columns", *on_size(size, [], jobs))


def by_nuts() -> Iterator[Case]:
    def three(*arguments: object) -> list[Job]:
        return [InPython("nuts.by_gmcjax", arguments)] + [
            InPython("nuts.by_numpyro", (*arguments, method), "numpyro", method)
            for method in ("parallel", "vectorized")
        ]

    name = "exponential_treatment"
    jobs = three(name, 1000)
    yield Case("simulate-data", "small", f"{name}, 4 x 1,000 draws", jobs[:2], jobs[2:])
    yield Case("simulate-data", "small", "student_t, 4 x 1,000 draws", [], three("student_t", 1000))
    jobs = three(name, 25_000)
    yield Case("simulate-data", "large", f"{name}, 4 x 25,000 draws", jobs[:1], jobs[1:])
    for size, rows in ("small", 250), ("large", 5000):
        table = inputs.confounded_rows(rows)
        job = InPython("nuts.fit", (CONFOUNDED, table))
        command = OnCommandLine(("fit", table, "--spec", CONFOUNDED, *FIT))
        yield Case("fit", size, f"{rows:,} rows of confounded", *on_size(size, [job], [command]))
    fits = {
        "t": ("student_t", "own"),
        "gaussian": ("gaussian", "own"),
        "normal": ("gaussian", "normal"),
    }
    jobs = [
        InPython("nuts.fit_three", (*how, 1000), variant=name, repeats=0)
        for name, how in fits.items()
    ]
    yield Case("fit-copula", "large", "1,000 rows of a gamma, a count and a normal", [], jobs)


def other_tools() -> Iterator[Case]:
    for size, draws in ("small", 500), ("large", 10_000):
        smc, *others = (
            InPython("abc_normal.by_gmcjax", (sampler, draws), variant=sampler)
            for sampler in ("smc", "rejection", "mcmc")
        )
        peer = InPython("abc_normal.by_pyabc", (draws,), "pyabc", repeats=0)
        yield Case("abc", size, f"{draws:,} draws", *on_size(size, [smc], [*others, peer]))
    yield Case("abc-compare", "small", "two models", [], [InPython("abc_normal.compare")])
    peer = InPython("dprob.ozone_by_sklearn", (), "scikit-learn", repeats=0)
    yield Case("dprob", "small", "ozone, 256 models", [InPython("dprob.ozone"), peer])
    few, wide, long = (InPython("dprob.sparse", shape) for shape in [(50, 3), (330, 20), (1500, 5)])
    yield Case("dprob", "small", "50 rows, 8 models", [], [few])
    yield Case("dprob", "large", "330 rows, 2^20 models", [wide])
    yield Case("dprob", "large", "1,500 rows, 32 models", [], [long])
    longest = InPython("dprob.sparse", (100_000, 5))
    yield Case("dprob", "large", "100,000 rows, 32 models", [], [longest])
    exact, normal = (InPython("polls.fit", (50, 8, 1, v), variant=v) for v in ("", "normal"))
    peer = InPython("polls.nudged", (50, 8), "numpyro", "nudged")
    yield Case("polls", "small", "50 polls of 8 parties", [exact, peer], [normal])
    job = InPython("polls.fit", (30, 7, 6, "rounded"))
    yield Case("polls", "small", "30 rounded polls of 7 parties by 6 houses", [], [job])
    job = InPython("polls.fit", (200, 8, 10))
    yield Case("polls", "large", "200 polls of 8 parties by 10 houses", [job])
    for size, count, days in ("small", 40, 90), ("large", 600, 1000):
        job = InPython("polls.dated", (count, 6, 5, days))
        yield Case("dated-polls", size, f"{count} polls of 6 parties in {days:,} days", [], [job])


CASES = [
    *imputing(),
    *using_a_fit(),
    *analysing(),
    *simulating(),
    *functions(),
    *reading(),
    *by_nuts(),
    *other_tools(),
]
