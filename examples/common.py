"""The examples' command line and data. Without a path they use data that is already installed."""

import argparse
import gzip
from pathlib import Path

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import ranvier as rv
import ranvier.nn.functional as F


def options(description: str, **defaults: int | str) -> argparse.Namespace:
    """The command line: a path, a seed, and an option for each of `defaults`."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("path", nargs="?", type=Path)
    for name, default in {**defaults, "seed": 0}.items():
        parser.add_argument(f"--{name}", type=type(default), default=default, help=f"(default: {default})")
    chosen = parser.parse_args()
    rv.manual_seed(chosen.seed)
    return chosen


def digits(folder: Path | None) -> tuple[tuple[np.ndarray, np.ndarray], tuple[np.ndarray, np.ndarray]]:
    """Training and test pairs of images (N, 1, 28, 28) from 0 to 1, and their classes.

    `folder` holds MNIST's four gzipped files. Without it, scikit-learn's 1,797 small digits are enlarged.
    """
    if folder is not None:
        return _idx_pair(folder, "train"), _idx_pair(folder, "t10k")
    from sklearn.datasets import load_digits

    small = load_digits()
    images = np.pad(np.kron(small.images / 16, np.ones((3, 3))), [(0, 0), (2, 2), (2, 2)]).astype(np.float32)[:, None]
    test = np.arange(len(images)) % 5 == 4
    return (images[~test], small.target[~test]), (images[test], small.target[test])


def _idx_pair(folder: Path, part: str) -> tuple[np.ndarray, np.ndarray]:
    images, labels = (
        np.frombuffer(gzip.decompress((folder / f"{part}-{name}-ubyte.gz").read_bytes()), np.uint8, offset=header)
        for name, header in (("images-idx3", 16), ("labels-idx1", 8))
    )
    return images.reshape(-1, 1, 28, 28) / np.float32(255), labels.astype(np.int64)


class Characters:
    """A text file, or else the help topics that come with Python, as windows of characters and those that follow."""

    def __init__(self, path: Path | None, length: int) -> None:
        from pydoc_data.topics import topics

        text = "\n".join(topics.values()) if path is None else path.read_text(encoding="utf-8")
        self.alphabet, tokens = np.unique(list(text), return_inverse=True)
        # The windows overlap in memory, so they take no more of it than the text. The last tenth is held out.
        train, valid = (sliding_window_view(part, length + 1) for part in np.split(tokens, [len(tokens) * 9 // 10]))
        self.train = train[:, :-1], train[:, 1:]
        self.valid = valid[::length, :-1], valid[::length, 1:]

    def sample(self, model: rv.nn.Module, count: int) -> str:
        """What `model` writes after the first held-out characters."""
        tokens = model.generate(rv.tensor(self.valid[0][:1, :8]), count, temperature=0.8)
        return "".join(self.alphabet[tokens[0].numpy()])


def next_token_loss(logits: rv.Tensor, targets: rv.Tensor) -> rv.Tensor:
    return F.cross_entropy(logits.flatten(0, 1), targets.flatten())
