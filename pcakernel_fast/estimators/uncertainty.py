"""The regressor's methods for intervals, quantiles and conditional distributions."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np

from pcakernel_fast._local_regression.uncertainty import Estimates, NoiseModel
from pcakernel_fast._local_regression.uncertainty.distribution import ConditionalDistribution
from pcakernel_fast._local_regression.uncertainty.inputs import Floats
from pcakernel_fast._validation import as_finite_array, as_real_array


class UncertaintyMixin(ABC):
    """Methods that describe a new observation of y. They calibrate on first use."""

    @abstractmethod
    def _get_noise_model(self) -> NoiseModel:
        """Return the cached noise model. Raise `NotFittedError` before `fit`."""

    @abstractmethod
    def _map_estimates(self, X: Any, function: Callable[..., Any], *aligned: Any) -> Any:
        """Apply `function(estimates, *aligned)` to batches of `X`, and join the results."""

    @abstractmethod
    def _squeeze_outputs(self, values: Floats) -> Floats:
        """Drop the second axis of `values` if y was one-dimensional."""

    def predict_interval(self, X: Any, coverage: float = 0.9) -> tuple[Floats, Floats]:
        """Return intervals that contain a new observation with probability `coverage`.

        They are calibrated on held-out residuals and follow the local noise. They are centered on
        the prediction, unless many targets lie on a bound: then they stay within it and may end at
        it. With fewer than coverage / (1 - coverage) training rows, they are unbounded.

        Parameters
        ----------
        X : array-like of shape (m, d)
        coverage : float
            Between 0 and 1. It holds for each output separately.

        Returns
        -------
        lower, upper : ndarray of shape (m,) or (m, k)
        """
        check_coverage(coverage)
        noise_model = self._get_noise_model()

        def compute_intervals(estimates: Estimates) -> tuple[Floats, Floats]:
            lower, upper = noise_model.compute_intervals(estimates, float(coverage))
            return self._squeeze_outputs(lower), self._squeeze_outputs(upper)

        return self._map_estimates(X, compute_intervals)

    def predict_quantiles(self, X: Any, quantiles: Any) -> Floats:
        """Estimate quantiles of y at each row of `X`.

        Parameters
        ----------
        X : array-like of shape (m, d)
        quantiles : float or array-like of shape (q,)
            Levels from 0 to 1.

        Returns
        -------
        ndarray of shape (m, q) or (m, k, q)
            Without the last axis if `quantiles` is one number. Quantiles never cross.
        """
        levels = as_finite_array(quantiles, "quantiles")
        if levels.ndim > 1 or levels.size == 0 or levels.min() < 0 or levels.max() > 1:
            raise ValueError(
                f"quantiles must be one or more numbers from 0 to 1, got {quantiles!r}"
            )
        noise_model = self._get_noise_model()

        def compute_quantiles(estimates: Estimates) -> Floats:
            values = self._squeeze_outputs(noise_model.compute_quantiles(estimates, levels.ravel()))
            return values if np.ndim(quantiles) else values[..., 0]

        return self._map_estimates(X, compute_quantiles)

    def predict_cdf(self, X: Any, y: Any) -> Floats:
        """Estimate the probability that the target is at most `y`, at each row of `X`.

        It is the inverse of `predict_quantiles`. The model must have one output.

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : array-like of shape (m,), or float
            One value for each row, or one for all.

        Returns
        -------
        ndarray of shape (m,)
        """
        return self._evaluate_at(X, y, "predict_cdf", ConditionalDistribution.compute_cdf)

    def predict_pdf(self, X: Any, y: Any) -> Floats:
        """Estimate the conditional density of the target at `y`, at each row of `X`.

        It is the derivative of `predict_cdf`, and so omits the point mass at a bound on which many
        targets lie. The model must have one output.

        Parameters
        ----------
        X : array-like of shape (m, d)
        y : array-like of shape (m,), or float
            One value for each row, or one for all.

        Returns
        -------
        ndarray of shape (m,)
        """
        return self._evaluate_at(X, y, "predict_pdf", ConditionalDistribution.compute_pdf)

    def predict_mode(self, X: Any) -> Floats:
        """Estimate the most likely value of the target at each row of `X`.

        It is the maximum of `predict_pdf`, or a bound whose point mass exceeds the probability
        near that maximum. The model must have one output.

        Parameters
        ----------
        X : array-like of shape (m, d)

        Returns
        -------
        ndarray of shape (m,)
        """
        return self._map_distributions(X, "predict_mode", ConditionalDistribution.compute_modes)

    def _evaluate_at(
        self, X: Any, y: Any, method_name: str, function: Callable[..., Floats]
    ) -> Any:
        if np.ndim(y) == 0:
            value = _check_target_values(y)
            return self._map_distributions(X, method_name, lambda each: function(each, value))
        if np.shape(y)[1:] not in ((), (1,)):
            raise ValueError(
                f"y must have one value for each row of X, got the shape {np.shape(y)}"
            )
        return self._map_distributions(
            X,
            method_name,
            lambda each, values: function(each, _check_target_values(values)),
            y if hasattr(y, "__dask_graph__") else _check_target_values(y),
        )

    def _map_distributions(
        self, X: Any, method_name: str, function: Callable[..., Floats], *aligned: Any
    ) -> Any:
        noise_model = self._get_noise_model()
        if noise_model.output_count != 1:
            raise ValueError(
                f"{method_name} needs a model with one output, but y had "
                f"{noise_model.output_count} columns in fit: fit one model for each"
            )

        def apply(estimates: Estimates, *batches: Any) -> Floats:
            return function(noise_model.build_distributions(estimates)[0], *batches)

        return self._map_estimates(X, apply, *aligned)


def check_coverage(coverage: Any) -> None:
    """Raise `ValueError` unless `coverage` is strictly between 0 and 1."""
    if not isinstance(coverage, Real) or not 0 < float(coverage) < 1:
        raise ValueError(f"coverage must be a number between 0 and 1, got {coverage!r}")


def _check_target_values(y: Any) -> Floats:
    values = as_real_array(y, "y").ravel()
    if np.isnan(values).any():
        raise ValueError("y contains NaN")
    return values
