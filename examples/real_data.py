"""Load the real data sets that the demo and the benchmarks use.

A data set is read from `$PCAKERNEL_DATA/NAME.npz`, which holds `X` (one sample a row) and `y`.
Fashion-MNIST is also read from Debian's package `dataset-fashion-mnist`. Otherwise, the copy that
scikit-learn ships or can download is used.
"""

import gzip
import os
from pathlib import Path

import numpy as np
from sklearn import datasets

DEBIAN_FASHION = Path("/usr/share/datasets/fashion-mnist")


def read_dataset(name):
    """Return a dict of the data set's arrays, or raise `OSError` if it is unavailable."""
    directory = os.environ.get("PCAKERNEL_DATA")
    if directory and (path := Path(directory, f"{name}.npz")).is_file():
        with np.load(path) as arrays:
            return dict(arrays)
    if name == "fashion" and DEBIAN_FASHION.is_dir():
        X = read_fashion("images-idx3", header=16).reshape(-1, 784)
        y = read_fashion("labels-idx1", header=8)
    elif name == "fashion":
        X, y = datasets.fetch_openml("Fashion-MNIST", version=1, return_X_y=True, as_frame=False)
        X, y = X.astype(np.uint8), y.astype(np.uint8)
    elif name == "covertype":
        X, y = datasets.fetch_covtype(return_X_y=True)
        X = X.astype(np.int32)
    elif name == "digits":
        X, y = datasets.load_digits(return_X_y=True)
    else:
        raise FileNotFoundError(f"set PCAKERNEL_DATA to a directory that holds {name}.npz")
    return {"X": X, "y": y}


def read_fashion(kind, header):
    """Return the 60,000 training entries and then the 10,000 test entries, as flat bytes."""
    files = (DEBIAN_FASHION / f"{part}-{kind}-ubyte.gz" for part in ("train", "t10k"))
    return np.concatenate(
        [np.frombuffer(gzip.decompress(f.read_bytes()), np.uint8, offset=header) for f in files]
    )
