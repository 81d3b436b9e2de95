import csv
import io
import json
import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from subprocess import DEVNULL, PIPE

import pytest

import ranvier as rv
from ranvier.cli import main
from tests.tasks.tables import houses, save

COMMAND = [sys.executable, "-m", "ranvier.cli"]
TRAIN = ["train", "houses.csv", "--target", "band", "--ignore", "price"]


def run(*arguments, **options):
    return subprocess.run([*COMMAND, *arguments], capture_output=True, encoding="utf-8", **options)


@pytest.fixture(scope="module")
def first_run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("cli")
    save(houses(300), folder / "houses.csv")
    save(houses(40, seed=1), folder / "new.csv")
    return folder, run(*TRAIN, "-o", "m.model", cwd=folder)


@pytest.fixture
def folder(first_run, tmp_path, monkeypatch):
    """The working folder, with both tables and a trained model."""
    shutil.copytree(first_run[0], tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def call(folder, monkeypatch, capfd):
    """Run the command in this process, for its exit status or message, and its standard output."""

    def call(*arguments):
        monkeypatch.setattr(sys, "argv", ["ranvier", *arguments])
        try:
            main()
        except SystemExit as ended:
            return ended.code, capfd.readouterr().out
        return 0, capfd.readouterr().out

    return call


def contents(folder):
    return {path.name: path.read_bytes() for path in folder.iterdir()}


def test_train_says_what_it_decided_and_leaves_one_file(first_run):
    folder, done = first_run
    assert done.returncode == 0, done.stderr
    assert done.stdout.startswith("Validation: accuracy") and done.stdout.count("\n") == 1
    for note in [
        "classification into '<=200', 'Très cher'",
        "'id': a row number",
        "'rooms', 'size': number",
        "Training",
    ]:
        assert note in done.stderr
    assert sorted(contents(folder)) == ["houses.csv", "m.model", "new.csv"]


def test_predict_writes_a_row_for_each_row_in_any_locale(call):
    done = run("predict", "m.model", "new.csv", env=os.environ | {"LC_ALL": "C", "PYTHONUTF8": "0"})
    assert (done.returncode, done.stderr) == (0, "")
    predicted = [row["prediction"] for row in csv.DictReader(io.StringIO(done.stdout))]
    assert predicted == rv.load("m.model").predict("new.csv").tolist()
    assert call("predict", "m.model", "new.csv", "-o", "out.csv") == (0, "")
    assert Path("out.csv").read_text("utf-8") == done.stdout


def test_evaluate_and_info(call):
    model = rv.load("m.model")
    assert json.loads(call("evaluate", "m.model", "new.csv", "--json")[1]) == model.evaluate("new.csv")
    assert call("evaluate", "m.model", "new.csv")[1].startswith(f"accuracy {model.evaluate('new.csv')['accuracy']:.2%}")
    assert call("info", "m.model") == (0, f"{model}\n")
    assert json.loads(call("info", "m.model", "--json")[1])["output"]["labels"] == model.labels


def test_options_reach_the_job(call):
    options = "--task regression --valid new.csv --categorical rooms --numeric id --epochs 2 --seed 3 --time-limit 60"
    assert call("train", "houses.csv", "--target", "size", *options.split(), "-o", "m.model")[0] == 0
    model = rv.load("m.model")
    assert model.training.items() >= {"rows": 300, "epochs": 2, "seed": 3}.items()
    assert (model.labels, model.scores["rows"]) == (None, 40)
    assert {(column.name, column.kind) for column in model.columns} >= {("rooms", "category"), ("id", "number")}


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("train absent.csv --target band -o m.model", "absent.csv: No such file"),
        ("train . --target band -o m.model", "Is a directory"),
        ("train houses.csv --target bnad -o m.model", "Did you mean 'band'?"),
        ("train empty.csv --target band -o m.model", "empty.csv is empty"),
        ("train one.csv --target band -o m.model", "only one value"),
        ("train absent.csv --target band -o absent/m.model", "Cannot write absent/m.model: its folder does not exist"),
        ("train houses.csv --target band -o .", "Cannot write .: Is a directory"),
        ("train houses.csv --target band -o ./houses.csv", "would overwrite the input"),
        ("predict m.model new.csv -o new.csv", "would overwrite the input"),
        ("predict m.model new.csv -o m.model", "would overwrite the input"),
        ("predict m.model one.csv -o new.csv", "has no column 'rooms', 'town'"),
        ("predict new.csv m.model", "new.csv is not a Ranvier model"),
        ("info absent.model", "absent.model: No such file"),
    ],
)
def test_a_mistake_is_one_message_and_changes_no_file(call, folder, command, message):
    Path("empty.csv").touch()
    Path("one.csv").write_text("size,band\n1,a\n2,a\n3,a\n4,a\n")
    before = contents(folder)
    ending, output = call(*command.split())
    assert message in ending and "\n" not in ending
    assert (output, contents(folder)) == ("", before)


def test_a_closed_pipe_is_no_error_message(folder):
    with subprocess.Popen([*COMMAND, "predict", "m.model", "new.csv"], stdout=PIPE, stderr=PIPE) as process:
        process.stdout.close()
        assert process.stderr.read() == b""


def test_help_loads_nothing_heavy():
    done = subprocess.run([sys.executable, "-X", "importtime", *COMMAND[1:], "--help"], capture_output=True, text=True)
    loaded = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "predict" in done.stdout
    assert not loaded & {"polars", "llvmlite", "rich", "bs4", "ranvier.nn"}


def test_ctrl_c_saves_the_best_model_and_the_run_resumes_to_the_same_end(call):
    """The signal is raised from the progress report, so that it comes mid-run on any machine."""
    script = (
        "import signal, ranvier.cli.progress as p, ranvier.training.loop as loop, ranvier.cli as cli;"
        "loop.CALL_SECONDS = 0;"
        "p._line_printer = lambda: lambda h: len(h) >= 3 and not h.stopped and signal.raise_signal(signal.SIGINT);"
        "cli.main()"
    )
    shutil.copy("m.model", "b.model")
    for _ in range(2):  # the finished model that stood there outlasts both
        command = [sys.executable, "-c", script, *TRAIN, "-o", "b.model", "--resume"]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, "Add --resume" in done.stderr) == (130, True), done.stderr
        assert rv.load("b.model").training["ended"] == "interrupted"
        assert Path("b.model.previous").read_bytes() == Path("m.model").read_bytes()
    assert "unfinished run" in call(*TRAIN, "-o", "b.model")[0]
    assert "from a run with" in call(*TRAIN, "--ignore", "town", "-o", "b.model", "--resume")[0]
    assert call(*TRAIN, "-o", "b.model", "--resume")[0] == 0
    assert Path("b.model").read_bytes() == Path("m.model").read_bytes()
    assert not Path("b.model.checkpoint").exists()


@pytest.mark.slow
def test_a_killed_run_leaves_the_earlier_model_and_resumes(call):
    before = Path("m.model").read_bytes()
    with subprocess.Popen([*COMMAND, *TRAIN, "--epochs", "10000000", "-o", "m.model"], stderr=DEVNULL) as process:
        try:
            deadline = time.monotonic() + 120
            while not Path("m.model.checkpoint").exists() and process.poll() is None and time.monotonic() < deadline:
                time.sleep(0.05)
        finally:
            process.send_signal(signal.SIGKILL)
    assert Path("m.model").read_bytes() == before
    assert call(*TRAIN, "--epochs", "1", "-o", "m.model", "--resume")[0] == 0
    assert rv.load("m.model").training["epochs"] > 1


@pytest.mark.slow
def test_the_wheel_holds_the_whole_command(folder, tmp_path_factory):
    root, source, site = Path(__file__).parents[2], tmp_path_factory.mktemp("source"), tmp_path_factory.mktemp("site")
    shutil.copytree(root / "src", source / "src", ignore=shutil.ignore_patterns("*.egg-info", "__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(root / name, source)
    subprocess.run([sys.executable, "-m", "pip", "install", "-q", "--no-deps", "--target", site, source], check=True)
    modules = [{path.relative_to(top) for path in top.glob("ranvier/**/*.py")} for top in (site, root / "src")]
    assert modules[0] == modules[1]
    bare = os.environ | {"PYTHONPATH": str(site), "PATH": ""}  # no C compiler within reach
    subprocess.run([site / "bin" / "ranvier", *TRAIN, "-o", "b.model"], env=bare, check=True)
    assert Path("b.model").read_bytes() == Path("m.model").read_bytes()
