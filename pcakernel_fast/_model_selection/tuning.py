"""Choose the dimension, degree, radius and ridge for one representation, by left-out loss.

One neighbour search serves several radii, and one pass over a ball serves all ridges. The other
settings are changed one at a time. A setting that makes queries slower (more dimensions, degree 2,
a wider ball) must lower the loss by a margin.
"""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np

from pcakernel_fast._local_regression.interpolation import MAX_INTERPOLATION_DIM
from pcakernel_fast._local_regression.smoother import (
    LOCAL_MEAN,
    MAX_DIMS,
    Radius,
    check_dim,
    count_features,
)
from pcakernel_fast._model_selection.options import SearchSpace
from pcakernel_fast._model_selection.trials import Setting, Trial, get_tolerance
from pcakernel_fast._model_selection.validation import Representation, Validator
from pcakernel_fast.sums import as_kernel

# With the local mean, each list fills the widest vector.
_RIDGES = {
    1: (1.0, 0.3, 0.1, 0.02, 3e-3, 1e-4, 1e-7),
    2: (0.3, 0.1, 0.02, 3e-3, 5e-4, 5e-5, 1e-6, 1e-9),
}
_DIM_GRID = (1, 2, 3, 4, 5, 6, 8, 10, 13, 16, 20, 26, 32, 48, 64, 96, 128, 192, 256)
# Beyond these dimensions a degree is used only if no lower one is allowed.
_MAX_AUTOMATIC_DIMS = {1: 128, 2: 10}
# Degree 2 needs sorted lists, so its balls are limited to this many rows for each coefficient.
_MAX_QUADRATIC_ROWS_PER_FEATURE = 8
# Beyond this dimension the density varies too much for one bandwidth.
_MAX_BANDWIDTH_DIM = 4
_SIZE_STEP = 1.6
_MIN_DIM_Z_SCORE, _MIN_DEGREE_Z_SCORE = 0.5, 1.0
# Degree 2 is tuned if its first trial is within this factor of the best loss.
_MAX_QUADRATIC_LOSS_RATIO = 1.05
# See `_compute_penalties`.
_PENALTY = 1.0
# The fractions of the loss that a wider ball, more dimensions and degree 2 must save.
_MIN_RADIUS_GAIN, _MIN_DIM_GAIN, _MIN_DEGREE_GAIN = 3e-4, 3e-3, 0.07
# A radius that leaves more balls empty than this is a nearest-neighbour rule in effect.
_MAX_EMPTY_FRACTION = 0.5
# Scores rarely fill more dimensions than this, whatever their number.
_MAX_INTRINSIC_DIM = 6
# Inputs within this fraction of the range differ by rounding error only.
_LEVEL_WIDTH = 1e-7
# A mean over this many rows is as good as flat, and its cost does not grow with the data.
_MAX_FLAT_SIZE = 4096
_RADII_PER_PASS = 16

type RadiusFunction = Callable[[float], Radius]


def _compute_max_quadratic_size(dim: int) -> int:
    return _MAX_QUADRATIC_ROWS_PER_FEATURE * (count_features(dim, 2) + 10)


@dataclass(eq=False)
class Tuner:
    """Scores settings of `representation`. `record` receives the rows of `cv_results_`."""

    validator: Validator
    representation: Representation
    space: SearchSpace
    record: Callable[[list[tuple]], None]
    _trials: dict[tuple, Trial] = field(default_factory=dict, init=False)
    _bandwidths: dict[int, RadiusFunction] = field(default_factory=dict, init=False)

    @property
    def dims(self) -> list[int]:
        """The allowed dimensions, in ascending order."""
        max_dim, min_degree = self.representation.dim, self.space.degrees[0]
        if self.space.dims is None:
            return sorted({min(dim, max_dim, MAX_DIMS.get(min_degree, dim)) for dim in _DIM_GRID})
        dims = sorted({min(dim, max_dim) for dim in self.space.dims})
        check_dim(min_degree, dims[-1])
        return dims

    def score_flat(self) -> Trial:
        """Return the trial of a mean over all rows, or very many, in the fewest dimensions."""
        size = min(self._max_size, _MAX_FLAT_SIZE)
        return self._score(self.dims[0], 0, [size], self._get_radius_function(self.dims[0]))[0]

    def score_all(self) -> Trial:
        """Return the best of all listed dimensions, radii and degrees. A tie goes to the first."""
        trials = [
            self._select(self._score(dim, degree, []))
            for dim in self.dims
            for degree in self._list_degrees(dim)
        ]
        lowest = min(trials, key=lambda trial: trial.loss)
        return next(trial for trial in trials if not lowest.improves_on(trial))

    def try_levels(self, best: Trial, dim: int) -> Trial | None:
        """Return the trial of balls that hold equal inputs only, unless `best` clearly beats it."""
        if dim > MAX_INTERPOLATION_DIM or self.representation.periods is not None:
            return None
        _, smoother, queries = self.validator.get_parts(self.representation, dim)[0]
        bandwidth = _LEVEL_WIDTH * float(np.ptp(smoother.scores[:, 0]))
        distances = smoother.find_neighbors(
            queries.take(slice(None, None, 1 + len(queries) // 64)), 1, 1
        ).distances
        if not np.median(distances) < bandwidth:
            return None
        trial = self._score(dim, 0, [1], lambda _: Radius(bandwidth, None))[0]
        return None if best.improves_on(trial, min_z_score=_MIN_DEGREE_Z_SCORE) else trial

    def screen(self, dims: Iterable[int], max_size: float = 128) -> Trial:
        """Return the best trial of the lowest degree on a coarse grid of radii and of `dims`."""
        best, allowed = None, self.dims
        if self.space.dims is None:
            allowed = sorted({min(dim, allowed[-1]) for dim in dims})
        for dim in allowed:
            # One dimension is so cheap that wide balls are tried too.
            sizes = [max_size / 4**power for power in (2, 1, 0, -1, -2)[: 5 if dim == 1 else 3]]
            trial = self._select(self._score(dim, self._list_degrees(dim)[0], sizes))
            if best is None or trial.improves_on(best, _MIN_DIM_GAIN):
                best = trial
        assert best is not None
        return best

    def optimize(self, dim: int, size: float) -> Trial:
        """Return the best trial that changes of one setting at a time reach from a start."""
        dim = min(self.dims, key=lambda allowed: abs(allowed - dim))
        best = self._optimize_dim(self._optimize_radius(dim, self._list_degrees(dim)[0], size))
        dims = [
            dim for dim in self.dims if dim <= best.setting.dim and 2 in self._list_degrees(dim)
        ]
        if not dims or best.setting.degree == 2:
            return best
        size = min(
            max(2 * best.size, 3 * count_features(dims[-1], 2)),
            _compute_max_quadratic_size(dims[-1]),
        )
        trial = self._select(self._score(dims[-1], 2, [size / 2, size]))
        if trial.loss < _MAX_QUADRATIC_LOSS_RATIO * best.loss:
            trial = self._optimize_dim(self._optimize_radius(dims[-1], 2, trial.size))
        return trial if trial.improves_on(best, _MIN_DEGREE_GAIN, _MIN_DEGREE_Z_SCORE) else best

    def _optimize_dim(self, start: Trial) -> Trial:
        degree = start.setting.degree
        dims = [dim for dim in self.dims if degree < 2 or 2 in self._list_degrees(dim)]
        best, index = start, dims.index(start.setting.dim)
        for dim in reversed(dims[:index]):
            trial = self._move(best, dim)
            if best.improves_on(trial, _MIN_DIM_GAIN) or start.improves_on(trial, _MIN_DIM_GAIN):
                break
            best = trial
        for dim in dims[index + 1 :] if best is start else ():
            trial = self._move(best, dim)
            if not trial.improves_on(best, _MIN_DIM_GAIN, _MIN_DIM_Z_SCORE):
                break
            best = trial
        return (
            best
            if best is start
            else self._optimize_radius(best.setting.dim, max(degree, 1), best.size)
        )

    def try_other_radius(self, best: Trial) -> Trial:
        """Return `best`, or a trial with a bandwidth in place of its count, or the reverse."""
        dim, radius, degree, _ = best.setting
        if self.space.list_radii is not None or not self.space.fills_empty:
            return best
        if radius.n_neighbors is None:
            trial = self._optimize_radius(dim, max(degree, 1), 8, self._make_count)
            return trial if trial.improves_on(best, _MIN_DIM_GAIN, _MIN_DEGREE_Z_SCORE) else best
        if dim > _MAX_BANDWIDTH_DIM or degree == 2 or not 8 <= best.size < self._max_size:
            return best
        # The count stays as a minimum, so that sparse regions keep enough rows.
        min_count = min(round(best.size / 4), 8 * (1 + count_features(dim, max(degree, 1))))
        make_radius = self._anchor_bandwidths(dim, best.size, min_count)
        trial = self._optimize_radius(dim, max(degree, 1), best.size, make_radius)
        return best if best.improves_on(trial, _MIN_DIM_GAIN) else trial

    @property
    def _max_size(self) -> int:
        return len(self.validator.dataset)

    def _list_degrees(self, dim: int) -> list[int]:
        """Return the degrees to fit. That of 1 includes the local mean, if it is allowed."""
        allowed = self.space.degrees
        limits = _MAX_AUTOMATIC_DIMS if self.space.list_radii is None else MAX_DIMS | {1: 128}
        degrees = [degree for degree in allowed if degree and dim <= limits[degree]]
        return degrees if 1 in degrees or allowed[0] in degrees else [allowed[0], *degrees]

    def _move(self, start: Trial, dim: int) -> Trial:
        """Return the trial with the size and degree of `start` in another dimension."""
        degrees = self._list_degrees(dim)
        degree = start.setting.degree if start.setting.degree in degrees else degrees[0]
        return self._select(self._score(dim, degree, [start.size]))

    def _optimize_radius(
        self,
        dim: int,
        degree: int,
        size: float,
        make_radius: RadiusFunction | None = None,
    ) -> Trial:
        degree = min(degree, self._list_degrees(dim)[-1])
        max_size = self._max_size
        if degree == 2 and self.space.degrees[0] < 2:
            max_size = min(max_size, _compute_max_quadratic_size(dim))
        size = min(size, max_size / _SIZE_STEP)
        trials = self._score(dim, degree, [size / _SIZE_STEP, size, size * _SIZE_STEP], make_radius)
        if self.space.list_radii is not None:
            return self._select(trials)
        uses_counts = trials[0].setting.radius.bandwidth is None
        min_size = 1 if uses_counts else 2.0**-10
        max_size *= 1 if uses_counts else 64
        while True:
            best = self._select(trials, _MIN_RADIUS_GAIN * count_features(dim, max(degree, 1)))
            if best.loss <= get_tolerance(0) and best.size >= 64:
                return best
            if best is trials[-1] and best.size < 0.99 * max_size:
                trials += self._score(dim, degree, [min(2 * best.size, max_size)], make_radius)
                continue
            narrowest = trials[0]
            if narrowest.size <= min_size or not (best is narrowest or narrowest.improves_on(best)):
                return best
            smaller = max(narrowest.size / 2, min_size)
            trials = self._score(dim, degree, [smaller], make_radius) + trials

    def _select(self, trials: list[Trial], min_gain: float = 0.0) -> Trial:
        """Return the best of trials in ascending order of radius. A tie goes to the wider."""
        best, dataset = trials[0], self.validator.dataset
        for trial in trials[1:]:
            is_tied = not (best.improves_on(trial) or trial.improves_on(best))
            if is_tied or trial.improves_on(best, min_gain):
                best = trial
        if dataset.has_rare_class and self.space.list_radii is None:
            # Its few rows favour a narrow ball by chance, and that ranks the other rows badly.
            return next(t for t in trials[::-1] if not best.improves_on(t, 0, dataset.min_z_score))
        return best

    def _make_count(self, size: float) -> Radius:
        return Radius(None, min(max(round(size), 1), self._max_size))

    def _get_radius_function(self, dim: int) -> RadiusFunction:
        # Even one neighbour's distance is usually too wide a scale for an unbounded kernel.
        if self.space.fills_empty and self.validator.dataset.kernel.compact:
            return self._make_count
        if dim not in self._bandwidths:
            self._bandwidths[dim] = self._anchor_bandwidths(dim, 16, None)
        return self._bandwidths[dim]

    def _anchor_bandwidths(self, dim: int, size: float, min_count: int | None) -> RadiusFunction:
        """Return fixed bandwidths that smooth, at `size`, about as much as that neighbour count."""
        anchor = self.validator.compute_median_radius(self.representation, dim, round(size))
        # Without the factor, rounding would decide whether a lattice's rows are inside a ball.
        anchor *= 1.01
        if not (kernel := self.validator.dataset.kernel).compact:
            reference = as_kernel("epanechnikov")
            anchor *= math.exp((reference.log_variance(dim) - kernel.log_variance(dim)) / 2)
        exponent = 1 / min(dim, _MAX_INTRINSIC_DIM)
        return lambda other: Radius(anchor * (other / size) ** exponent, min_count)

    def _score(
        self,
        dim: int,
        degree: int,
        sizes: Iterable[float],
        make_radius: RadiusFunction | None = None,
    ) -> list[Trial]:
        """Return a trial for each distinct radius of the ascending `sizes`, or for each listed."""
        radii: dict[Radius, float]
        if self.space.list_radii is not None:
            radii = dict.fromkeys(self.space.list_radii(self.representation.scores[0][:, :dim]), 1)
        else:
            make_radius = make_radius or self._get_radius_function(dim)
            radii = {make_radius(size): size for size in sizes}
        new = [radius for radius in radii if (dim, degree, radius) not in self._trials]
        for start in range(0, len(new), _RADII_PER_PASS):
            self._evaluate(dim, degree, new[start : start + _RADII_PER_PASS])
        trials = [self._trials[dim, degree, radius] for radius in radii]
        return [
            Trial(trial.setting, size, trial.loss, trial.row_losses, trial.weights)
            for trial, size in zip(trials, radii.values(), strict=True)
        ]

    def _evaluate(self, dim: int, degree: int, radii: list[Radius]) -> None:
        ridges = [LOCAL_MEAN] if degree < 2 and 0 in self.space.degrees else []
        if degree:
            ridges += sorted(self.space.ridges or _RIDGES[degree], reverse=True)
        degrees = [degree * (ridge < LOCAL_MEAN) for ridge in ridges]
        losses, is_empty = self.validator.compute_losses(
            self.representation, dim, radii, degree, np.array(ridges)
        )
        weights = self.validator.sample[1]
        errors = np.einsum("i,ijk->jk", weights, losses).tolist()
        empty_fractions = np.einsum("i,ij->j", weights, is_empty).tolist()
        penalties = self._compute_penalties(dim, degrees)
        rows = []
        for index, radius in enumerate(radii):
            totals = np.add(errors[index], penalties)
            choice = int(np.argmax(totals <= totals.min() + get_tolerance(totals.min())))
            loss = float(totals[choice]) + 1e6 * (empty_fractions[index] > _MAX_EMPTY_FRACTION)
            setting = Setting(
                dim, radius, degrees[choice], ridges[choice] if degrees[choice] else 0.0
            )
            row_losses = losses[:, index, choice].copy()
            self._trials[dim, degree, radius] = Trial(setting, 1, loss, row_losses, weights)
            rows += [
                (
                    *(self.representation.name, dim, *radius, fitted_degree),
                    *(ridge if fitted_degree else None, error, penalty),
                    *(empty_fractions[index], len(weights)),
                )
                for fitted_degree, ridge, error, penalty in zip(
                    degrees, ridges, errors[index], penalties, strict=True
                )
            ]
        self.record(rows)

    def _compute_penalties(self, dim: int, degrees: list[int]) -> list[float]:
        """Return what a classifier's complexity must save, for each degree.

        Where classes overlap little, a few rows make up the whole loss, and the best of hundreds
        of candidates has often been lucky with them. So each degree must save as much as one
        confidently wrong row costs, and each doubling of the dimension half of that.
        """
        dataset = self.validator.dataset
        cost = dataset.targets.has_labels * _PENALTY / dataset.observation_count
        return [cost * (2 * degree + math.log2(dim)) for degree in degrees]
