"""The whole job on public tables: test score, seconds and memory of `ranvier train`, in a process of its own.

    python -m benchmarks.tables FOLDER [--seeds N] [--only NAME]...

FOLDER holds the files named in `TABLES`; docs/tables.md says where they come from. Each run starts with an empty
compiler cache. The peer is scikit-learn's gradient boosting at its defaults, on the same rows and columns.
"""

import argparse
import csv
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

COMMAND = [sys.executable, "-m", "ranvier.cli"]


@dataclass(frozen=True)
class Job:
    file: str
    target: str
    ignore: tuple[str, ...] = ()
    test_file: str | None = None  # without one, every fifth row is a test row


TABLES = {
    "cancer": Job("breast_cancer_wisconsin.csv", "class"),
    "titanic": Job("titanic.csv", "Survived"),
    "letters": Job("letter_recognition.csv", "letter"),
    "adult": Job("adult_train.csv.gz", "income", test_file="adult_test.csv.gz"),
    "california": Job("california_housing.csv", "median_house_value"),
    "bikes": Job("bike_sharing_hourly.csv", "cnt", ignore=("casual", "registered")),
}


def split(job: Job, folder: Path, scratch: Path) -> tuple[Path, Path]:
    """The files of training and test rows."""
    if job.test_file:
        return folder / job.file, folder / job.test_file
    with open(folder / job.file, newline="") as file:
        header, *rows = csv.reader(file)
    paths = scratch / "train.csv", scratch / "test.csv"
    for is_test, path in enumerate(paths):
        with open(path, "w", newline="") as file:
            csv.writer(file).writerows([header, *(row for i, row in enumerate(rows) if (i % 5 == 4) == is_test)])
    return paths


def train(job: Job, data: Path, model: Path, seed: int) -> tuple[float, float]:
    """The seconds and the peak megabytes of one cold run."""
    options = ["--target", job.target, "--seed", str(seed), *(f"--ignore={name}" for name in job.ignore)]
    environment = {name: value for name, value in os.environ.items() if not name.startswith("OPENBLAS_")}
    with tempfile.TemporaryDirectory() as cache, tempfile.TemporaryFile("w+") as log:
        environment["RANVIER_CACHE_DIR"] = cache
        started = time.perf_counter()
        run = subprocess.Popen(
            [*COMMAND, "train", data, *options, "-o", model], env=environment, stdout=log, stderr=log
        )
        _, status, usage = os.wait4(run.pid, 0)
        seconds = time.perf_counter() - started
        if status:
            log.seek(0)
            sys.exit(log.read())
    return seconds, usage.ru_maxrss / (1e6 if sys.platform == "darwin" else 1e6 / 1024)


def boosting(model: str, data: str, test: str) -> None:
    """Print the peer's test score."""
    import numpy as np
    from sklearn import ensemble

    import ranvier as rv

    trained = rv.load(model)
    (inputs, y), (test_inputs, test_y) = trained.examples(data), trained.examples(test)
    is_code = np.concatenate([np.full(part.shape[1], part.dtype.kind == "i") for part in inputs])
    kind = ensemble.HistGradientBoostingClassifier if trained.labels else ensemble.HistGradientBoostingRegressor
    answers = (
        kind(categorical_features=is_code, random_state=0).fit(np.hstack(inputs), y).predict(np.hstack(test_inputs))
    )
    print(np.mean(answers == test_y) if trained.labels else np.sqrt(np.mean((answers - test_y) ** 2)))


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def measure(job: Job, folder: Path, seeds: int) -> list[str]:
    """The cells of one table's row."""
    with tempfile.TemporaryDirectory() as scratch:
        data, test = split(job, folder, Path(scratch))
        model, runs = Path(scratch, "model"), []
        for seed in range(seeds):
            cost = train(job, data, model, seed)
            scores = json.loads(output_of(*COMMAND, "evaluate", model, test, "--json"))
            name, form = ("accuracy", ".1%") if "accuracy" in scores else ("rmse", ",.1f")
            runs.append((scores[name], *cost))
        # Elsewhere, because a child's peak memory starts from that of its parent.
        script = "import sys, benchmarks.tables as t; t.boosting(*sys.argv[1:])"
        peer = float(output_of(sys.executable, "-c", script, model, data, test))
    score, seconds, memory = zip(*runs)
    figures = [format(statistics.mean(score), form), format(peer, form)]
    return [name, *figures, f"{statistics.median(seconds):.1f}", f"{max(memory):.0f}"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--only", action="append", choices=TABLES)
    arguments = parser.parse_args()
    print("| Table | Score | Ranvier | Gradient boosting | Seconds | Peak MB |\n" + "| --- " * 6 + "|")
    for name in arguments.only or TABLES:
        print("|", " | ".join([name, *measure(TABLES[name], arguments.folder, arguments.seeds)]), "|", flush=True)


if __name__ == "__main__":
    main()
