"""The scikit-learn estimators: parameters and policy over projectors and kernel sums."""

from pcakernel_fast.estimators.classifier import PCAKernelClassifier
from pcakernel_fast.estimators.density import PCAKernelDensity
from pcakernel_fast.estimators.outliers import PCAKernelOutlierDetector
from pcakernel_fast.estimators.regressor import PCAKernelRegressor

__all__ = [
    "PCAKernelClassifier",
    "PCAKernelDensity",
    "PCAKernelOutlierDetector",
    "PCAKernelRegressor",
]
