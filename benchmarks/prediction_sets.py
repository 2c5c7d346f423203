"""The data sets of the prediction benchmarks, and the test errors of three tuned peers on them."""

import time
import warnings
from pathlib import Path

import joblib
import lightgbm
import numpy as np
import sklearn
from sklearn import datasets
from sklearn.compose import TransformedTargetRegressor
from sklearn.cross_decomposition import PLSRegression
from sklearn.linear_model import LogisticRegressionCV
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC, SVR

from harness import load_dataset

# The search was designed on the first group and on simulated data. The others only measure it.
SET_GROUPS = {
    "design": ["kin40k", "pol", "concrete", "airfoil", "tecator", "gas", "letter"],
    "held out": ["elevators", "pumadyn32nm", "energy", "casp", "gasoline", "phoneme_npfda"],
    "further": ["wine", "iris", "growth", "phoneme_fdausc", "cps71", "covertype", "fashion"],
}
CLASSIFICATION_SETS = {
    *("letter", "phoneme_npfda", "phoneme_fdausc", "wine", "iris", "growth", "covertype"),
    *("fashion", "digits", "breast_cancer"),
}
# Curves and images, whose columns share a unit. Peers get the other sets standardised.
SHARED_UNIT_SETS = {
    *("tecator", "gasoline", "phoneme_npfda", "phoneme_fdausc", "growth", "fashion", "digits")
}
MAX_TRAINING_ROWS, MAX_TEST_ROWS = {"fashion": 2000, "covertype": 3000}, 5000
MIN_SINGLE_SPLIT_ROWS = 1100

# The support vector machines take minutes, and do not depend on this package.
_memory = joblib.Memory(Path(__file__).parents[1] / "build" / "peer-errors", verbose=0)


def load_rows(name):
    if load := getattr(datasets, f"load_{name}", None):
        return load(return_X_y=True)
    return tuple(map(load_dataset(name).get, "Xy"))


def list_seeds(name):
    """Return the seeds of the splits. A small set's error is too noisy on a single one."""
    return range(5 if len(load_rows(name)[0]) < MIN_SINGLE_SPLIT_ROWS else 1)


def split_dataset(name, seed):
    """Return a shuffled 70 / 30 split with at most 6,000 training rows."""
    X, y = load_rows(name)
    train, test = np.split(np.random.default_rng(seed).permutation(len(X)), [int(0.7 * len(X))])
    train, test = train[: MAX_TRAINING_ROWS.get(name, 6000)], test[:MAX_TEST_ROWS]
    return X[train].astype(float), y[train], X[test].astype(float), y[test]


def compute_error(name, predictions, y):
    """Return the error rate or the mean squared error."""
    if name in CLASSIFICATION_SETS:
        return float(np.mean(predictions != y))
    return float(np.mean((np.ravel(predictions) - y) ** 2))


def measure_peers(name):
    """Return each peer's test error and CPU seconds, as means over the splits."""
    versions, measure = (sklearn.__version__, lightgbm.__version__), _memory.cache(_measure_peers)
    runs = [measure(name, *prepare_for_peers(name, seed), versions) for seed in list_seeds(name)]
    return {peer: tuple(np.mean([run[peer] for run in runs], axis=0)) for peer in runs[0]}


def measure_model(name, model):
    """Return the same for one of our models, on the raw columns."""
    runs = []
    for seed in list_seeds(name):
        X, y, test_X, test_y = split_dataset(name, seed)
        start = time.process_time()
        error = compute_error(name, model.fit(X, y).predict(test_X), test_y)
        runs.append((error, time.process_time() - start))
    return np.mean(runs, axis=0)


def prepare_for_peers(name, seed):
    """Return `split_dataset`, standardised unless the columns share a unit."""
    X, y, test_X, test_y = split_dataset(name, seed)
    if name not in SHARED_UNIT_SETS:
        scaler = StandardScaler().fit(X)
        X, test_X = scaler.transform(X), scaler.transform(test_X)
    return X, y, test_X, test_y


def _measure_peers(name, X, y, test_X, test_y, versions):
    grid = {"C": [1, 10, 100]}
    if name in CLASSIFICATION_SETS:
        peers = {
            "LightGBM": lightgbm.LGBMClassifier(verbose=-1, n_jobs=1),
            "logistic regression": LogisticRegressionCV(Cs=5, cv=3),
            "SVM": GridSearchCV(SVC(cache_size=500), grid, cv=3),
        }
    else:
        counts = {"n_components": [k for k in (1, 2, 3, 5, 8, 12, 16, 20) if k <= X.shape[1]]}
        options = {"cv": 3, "scoring": "neg_mean_squared_error"}
        search = GridSearchCV(SVR(cache_size=500), grid, **options)
        peers = {
            "LightGBM": lightgbm.LGBMRegressor(verbose=-1, n_jobs=1),
            "PLS": GridSearchCV(PLSRegression(scale=False), counts, **options),
            "SVM": TransformedTargetRegressor(search, transformer=StandardScaler()),
        }
    results = {}
    for peer_name, model in peers.items():
        start = time.process_time()
        with warnings.catch_warnings(action="ignore"):
            error = compute_error(name, model.fit(X, y).predict(test_X), test_y)
        results[peer_name] = (error, time.process_time() - start)
    return results
