"""Batches merge into the result of one fit."""

import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from pcakernel_fast import PCAProjector
from projection_oracle import make_samples

X = make_samples(60, 12, 0.7 ** np.arange(12))[0]


def test_mean_of_two_batches():
    fitted = PCAProjector().partial_fit([[0], [1]]).partial_fit([[3]])
    assert_allclose(fitted.mean_, 4 / 3)
    assert_allclose(fitted.eigenvalues_, 14 / 9)


@given(
    boundaries=st.lists(st.integers(1, 60), max_size=8),
    offset=st.sampled_from([0, 1e11]),
    weighted=st.booleans(),
    options=st.sampled_from(
        [{}, {"center": False}, {"grid": np.arange(12) ** 2}, {"derivative": 1, "whiten": True}]
    ),
)
def test_any_batches(boundaries, offset, weighted, options):
    samples = X + (1 if options else offset)
    weights = np.arange(1, 61) % 4 if weighted else np.ones(60)
    expected = PCAProjector(3, **options).fit(samples, sample_weight=weights)
    merged = PCAProjector(3, **options)
    for rows in np.split(np.arange(60), sorted(boundaries)):
        merged.partial_fit(samples[rows], sample_weight=weights[rows] if weighted else None)
    assert_allclose(merged.mean_, expected.mean_, rtol=1e-14, atol=1e-15)
    assert_allclose(merged.eigenvalues_, expected.eigenvalues_, rtol=1e-11)
    assert_allclose(merged.components_, expected.components_, atol=1e-10)


def test_continues_after_pickling_and_after_an_invalid_batch():
    fitted = pickle.loads(pickle.dumps(PCAProjector(3).fit(X[:20])))
    for invalid in (X[:, :5], X * np.inf, X * 1e200):
        with pytest.raises(ValueError, match="X "):
            fitted.partial_fit(invalid)
    assert_allclose(fitted.partial_fit(X[20:]).eigenvalues_, 0.49 ** np.arange(3))


def test_unsupported_continuations_are_rejected():
    with pytest.raises(ValueError, match="at most 8192 features"):
        PCAProjector().partial_fit(np.zeros((2, 65_536)))
    with pytest.raises(ValueError, match="from the first batch"):
        PCAProjector().fit(np.eye(3, 300)).partial_fit(np.eye(3, 300))
    with pytest.raises(ValueError, match="derivative cannot change"):
        PCAProjector().partial_fit(X).set_params(derivative=1).partial_fit(X)
