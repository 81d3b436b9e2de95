"""Write scikit-learn's 1,797 handwritten digits as train.csv and test.csv in a folder, for `make demo`."""

import sys
from pathlib import Path

import numpy as np
from sklearn.datasets import load_digits

digits = load_digits()
rows = np.column_stack([digits.data, digits.target])
is_test = np.arange(len(rows)) % 5 == 4
folder = Path(sys.argv[1] if len(sys.argv) > 1 else ".")
for name, part in (("train.csv", rows[~is_test]), ("test.csv", rows[is_test])):
    np.savetxt(
        folder / name, part, fmt="%d", delimiter=",", header=",".join([*digits.feature_names, "digit"]), comments=""
    )
