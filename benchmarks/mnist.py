"""Time one script that trains LeNet-5 on MNIST, from starting Python to the test accuracy, in Ranvier and in PyTorch.

Each figure is the mean over the seeds. A run beforehand fills the file cache and Ranvier's compiler cache.
"""

from __future__ import annotations

import argparse
import gzip
import importlib
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks import contest, networks
from benchmarks.measure import caches_in, processor
from benchmarks.processes import in_new_process
from benchmarks.workloads import WORKLOADS, Array

# Chosen with the last 10,000 training images held out.
BATCH, TOP_RATE, SMOOTHING = 64, 1.2e-2, 0.1
LIBRARIES = ("ranvier", "torch")


def _read(folder: str, part: str) -> tuple[Array, Array]:
    pixels, labels = (
        np.frombuffer(gzip.decompress(Path(folder, f"{part}-{kind}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for kind, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return pixels.reshape(-1, 1, 28, 28), labels.astype(np.int64)


def _script(name: str, folder: str, seed: int, epochs: int) -> float:
    """The test accuracy after training with the library of this name."""
    library, ours = importlib.import_module(name), name == "ranvier"
    (images, labels), (test_images, test_labels) = _read(folder, "train"), _read(folder, "t10k")
    library.manual_seed(seed)
    model = networks.build(library, WORKLOADS["lenet5"])
    if not ours:
        library.set_flush_denormal(True)
        model.to(memory_format=library.channels_last)
    steps = len(images) // BATCH
    optimizer = library.optim.AdamW(model.parameters(), **{} if ours else {"fused": True})
    schedule = library.optim.lr_scheduler.OneCycleLR(optimizer, TOP_RATE, total_steps=epochs * steps)

    def scores(pixels: Any) -> Any:
        return model((pixels.float() - 33) / 79)  # the training set's mean and deviation

    def step(pixels: Any, digits: Any) -> None:
        optimizer.zero_grad()
        library.nn.functional.cross_entropy(scores(pixels), digits, label_smoothing=SMOOTHING).backward()
        optimizer.step()
        schedule.step()

    # torch.compile takes longer to load from its cache than it could save here.
    train, predict = (library.compile(step), library.compile(scores)) if ours else (step, scores)
    rng = np.random.default_rng(seed)
    for _ in range(epochs):
        for rows in rng.permutation(len(images))[: steps * BATCH].reshape(steps, BATCH):
            train(library.from_numpy(images[rows]), library.from_numpy(labels[rows]))
    with library.no_grad():
        answers = [predict(library.tensor(part)).numpy() for part in np.array_split(test_images, 50)]
    return float(np.mean(np.concatenate(answers).argmax(1) == test_labels))


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.mnist", description=__doc__)
    parser.add_argument("data", type=Path, help="the folder with MNIST's four .gz files")
    parser.add_argument("-c", "--contestants", type=contest.some_of(LIBRARIES), default=LIBRARIES)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--seeds", type=int, default=3, help="how many (default: %(default)s)")
    options = parser.parse_args()
    print(f"{processor()}\n")
    means = {}
    with tempfile.TemporaryDirectory(prefix="ranvier-bench-") as caches:

        def run(name: str, seed: int) -> tuple[float, float]:
            start, arguments = time.perf_counter(), (name, str(options.data.resolve()), seed, options.epochs)
            accuracy = in_new_process(_script, *arguments, variables=caches_in(Path(caches)))
            return time.perf_counter() - start, accuracy

        for name in options.contestants:
            first = run(name, 0)[0]
            times, accuracies = zip(*(run(name, seed) for seed in range(options.seeds)))
            means[name], each = statistics.mean(times), ", ".join(f"{accuracy:.2%}" for accuracy in accuracies)
            print(f"{name:<8} {means[name]:5.2f} s (first run {first:.2f})  {statistics.mean(accuracies):.2%} ({each})")
    if means.keys() == set(LIBRARIES):
        print(f"Ranvier takes {means['ranvier'] / means['torch']:.0%} of PyTorch's time.")


if __name__ == "__main__":
    main()
