"""The fraction of new inliers, and of training rows, that the detector flags."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import signal, stats

from pcakernel_fast import PCAKernelOutlierDetector


def draw_normal(rng, row_count, column_count=6):
    return rng.normal(size=(row_count, column_count))


def draw_curves(rng, row_count, column_count=50):
    return draw_normal(rng, row_count, column_count).cumsum(axis=1)


def draw_series(rng, row_count):
    return signal.lfilter([1], [1, -0.95], draw_normal(rng, row_count + 100, 8), axis=0)[100:]


def replace_cells(rng, X, fraction, value):
    return np.where(rng.random(X.shape) < fraction, value, X)


def measure_alarm_rate(draw, row_count, repeats, prepare=lambda rng, X: (X, {})):
    rates = []
    for seed in range(repeats):
        rng = np.random.default_rng(seed)
        X, arguments = prepare(rng, draw(rng, row_count))
        model = PCAKernelOutlierDetector().fit(X, **arguments)
        rates.append(np.mean(model.predict(draw(rng, 1000)) == -1))
    return np.mean(rates)


DISTRIBUTIONS = {
    "2 columns": (lambda rng, n: draw_normal(rng, n, 2), 400, 6),
    "16 columns": (lambda rng, n: draw_normal(rng, n, 16), 400, 6),
    "wide": (lambda rng, n: draw_normal(rng, n, 300), 99, 10),
    "wide table": (lambda rng, n: draw_normal(rng, n, 600) * np.tile([1, 9], 300), 59, 10),
    "12 rows": (lambda rng, n: draw_normal(rng, n, 3), 12, 40),
    "wide curves": (lambda rng, n: draw_curves(rng, n, 300), 99, 10),
    "approximate PCA": (lambda rng, n: draw_curves(rng, n, 1100), 1000, 2),
    "heavy tails": (lambda rng, n: rng.standard_cauchy((n, 5)), 400, 6),
    "counts": (lambda rng, n: rng.poisson(4, (n, 3)), 1000, 4),
    "binary": (lambda rng, n: rng.random((n, 8)) < 0.4, 600, 4),
    "series": (draw_series, 2000, 4),
    "gaps": (lambda rng, n: replace_cells(rng, draw_curves(rng, n), 0.2, np.nan), 400, 3),
    "frequent code": (lambda rng, n: replace_cells(rng, draw_normal(rng, n), 0.2, -999), 600, 3),
}


@pytest.mark.parametrize("name", DISTRIBUTIONS)
def test_five_percent_of_new_inliers_are_flagged(name):
    assert 0.03 < measure_alarm_rate(*DISTRIBUTIONS[name]) < 0.07


def test_frequent_values_of_discrete_data_are_inliers():
    assert measure_alarm_rate(lambda rng, n: rng.integers(6, size=(n, 1)), 600, 3) == 0


@pytest.mark.parametrize("shape", [(9, 1), (10, 2), (12, 3), (20, 2), (30, 5)])
def test_small_binary_tables_fit(shape):
    X = np.random.default_rng(0).random(shape) < 0.5
    assert np.mean(PCAKernelOutlierDetector().fit_predict(X) == -1) <= 0.05


@pytest.mark.parametrize(("jitter", "has_groups"), [(1e-7, False), (0.2, False), (0.2, True)])
def test_near_duplicates_calibrate_for_new_groups(jitter, has_groups):
    def repeat_rows(rng, X):
        groups = rng.permutation(np.repeat(np.arange(len(X)), 4))
        arguments = {"groups": groups} if has_groups else {}
        return X[groups] + jitter * draw_normal(rng, len(groups), 8), arguments

    assert (
        0.03 < measure_alarm_rate(lambda rng, n: draw_normal(rng, n, 8), 200, 5, repeat_rows) < 0.08
    )


def test_clusters_calibrate_for_new_rows_of_the_same_clusters():
    rng = np.random.default_rng(0)
    X = draw_normal(rng, 20)[rng.integers(20, size=2000)] + 0.01 * draw_normal(rng, 2000)
    model = PCAKernelOutlierDetector().fit(X[:1000])
    assert 0.03 < np.mean(model.predict(X[1000:]) == -1) < 0.07
    assert (model.predict(X[1000:] + 0.1) == -1).all()


def test_repeating_the_table_changes_nothing():
    X, queries = np.split(draw_normal(np.random.default_rng(0), 200), 2)
    once, thrice = (PCAKernelOutlierDetector().fit(np.tile(X, (count, 1))) for count in (1, 3))
    assert_allclose(thrice.decision_function(queries), once.decision_function(queries), atol=1e-8)
    assert_allclose(thrice.p_values(queries), once.p_values(queries))


def test_weights_calibrate_for_the_weighted_distribution():
    def widen_rows(rng, X):
        return 1.5 * X, {"sample_weight": np.exp(-(1.5**2 - 1) / 2 * np.square(X).sum(axis=1))}

    assert (
        0.03 < measure_alarm_rate(lambda rng, n: draw_normal(rng, n, 2), 600, 5, widen_rows) < 0.07
    )


def test_p_values_are_uniform_and_agree_with_predict():
    X = draw_normal(np.random.default_rng(0), 2000)
    model = PCAKernelOutlierDetector(contamination=0.1).fit(X[:1000])
    p_values = model.p_values(X)
    assert stats.kstest(p_values[1000:], "uniform").statistic < 0.07
    assert_allclose(np.sort(p_values[:1000]), np.arange(1, 1001) / 1001)
    assert_array_equal(p_values <= 0.1, model.predict(X) == -1)
    assert_allclose(model.p_values(np.full((1, 6), 99)), 1 / 1001)


@pytest.mark.parametrize("n_components", ["auto", 2, None])
@pytest.mark.parametrize("offset", [0, 1.7e9])
def test_training_rows_get_their_left_out_scores(n_components, offset):
    rng = np.random.default_rng(0)
    X = replace_cells(rng, draw_normal(rng, 200, 40), 0.002, np.nan) + offset
    model = PCAKernelOutlierDetector(n_components)
    labels = model.fit_predict(X)
    assert np.count_nonzero(labels == -1) == 10
    assert_array_equal(model.predict(X), labels)
    assert_array_equal(model.score_samples(X[::-1]), model.left_out_scores_[::-1])
    assert_array_equal(model.score_samples(X[7:8]), model.left_out_scores_[7:8])
    assert not np.isin(model.score_samples(X + 1e-5), model.left_out_scores_).any()


def test_rows_of_zero_weight_are_scored_as_new_rows():
    X = draw_normal(np.random.default_rng(0), 210, 16)
    X[200:] += 50
    model = PCAKernelOutlierDetector()
    assert_array_equal(model.fit_predict(X, sample_weight=np.arange(210) < 200)[200:], -1)
    assert_allclose(model.left_out_scores_, model.fit(X[:200]).score_samples(X))


@pytest.mark.parametrize(
    ("row_count", "contamination", "repetitions"),
    [(1, 0.5, 1), (2, 0.5, 1), (8, 0.05, 1), (98, 0.01, 1), (50, 0.01, 3)],
)
def test_too_few_rows_raise(row_count, contamination, repetitions):
    X = np.tile(draw_normal(np.random.default_rng(0), row_count), (repetitions, 1))
    with pytest.raises(ValueError, match="too few rows for contamination"):
        PCAKernelOutlierDetector(contamination=contamination).fit(X)


def test_too_few_effective_rows_raise():
    X = draw_normal(np.random.default_rng(0), 99)
    model = PCAKernelOutlierDetector(contamination=0.01).fit(X)
    with pytest.raises(ValueError, match="too few rows"):
        model.fit(X, sample_weight=0.5 ** np.arange(99))
    with pytest.raises(ValueError, match="groups"):
        model.fit(X, groups=np.ones(99))
