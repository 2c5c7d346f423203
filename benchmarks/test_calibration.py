"""Coverage of the default regressor and log loss of the default classifier, on untidy data."""

import numpy as np
import pytest
from sklearn.metrics import log_loss

from pcakernel_fast import PCAKernelClassifier, PCAKernelRegressor
from untidy_data import PROBLEMS

TEST_ROW_COUNT = 3000
COVERAGE = 0.9


def generate_splits(name):
    make_problem, row_count = PROBLEMS[name]
    # Small training sets vary more, and cost less.
    for seed in range(3 if row_count > 100 else 20):
        rng = np.random.default_rng(seed)
        yield make_problem(rng, row_count, True), make_problem(rng, TEST_ROW_COUNT, False)


def label_regions(region_index):
    """Return each row's quartile, or its value's index if there are at most four values."""
    values, labels = np.unique_inverse(region_index)
    if len(values) <= 4:
        return labels
    return np.digitize(region_index, np.quantile(region_index, [0.25, 0.5, 0.75]))


@pytest.mark.parametrize("name", PROBLEMS)
def test_interval_coverage(bench, name):
    coverages, region_coverages, widths = [], [], []
    for training, test in generate_splits(name):
        model = PCAKernelRegressor().fit(training.X, training.y)
        lower, upper = model.predict_interval(test.X, COVERAGE)
        is_covered = (lower <= test.y) & (test.y <= upper)
        regions = label_regions(test.region_index)
        coverages.append(is_covered.mean())
        region_coverages.append(np.bincount(regions, is_covered) / np.bincount(regions))
        widths.append(np.mean(upper - lower))
    note = f"seeds {min(coverages):.1%} to {max(coverages):.1%}, mean width {np.mean(widths):.3g}"
    bench.record(
        "Coverage of 90% intervals", name, 100 * np.mean(coverages), "%", at_least=86, note=note
    )
    least = 100 * np.mean(region_coverages, axis=0).min()
    bench.record("Coverage in the worst region", name, least, "%", at_least=80)


@pytest.mark.parametrize("name", PROBLEMS)
def test_log_loss(bench, name):
    ratios = []
    for training, test in generate_splits(name):
        if test.positive_probabilities is None:
            pytest.skip("the true class probabilities are not known")
        model = PCAKernelClassifier().fit(training.X, training.y > 0)
        loss = log_loss(test.y > 0, model.predict_proba(test.X))
        ratios.append(loss / log_loss(test.y > 0, test.positive_probabilities))
    note = f"seeds {min(ratios):.2f} to {max(ratios):.2f}"
    bench.record(
        "Log loss", name, np.mean(ratios), "x", against="the true probabilities", note=note
    )
