"""The default regressor and classifier beside LightGBM, PLS or logistic regression, and an SVM."""

import numpy as np
import pytest
from scipy.stats import gmean
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import log_loss
from sklearn.svm import SVC

from pcakernel_fast import PCAKernelClassifier, PCAKernelRegressor, PCAProjector
from prediction_sets import (
    CLASSIFICATION_SETS,
    SET_GROUPS,
    list_seeds,
    measure_model,
    measure_peers,
    prepare_for_peers,
    split_dataset,
)


@pytest.mark.parametrize("group", SET_GROUPS)
def test_default_error(bench, group):
    ratios, our_seconds, svm_seconds = [], 0, 0
    for name in SET_GROUPS[group]:
        model = PCAKernelClassifier() if name in CLASSIFICATION_SETS else PCAKernelRegressor()
        (error, seconds), peers = measure_model(name, model), measure_peers(name)
        our_seconds += seconds
        svm_seconds += peers["SVM"][1]
        best = min(peers, key=peers.get)
        ratios.append(error / peers[best][0])
        note = f"{error:.4g} against {peers[best][0]:.4g}"
        bench.record("Test error", name, ratios[-1], "x", at_most=1.3, against=best, note=note)
    bench.record("Test error", f"geometric mean, {group} sets", gmean(ratios), "x", at_most=0.9)
    bench.record(
        "CPU time", f"{group} sets", our_seconds / svm_seconds, "x", at_most=1, against="SVM"
    )


@pytest.mark.parametrize(
    "name", ["digits", "breast_cancer", "wine", "phoneme_npfda", "covertype", "letter"]
)
def test_log_loss(bench, name):
    def measure_loss(model, split):
        losses = []
        for seed in list_seeds(name):
            X, y, test_X, test_y = split(name, seed)
            probabilities = model.fit(X, y).predict_proba(test_X)
            losses.append(log_loss(test_y, probabilities, labels=model.classes_))
        return np.mean(losses)

    loss = measure_loss(PCAKernelClassifier(), split_dataset)
    peer = CalibratedClassifierCV(SVC(C=10), cv=3, ensemble=False)
    peer_loss = measure_loss(peer, prepare_for_peers)
    note = f"{loss:.4g} against {peer_loss:.4g}"
    bench.record(
        "Log loss", name, loss / peer_loss, "x", at_most=1.1, against="calibrated SVM", note=note
    )


@pytest.mark.parametrize("name", ["tecator", "gasoline"])
def test_searched_preprocessing(bench, name):
    model = PCAKernelRegressor(projector=PCAProjector(derivative="auto", normalize="auto"))
    ratio = measure_model(name, model)[0] / min(measure_peers(name).values())[0]
    bench.record("Test error", f"{name}, preprocessing searched", ratio, "x", at_most=1.3)
