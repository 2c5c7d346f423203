"""PCA-kernel classification: the local fit of each class's indicator."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from sklearn.base import ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import column_or_1d

from pcakernel_fast._local_regression.queries import Queries
from pcakernel_fast._local_regression.targets import Floats
from pcakernel_fast._training.training_set import TrainingSet
from pcakernel_fast._validation import as_finite_array, is_auto
from pcakernel_fast.estimators.local import LocalEstimator, check_target_rows
from pcakernel_fast.estimators.local_parameters import check_local_parameters
from pcakernel_fast.projection import Projector
from pcakernel_fast.sums import Kernel


class PCAKernelClassifier(ClassifierMixin, LocalEstimator):
    """Kernel classification on the leading principal components, under a chosen metric.

    It fits each class's indicator. Estimates below 0 are raised to 0 and the rest rescaled, so
    probabilities are valid for every degree.

    Parameters
    ----------
    n_components, bandwidth, n_neighbors, metric, kernel, degree, ridge, period
        As for `PCAKernelRegressor`.
    on_empty : "nearest", "interpolate", "nan", "zero" or "raise"
        The answer where a ball holds no weight. "nearest" is the vote of the nearest rows. With
        "zero" no class has a vote, so all are equally likely. With "nan" the probabilities are
        NaN, and `predict` raises, since labels have no NaN.
    class_weight : dict, "balanced" or None
        Multiplies each row's sample weight. "balanced" gives all classes the same total.
    calibration : "auto", None or (exponent, smoothing, class_factors)
        Probabilities p become proportional to (factor p + smoothing)^exponent. "auto" fits these
        numbers to held-out rows if there is a search, and is otherwise None.
    clean_data, projector, n_threads, verbose
        As for `PCAKernelRegressor`.

    Attributes
    ----------
    classes_ : ndarray
        The sorted labels of y, those of weight 0 included.
    calibration_ : tuple or None
    projector_, metric_, n_components_, bandwidth_, n_neighbors_, degree_, ridge_
        As for `PCAKernelRegressor`.
    feature_importances_, best_params_, cv_results_
        Likewise. The "error" of `cv_results_` is the least Brier score of the probabilities to
        the powers 1, 2, 4 and 8, with rare classes weighted up. The search minimises it plus a
        small "penalty" for the degree and the components.

    Examples
    --------
    >>> model = PCAKernelClassifier(None, bandwidth=2.0).fit([[0], [1], [5]], ["a", "a", "b"])
    >>> model.predict([[0.5], [4.0]]).tolist()
    ['a', 'b']
    """

    def __init__(
        self,
        n_components: Any = "auto",
        *,
        bandwidth: Any = "auto",
        n_neighbors: Any = None,
        metric: Any = "auto",
        kernel: str | Kernel = "epanechnikov",
        degree: Any = "auto",
        ridge: Any = "auto",
        period: Any = None,
        on_empty: str = "nearest",
        class_weight: Mapping | str | None = None,
        calibration: Any = "auto",
        clean_data: bool | str = "auto",
        projector: Projector | None = None,
        n_threads: int | None = None,
        verbose: bool = False,
    ) -> None:
        self.n_components = n_components
        self.bandwidth = bandwidth
        self.n_neighbors = n_neighbors
        self.metric = metric
        self.kernel = kernel
        self.degree = degree
        self.ridge = ridge
        self.period = period
        self.on_empty = on_empty
        self.class_weight = class_weight
        self.calibration = calibration
        self.clean_data = clean_data
        self.projector = projector
        self.n_threads = n_threads
        self.verbose = verbose

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Fit the projection, and choose the settings that were left open.

        Parameters
        ----------
        X : array-like of shape (n, d)
        y : array-like of shape (n,)
            Labels: integers, booleans or strings.
        sample_weight : array-like of shape (n,), optional
            Whole numbers count as repeated rows. Otherwise only ratios matter.
        groups : array-like of shape (n,), optional
            Validation leaves out whole groups. By default they are inferred.

        Returns
        -------
        self
        """
        return self._fit_atomically(X, sample_weight, groups, y)

    def _fit(self, training: TrainingSet, *args: Any) -> None:
        labels = check_target_rows(self, args[0], _check_labels, training)
        self.classes_, indices = np.unique(labels, return_inverse=True)
        if self.class_weight is not None:
            kept = indices[training.kept]
            training = training.reweight(self._compute_class_factors(kept, training.weights)[kept])
        options = replace(
            check_local_parameters(self, training),
            class_count=len(self.classes_),
            calibration=_check_calibration(self.calibration, len(self.classes_)),
        )
        self._fit_local(training, indices[training.kept], options)
        self.calibration_ = self.best_params_["calibration"] = self._regression_.calibration

    def _compute_class_factors(self, indices: NDArray[np.intp], weights: Floats | None) -> Floats:
        given = self.class_weight
        if isinstance(given, str) and given == "balanced":
            totals = np.bincount(indices, weights)
            return totals[totals > 0].min() / np.where(totals > 0, totals, np.inf)
        if not isinstance(given, Mapping):
            raise ValueError(f'class_weight must be a dict, "balanced" or None, not {given!r}')
        classes = self.classes_.tolist()
        # A fold of a cross-validation may lack a class, so spare keys alone are no error.
        if set(given) - set(classes) and set(classes) - set(given):
            raise ValueError(f"class_weight has keys that are not classes of y: {list(given)}")
        factors = as_finite_array([given.get(label, 1.0) for label in classes], "class_weight")
        if factors.ndim != 1 or factors.min() < 0 or not factors.any():
            raise ValueError("class_weight must hold numbers >= 0, not all of them 0")
        return factors

    def predict_proba(self, X: Any) -> Floats:
        """Estimate the probability of each class, in the order of `classes_`.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m, n_classes)
        """
        return self._map_scores(
            X, lambda scores: self._regression_.estimate(Queries(scores), self.n_threads)
        )

    def predict(self, X: Any) -> np.ndarray:
        """Return the likeliest class of each row of `X`; on a tie, the first.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        return self._map_scores(X, lambda scores: self._predict(Queries(scores)))

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """Return the accuracy of the predictions for `X`.

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : array-like of shape (m,)
        sample_weight : array-like of shape (m,), optional

        Returns
        -------
        float
        """
        return self._score_with(accuracy_score, X, y, sample_weight)

    def loo_predict(self) -> np.ndarray:
        """Predict each training row's class from the others, or from the other groups.

        The projection and the settings are those fitted on all rows.

        Returns
        -------
        ndarray of shape (n,)
        """
        self._check_fitted()
        return self._regression_.apply_to_left_out_rows(self._predict)

    def _predict(self, queries: Queries) -> np.ndarray:
        indices = []
        for _, batch in queries.split(len(self.classes_)):
            probabilities = self._regression_.estimate(batch, self.n_threads)
            if np.isnan(probabilities[:, 0]).any():
                raise ValueError(
                    'X has a row with an empty ball, for which on_empty="nan" has no label: '
                    'use predict_proba, or on_empty="nearest"'
                )
            indices.append(probabilities.argmax(axis=1))
        return self.classes_[np.concatenate(indices)]


def _check_calibration(value: Any, class_count: int) -> Any:
    if value is None or is_auto(value):
        return value
    if isinstance(value, tuple | list) and len(value) == 3:
        exponent, smoothing = as_finite_array(value[:2], "calibration").tolist()
        factors = as_finite_array(value[2], "calibration")
        if factors.shape == (class_count,) and min(exponent, smoothing, factors.min()) > 0:
            return exponent, smoothing, tuple(factors.tolist())
    raise ValueError(
        'calibration must be "auto", None, or a positive exponent, smoothing and list of '
        f"{class_count} class factors, not {value!r}"
    )


def _check_labels(y: Any) -> np.ndarray:
    if np.ma.is_masked(y):
        raise ValueError("y has masked entries")
    try:
        labels = np.asarray(y)
        if labels.dtype.kind == "U" and isinstance(y, list | tuple):
            np.unique(np.array(y, dtype=object))  # NumPy would turn a stray NaN into text.
        if labels.dtype.kind == "f":
            as_finite_array(labels, "y")
        elif labels.dtype == object:
            # Frames hand over plain numbers as objects, too.
            if any(label is None or label != label for label in labels.flat):
                raise ValueError("y has missing entries")
            np.unique(labels)
            if not isinstance(labels.flat[0] if labels.size else "", str):
                labels = np.array(labels.tolist())
    except TypeError:
        raise ValueError("y must hold labels of one type, with none missing") from None
    labels = column_or_1d(labels, warn=True)
    check_classification_targets(labels)
    return labels
