"""Pickles: round trips, memory maps, what they may contain, and samples from every format."""

import copy
import io
import pickle

import joblib
import pytest
from sklearn.base import BaseEstimator, clone
from sklearn.utils import estimator_html_repr

import pcakernel_fast
from pcakernel_fast import _serialization
from runtime_cases import CASES, assert_outputs_equal, make_data, parametrize_cases
from stored_samples import SAMPLES, get_sample_path, make_frame

X, y = make_data(200)


@parametrize_cases
def test_a_loaded_model_gives_the_same_bits(name, tmp_path):
    case, file = CASES[name], tmp_path / "model"
    model = case.fit(X, y)
    expected = case.query(model, X)
    joblib.dump(model, file)
    written, mapped = file.read_bytes(), joblib.load(file, mmap_mode="r")
    for loaded in (
        pickle.loads(pickle.dumps(model)),
        copy.deepcopy(model),
        mapped,
        pickle.loads(pickle.dumps(mapped)),
    ):
        assert_outputs_equal(case.query(loaded, X), expected)
    assert_outputs_equal(case.query(case.fit(X, y, mapped), X), expected, 1e-9)
    assert file.read_bytes() == written


def test_a_mapped_projector_resumes_partial_fit(tmp_path):
    case = CASES["pca"]
    joblib.dump(case.create_model().partial_fit(X[:80]), tmp_path / "model")
    resumed = joblib.load(tmp_path / "model", mmap_mode="r").partial_fit(X[80:])
    assert_outputs_equal(case.query(resumed, X), case.query(case.fit(X, y), X), 1e-9)


@parametrize_cases
def test_a_pickle_names_only_arrays_and_public_classes(name):
    class RestrictedUnpickler(pickle.Unpickler):
        def find_class(self, module, name):
            found = super().find_class(module, name)
            assert module.startswith("numpy") or found is getattr(pcakernel_fast, name, None)
            return found

    model = CASES[name].fit(X, y)
    CASES[name].query(model, X)
    RestrictedUnpickler(io.BytesIO(pickle.dumps(model))).load()


@parametrize_cases
def test_a_newer_format_is_refused(name, monkeypatch):
    model = CASES[name].fit(X, y)
    with monkeypatch.context() as later_release:
        later_release.setattr(_serialization, "FORMAT", _serialization.FORMAT + 1)
        stored, state = pickle.dumps(model), model.__getstate__()
    with pytest.raises(ValueError, match="upgrade pcakernel_fast"):
        pickle.loads(stored)
    # The object itself refuses, and not just the projector or kernel inside it.
    with pytest.raises(ValueError, match="upgrade pcakernel_fast"):
        object.__new__(type(model)).__setstate__(state)


parametrize_samples = pytest.mark.parametrize(
    ("name", "format_version"),
    [
        (name, format_version)
        for name, sample in SAMPLES.items()
        for format_version in range(sample.first_format, _serialization.FORMAT + 1)
    ],
)


def load_sample(name, format_version):
    stored = pickle.loads(get_sample_path(name, format_version).read_bytes())
    return SAMPLES[name], stored["model"], stored["answers"]


@parametrize_samples
def test_sample_gives_recorded_outputs(name, format_version):
    sample, model, expected = load_sample(name, format_version)
    for loaded in (model, pickle.loads(pickle.dumps(model))):
        fitted = loaded if sample.is_stored_fitted else sample.fit(loaded)
        assert_outputs_equal(sample.query(fitted), expected, 1e-8)


@parametrize_samples
def test_sample_prints_clones_and_refits(name, format_version):
    sample, model, expected = load_sample(name, format_version)
    assert type(model).__name__ in repr(model)
    if not isinstance(model, BaseEstimator):
        return
    assert type(model).__name__ in estimator_html_repr(model)
    clone_outputs = sample.query(sample.fit(clone(model)))
    refitted = pickle.loads(pickle.dumps(sample.fit(model)))
    assert_outputs_equal(sample.query(refitted), clone_outputs, 1e-9)
    if sample.is_explicit:
        assert_outputs_equal(clone_outputs, expected, 1e-8)


@pytest.mark.parametrize("format_version", range(1, _serialization.FORMAT + 1))
def test_sample_keeps_feature_names_and_output_container(format_version):
    projector = load_sample("pca-set-output", format_version)[1]
    frame = make_frame(X)
    assert list(projector.feature_names_in_) == list(frame.columns)
    assert type(projector.transform(frame)) is type(frame)
