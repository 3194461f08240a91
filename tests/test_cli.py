"""The commands, as a user types them."""

import gc
import gzip
import io
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from pandas.testing import assert_frame_equal
from pyarrow import parquet

import gmcjax as gx
from gmcjax.cli import commands
from gmcjax.cli import program as cli
from gmcjax.inference.long_form import Layout
from tests.tables.samples import QUICK, survey

SPEC = Path(__file__).parents[1] / "models" / "confounded.toml"
RUN = " ".join(f"--{name} {value}" for name, value in QUICK.items()) + " --seed 0"
TABLE = survey().replace("Rome", "=1+1")
CLEAN = TABLE.to_csv(index=False, float_format="%.2f", lineterminator="\n")


@pytest.fixture
def run(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    Path("t.csv").write_text(CLEAN, encoding="utf-8")
    Path("model.toml").write_bytes(SPEC.read_bytes())

    def run(line, code=0):
        try:
            returned = cli.run(line.split())
        except SystemExit as stop:
            returned = stop.code
        printed = capsys.readouterr()
        assert returned == code, printed.err
        return printed

    return run


def as_text(source):
    return pd.read_csv(source, dtype=str, keep_default_na=False)


def test_impute_stacks_copies_in_which_observed_cells_keep_their_spelling(run):
    printed = run(f"impute t.csv -m 3 -o out.csv {RUN}")
    assert not printed.out
    assert "its name marks an identifier" in printed.err
    assert printed.err.count("Not converged") == 1
    before, after = as_text("t.csv").replace("=1+1", "'=1+1"), as_text("out.csv")
    assert after.pop("imputation").tolist() == [i for i in "123" for _ in range(64)]
    assert (after != "").all().all()
    stacked = pd.concat([before] * 3, ignore_index=True)
    assert_frame_equal(after.where(stacked != "", ""), stacked)


def test_impute_pools_a_stated_analysis_and_shifts_the_fills(run):
    stated = f"--analysis log(income)~age+smoker --pooled pooled.csv -m 3 {RUN}"
    assert "smoker[T.yes]" in run(f"impute t.csv -o out.csv {stated}").err
    out, pooled = pd.read_csv("out.csv"), pd.read_csv("pooled.csv", index_col="term")
    tables = [table for _, table in out.groupby("imputation")]
    theirs = gx.pooling.pool(smf.ols("np.log(income) ~ age + smoker", t).fit() for t in tables)
    assert pooled.estimate.to_dict() == pytest.approx(theirs.estimate.to_dict())
    run(f"impute t.csv -o moved.csv --shift age=10 --where town=Oslo {stated}")
    chosen = np.tile(TABLE.age.isna(), 3) & (out.town == "Oslo")
    assert (pd.read_csv("moved.csv").age - out.age).tolist() == (10 * chosen).tolist()


def test_a_european_file_with_a_title_gives_the_same_output_as_the_clean_one(run):
    messy = TABLE.to_csv(sep=";", decimal=",", na_rep="N/A", float_format="%.2f", index=False)
    Path("messy.csv").write_text("Wave 2;;;;\n\n" + messy, encoding="utf-8-sig", newline="\r\n")
    clean = run(f"impute t.csv {RUN}").out
    assert run(f"impute messy.csv {RUN}").out == clean
    assert run(f"impute t.csv {RUN} --seed 1").out != clean


@pytest.mark.parametrize(
    ("suffix", "write", "read"),
    [
        (
            "xlsx",
            "to_excel",
            lambda path: pd.read_excel(path, dtype={"id": str}, engine="openpyxl"),
        ),
        ("parquet", "to_parquet", pd.read_parquet),
    ],
)
def test_every_format_gives_the_same_fills(run, suffix, write, read):
    getattr(survey(), write)(f"t.{suffix}", index=False)
    survey().to_csv("t.tsv", sep="\t", index=False)
    expected = pd.read_csv(io.StringIO(run(f"impute t.tsv -m 2 {RUN}").out), dtype={"id": str})
    for source in ("t.tsv", f"t.{suffix}"):
        run(f"impute {source} -m 2 -o out.{suffix} {RUN}")
        assert_frame_equal(read(f"out.{suffix}"), expected, check_dtype=False)


def test_compressed_text_goes_in_and_out_and_formulas_come_back_as_they_were(run):
    Path("t.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    printed = run(f"impute t.csv -m 1 {RUN}").out
    assert ",'=1+1" in printed and ",=1+1" not in printed
    run(f"impute t.csv.gz -m 1 -o out.csv.gz {RUN}")
    assert gzip.decompress(Path("out.csv.gz").read_bytes()).decode() == printed
    assert set(gx.read_table("out.csv.gz")["town"]) == set(TABLE["town"].dropna())


def test_synthetic_rows_have_no_identifier_and_no_formula(run):
    assert "not modelled: id." in run(f"synthesize t.csv -n 40 -o out.xlsx {RUN}").err
    header, *rows = openpyxl.load_workbook("out.xlsx").active.rows
    assert [cell.value for cell in header] == ["age", "income", "smoker", "town"]
    assert len(rows) == 40
    assert {row[3].data_type for row in rows if row[3].value == "=1+1"} == {"s"}


def test_censored_text_is_replaced_by_numbers_in_a_typed_file(run):
    low = TABLE["income"] < 5
    TABLE.assign(income=TABLE["income"].astype(object).mask(low, "<5")).to_csv("t.csv", index=False)
    Path("spec.toml").write_text("[income]\ncensored = true\n")
    run(f"impute t.csv -m 1 --spec spec.toml -o out.parquet {RUN}")
    assert pd.read_parquet("out.parquet")["income"][low].between(0, 5, "neither").all()


def test_a_spec_file_is_obeyed(run):
    Path("spec.json").write_text(json.dumps({"age": {"fill": False}}))
    filled = pd.read_csv(io.StringIO(run(f"impute t.csv -m 1 --spec spec.json {RUN}").out))
    assert filled.columns[filled.isna().any()].tolist() == ["age"]


def test_a_saved_fit_fills_synthesizes_and_reports(run):
    run(f"fit t.csv -o fit.nc {RUN}")
    assert gx.load("fit.nc").table is None
    Path("new.csv").write_text("town,id,age,income,smoker\nBern,007,70,,no\n,008,20,3.10,yes\n")
    assert "'Bern' (line 2) is not one of its levels" in run("impute new.csv --fit fit.nc", 1).err
    filled = as_text(io.StringIO(run("impute new.csv --fit fit.nc -m 1 --unseen gap").out))
    assert (filled != "").all().all()
    assert [filled["town"][0], filled["id"][0], filled["income"][1]] == ["Bern", "007", "3.10"]
    assert len(as_text(io.StringIO(run("synthesize fit.nc -n 5").out))) == 5
    run("report fit.nc -o report.html")
    assert "saved without its rows" in Path("report.html").read_text(encoding="utf-8")


def test_simulate_gives_what_the_library_does(run):
    printed = run("simulate model.toml -n 50 --do X=1")
    seed = int(printed.err.split("--seed ")[1].strip(".\n"))
    expected = gx.CopulaModel.from_file(SPEC).simulate(50, seed=seed, do={"X": 1})
    assert_frame_equal(pd.read_csv(io.StringIO(printed.out)), expected, check_dtype=False)


@pytest.mark.parametrize("name", ["out.csv", "out.parquet"])
def test_a_simulated_file_does_not_depend_on_its_chunks(run, monkeypatch, name):
    monkeypatch.setattr(commands, "CHUNK_CELLS", 1)
    assert "Wrote 70,000 rows" in run(f"simulate model.toml -n 70000 --seed 0 -o {name}").err
    if name.endswith("csv"):
        found = pd.read_csv(name, dtype=object).astype(float)
    else:
        found = pd.read_parquet(name)
        assert parquet.ParquetFile(name).num_row_groups == 5
    assert found.equals(gx.CopulaModel.from_file(SPEC).simulate(70_000, seed=0))


def test_a_saved_fit_with_stated_margins_synthesizes_what_the_library_does(run):
    Path("fit.nc").write_bytes((Path(__file__).parent / "frugal" / "format_1.nc").read_bytes())
    run("synthesize fit.nc -n 50 --seed 0 -o out.parquet")
    assert pd.read_parquet("out.parquet").equals(gx.load("fit.nc").simulate(50, seed=0))


def test_each_copy_is_written_before_the_next_is_asked_for(run, monkeypatch):
    numbered, lines = Layout.numbered, []

    def watched(*arguments):
        lines.append(sys.stdout.getvalue().count("\n"))
        return numbered(*arguments)

    monkeypatch.setattr(Layout, "numbered", watched)
    run(f"impute t.csv -m 3 {RUN}")
    assert lines == [0, 1 + 64, 1 + 128]


def test_describe_lists_the_kinds(run):
    rows = [line.split()[:2] for line in run("describe t.csv").out.splitlines()[1:]]
    assert [kind for _, kind in rows] == ["ignore", "count", "continuous", "binary", "nominal"]


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        ("impute absent.csv -o out.csv", 1, "absent.csv: No such file"),
        ("impute t.csv -o ./t.csv", 1, "would overwrite the input"),
        ("impute t.csv -o nowhere/out.csv", 1, "there is no folder"),
        ("impute t.csv -o out.rds", 1, "must end in .csv"),
        ("impute t.csv -o out.xlsx.gz", 1, "only text is compressed"),
        ("impute t.csv -o out.csv.zip", 1, "must end in .csv"),
        ("impute t.csv -m 20000 -o out.xlsx", 1, "a worksheet holds"),
        ("impute t.csv -m 10000000000000", 1, "a smaller -m"),
        ("synthesize t.csv -n 10000000000000000 -o out.csv", 1, "the disk has"),
        ("simulate model.toml -n 10000000000000000 -o out.parquet", 1, "the disk has"),
        ("impute t.csv --spec model.toml", 1, "'dist' states a margin"),
        ("impute t.csv --fit t.csv", 1, "as a saved fit"),
        ("impute t.csv -m 0", 2, "a whole number of 1 or more"),
        ("impute t.csv --analysis income~aeg -o out.csv", 1, "Did you mean 'age'"),
        ("impute t.csv --pooled out.csv", 1, "needs --analysis"),
        ("impute t.csv --analysis income~age --pooled t.csv", 1, "would overwrite the input"),
        ("impute t.csv --analysis income~age --exponentiate", 1, "it has no ratios"),
        ("impute t.csv --shift age=much", 1, "a column and a number"),
        ("impute t.csv --reference town=Bonn --visits age,income", 1, "no row has town = 'Bonn'"),
        ("fit t.csv -o out.csv", 1, "writes a .nc file"),
        ("report t.csv -o out.html", 1, "as a saved fit"),
        ("simulate model.toml --do X", 2, "NAME=VALUE"),
        ("simulate model.toml --do X=1 --do X=0", 1, "twice"),
        ("simulate model.toml --do W=1 -o out.csv", 1, "'W'"),
        ("", 2, "COMMAND"),
    ],
)
def test_a_mistake_gets_a_message_and_leaves_no_file(run, line, code, message):
    assert message in run(line, code).err
    assert sorted(path.name for path in Path().iterdir()) == ["model.toml", "t.csv"]
    assert Path("t.csv").read_text(encoding="utf-8") == CLEAN


def test_an_input_is_not_overwritten_through_a_tilde(run, tmp_path, monkeypatch):
    for name in ("HOME", "USERPROFILE"):
        monkeypatch.setenv(name, str(tmp_path))
    assert "would overwrite the input" in run("describe t.csv --output=~/t.csv", 1).err


def test_cells_that_the_spec_explains_are_not_reinterpreted(run):
    Path("t.csv").write_text("lead,day\n1.5,20240131\n-,20240215\n2.5,20240301\n")
    spec = {"lead": {"censored": {"below": 0.5, "marks": ["-"]}}, "day": {"format": "%Y%m%d"}}
    Path("spec.json").write_text(json.dumps(spec))
    rows = [line.split()[:3] for line in run("describe t.csv --spec spec.json").out.splitlines()]
    assert rows[1:] == [["lead", "continuous", "0"], ["day", "datetime", "0"]]


def test_describe_reads_the_options_as_a_fit_does(run):
    Path("t.csv").write_text("pay\n" + "".join(f"{500 * (k * k % 41)}\n" for k in range(60)))
    assert "steps of 500" in run("describe t.csv").out
    Path("spec.json").write_text(json.dumps({"copula": {"prior": "published"}}))
    assert "steps" not in run("describe t.csv --spec spec.json").out
    Path("spec.json").write_text(json.dumps({"copula": {"drop_rule": True}}))
    assert "Did you mean 'drop_rules'" in run("describe t.csv --spec spec.json", 1).err


def test_standard_output_is_utf_8(run, monkeypatch):
    Path("t.csv").write_text("収入\n1.5\n2.5\n", encoding="utf-8")
    monkeypatch.setattr(os, "environ", dict(os.environ))
    monkeypatch.setattr(gc, "set_threshold", lambda count: None)
    monkeypatch.setattr(sys, "stdout", io.TextIOWrapper(pipe := io.BytesIO(), "cp1252"))
    assert cli.main(["describe", "t.csv"]) == 0
    sys.stdout.flush()
    assert "収入" in pipe.getvalue().decode()


def test_the_column_that_numbers_the_copies_never_replaces_a_users(run):
    Path("t.csv").write_text(CLEAN.replace("town", "imputation"), encoding="utf-8")
    assert "a column called 'imputation'" in run("impute t.csv", 1).err


def test_an_interrupted_write_leaves_the_old_file(run, monkeypatch):
    def interrupt(chunks, file, separator):
        file.write("half")
        raise KeyboardInterrupt

    Path("out.csv").write_text("old")
    monkeypatch.setattr("gmcjax.tables.io.formats.text.write_text", interrupt)
    run("describe t.csv -o out.csv", 130)
    assert Path("out.csv").read_text() == "old"
    assert len(list(Path().iterdir())) == 3


def compiling_command(folder):
    """Return the quickest command that compiles: a long simulation of a vine."""
    normal, pairs = (
        {"dist": "Normal", "loc": 0, "scale": 1},
        {"A,B": {"class": "gaussian", "rho": 0.5}},
    )
    spec = {
        "A": normal,
        "B": normal,
        "copula": {"class": "vine", "vars": ["A", "B"], "pairs": pairs},
    }
    (path := folder / "vine.json").write_text(json.dumps(spec))
    return [sys.executable, "-m", "gmcjax", "simulate", path, "-n", "140000", "--seed", "0"]


@pytest.mark.skipif(sys.platform != "linux", reason="Other systems place the cache otherwise.")
def test_the_program_caches_compiled_code_in_the_users_folder_and_mends_it(tmp_path):
    environment = {k: v for k, v in os.environ.items() if "_CACHE_" not in k}
    environment |= {"XDG_CACHE_HOME": str(tmp_path)}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = compiling_command(tmp_path)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert (len(done.stdout.splitlines()), done.stderr) == (140_001, "")
    # JAX records the times of use only when the cache has a size cap.
    times = list(tmp_path.glob("gmcjax/jax/*-atime"))
    assert times
    # This is what a full disk leaves.
    for entry in (entries := list(tmp_path.glob("gmcjax/jax/*-cache"))):
        entry.write_bytes(entry.read_bytes()[:20])
    for time in times:
        time.unlink()
    tmp_path.joinpath("gmcjax/jax/other-cache").touch()
    again = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert (again.stdout, again.stderr) == (done.stdout, "")
    assert all(entry.stat().st_size > 20 for entry in entries)


def test_simulate_takes_real_covariates(run):
    spec = SPEC.with_name("real_covariates.toml")
    Path("model.toml").write_bytes(spec.read_bytes())
    people = pd.DataFrame({"name": ["Ann", "Bo", "Cy"], "age": [31, 58, 44]})
    people.to_csv("people.csv", index=False)
    assert "--given" in run("simulate model.toml", code=1).err
    assert "overwrite" in run("simulate model.toml --given people.csv -o people.csv", code=1).err
    for option, n in [("", None), ("-n 8", 8)]:
        printed = run(f"simulate model.toml --given people.csv --seed 0 {option}")
        expected = gx.CopulaModel.from_file(spec).simulate(n, seed=0, given=people)
        assert_frame_equal(pd.read_csv(io.StringIO(printed.out)), expected, check_dtype=False)


def test_a_cache_folder_of_the_users_choice_is_not_capped(tmp_path):
    (tmp_path / "other-cache").write_bytes(b"left by a program with no cap")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("JAX_COMPILATION")}
    environment |= {"JAX_COMPILATION_CACHE_DIR": str(tmp_path)}
    environment |= {"JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0"}
    command = compiling_command(tmp_path)
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=True)
    assert done.stderr == ""
    assert len(list(tmp_path.glob("*-cache"))) > 1
