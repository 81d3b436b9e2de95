"""Small made-up tables with a known rule."""

import csv

import numpy as np

PREMIUM = {"Liège": 0, "Bath": 40, "NA": 80}


def houses(rows, seed=0):
    """Columns in which `price` follows size and town, and `band` says whether it is above 200."""
    random = np.random.default_rng(seed)
    size, town = random.uniform(30, 130, rows).round(1), random.choice(list(PREMIUM), rows)
    price = (2 * size + [PREMIUM[name] for name in town] + random.normal(0, 2, rows)).round(2)
    return {
        "id": list(range(1, rows + 1)),
        "size": size.tolist(),
        "rooms": [None if i % 7 == 0 else int(n) for i, n in enumerate(random.integers(1, 6, rows))],
        "town": town.tolist(),
        "price": price.tolist(),
        "band": np.where(price > 200, "Très cher", "<=200").tolist(),
    }


def save(columns, path, **dialect):
    with open(path, "w", newline="", encoding="utf-8") as file:
        csv.writer(file, **dialect).writerows([list(columns), *zip(*columns.values())])
    return path
