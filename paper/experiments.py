"""The simulations. Each is seeded, and returns its raw measurements as a dict of arrays.

A measured quantity has one row for each setting and one column for each repeat, padded with NaN
where a setting has fewer repeats.
"""

import numpy as np
from sklearn.base import clone

from expansions import (
    compute_ball_probability,
    compute_cramer_rate,
    predict_projector_error,
    predict_pseudo_estimate_errors,
)
from pcakernel_fast import (
    FixedProjector,
    KernelTree,
    PCAKernelDensity,
    PCAKernelRegressor,
    PCAProjector,
    kernel_sum,
)
from pcakernel_fast.datasets import make_curves
from pcakernel_fast.theory import (
    kernel_moment,
    projector_distance,
    projector_stability,
    small_ball_probability,
)

NOISE = 0.3
# The median row's neighbour count at each bandwidth that cross-validation tries.
NEIGHBOR_COUNTS = 2 ** np.arange(3, 10)


class CurveDistribution:
    """One distribution of curves, with fixed queries from the denser half of it."""

    def __init__(self, dim, seed, eigenvalues=None, n_points=20, n_queries=200):
        self.dim, self._rng = dim, np.random.default_rng([dim, seed])
        self._settings = {"n_components": dim, "eigenvalues": eigenvalues, "grid": n_points}
        self.truth = pool = self.draw(2 * n_queries)
        # The results are pointwise, and need a ball that holds many rows.
        central = np.argsort(pool.density(pool.scores))[n_queries:]
        self.queries, self.at = pool.X[central], pool.scores[central, :dim]
        self.true_projector = FixedProjector(pool.basis[:dim], grid=pool.grid)

    def draw(self, n):
        return make_curves(n, noise=NOISE, random_state=self._rng, **self._settings)

    def create_projector(self, count=None):
        return PCAProjector(count or self.dim, grid=self.truth.grid)

    def compute_bandwidth(self, n):
        """The normal reference rule for the true covariance: a constant times n^(-1 / (4 + D))."""
        axes = np.diag(np.sqrt(self.dim * self.truth.eigenvalues[: self.dim]))
        cross = np.vstack([axes, -axes])  # These rows have exactly that covariance.
        rule = PCAKernelDensity(None, bandwidth="normal_reference").fit(cross).bandwidth_
        return rule * (n / len(cross)) ** (-1 / (4 + self.dim))

    def compute_regression_error(self, predictions):
        return np.mean((predictions - self.truth.regression(self.at)) ** 2)


def repeat_measurement(measure, settings, repeats):
    """Call `measure(setting)`, which returns a dict of numbers, and collect the results."""
    repeats = np.broadcast_to(repeats, len(settings))
    table = {}
    for row, (setting, count) in enumerate(zip(settings, repeats, strict=True)):
        for column in range(count):
            for name, value in measure(setting).items():
                if name not in table:
                    table[name] = np.full((len(settings), repeats.max()), np.nan)
                table[name][row, column] = value
    return table


def simulate_separation(dim, sizes, repeats):
    """Result 1: whether the sample eigenvalues fall on the wrong side of the eigengap's middle."""
    distribution = CurveDistribution(dim, 1)
    middle = distribution.truth.eigenvalues[dim - 1 : dim + 1].mean()

    def measure(n):
        fitted = distribution.create_projector().fit(distribution.draw(n).X)
        last = fitted.eigenvalues_[-1]
        return {"crossed": not last > middle > last - fitted.eigengap_}

    squares = distribution.draw(200_000).scores[:, dim - 1 : dim + 1] ** 2
    rate = min(compute_cramer_rate(column, middle) for column in squares.T)
    return {
        "dim": dim,
        "n": np.array(sizes),
        "rate": rate,
        **repeat_measurement(measure, sizes, repeats),
    }


def simulate_convergence(dim, sizes, repeats):
    """Results 2 to 6: the estimates beside the pseudo-estimates, as n grows."""
    distribution = CurveDistribution(dim, 2)
    density = distribution.truth.density(distribution.at)
    bandwidths = {n: distribution.compute_bandwidth(n) for n in sizes}
    in_ball = {
        n: compute_ball_probability(distribution.truth, distribution.at, bandwidths[n])
        for n in sizes
    }

    def compute_estimates(projector, data, h):
        r = PCAKernelRegressor(bandwidth=h, on_empty="zero", projector=projector)
        f = PCAKernelDensity(bandwidth=h, projector=projector).fit(data.X)
        return (
            r.fit(data.X, data.y).predict(distribution.queries),
            f.pdf(distribution.queries),
            f.projector_,
        )

    def measure(n):
        data, h = distribution.draw(n), bandwidths[n]
        r_hat, f_hat, fitted = compute_estimates(distribution.create_projector(), data, h)
        r, f, true = compute_estimates(distribution.true_projector, data, h)
        sums, is_nonempty = kernel_sum(data.scores[:, :dim], distribution.at, h), f > 0
        ratios = {
            "mass": sums / (kernel_moment("epanechnikov", dim) * n * in_ball[n]),
            # S is f times a constant, and Z is r times S.
            "S": f_hat[is_nonempty] / f[is_nonempty],
            "Z": (r_hat * f_hat)[is_nonempty] / (r * f)[is_nonempty],
        }
        return {
            "operator": projector_distance(fitted, true) ** 2,
            "hilbert_schmidt": projector_distance(fitted, true, "hilbert-schmidt") ** 2,
            **{f"{name}_ratio": ratio.mean() for name, ratio in ratios.items()},
            **{f"{name}_deviation": np.mean((ratio - 1) ** 2) for name, ratio in ratios.items()},
            "regression": distribution.compute_regression_error(r_hat),
            "regression_pseudo": distribution.compute_regression_error(r),
            "regression_gap": np.mean((r_hat - r) ** 2),
            "density": np.mean((f_hat - density) ** 2),
            "density_pseudo": np.mean((f - density) ** 2),
            "density_gap": np.mean((f_hat - f) ** 2),
        }

    def predict_errors(sizes):
        return np.array(
            [
                predict_pseudo_estimate_errors(
                    distribution.truth, distribution.at, n, distribution.compute_bandwidth(n), NOISE
                )
                for n in sizes
            ]
        ).T

    asymptotic_sizes = np.array([1e10, 1e12])
    return {
        "dim": dim,
        "n": np.array(sizes),
        "h": np.array(list(bandwidths.values())),
        "projector_constant": predict_projector_error(distribution.truth.eigenvalues, dim, 1),
        **dict(zip(("regression_formula", "density_formula"), predict_errors(sizes), strict=True)),
        "asymptotic_n": asymptotic_sizes,
        **dict(
            zip(
                ("regression_asymptotic", "density_asymptotic"),
                predict_errors(asymptotic_sizes),
                strict=True,
            )
        ),
        **repeat_measurement(measure, sizes, repeats),
    }


def simulate_small_balls(dim, n, radii, repeats):
    """Result 3's second half: how the small-ball probability grows with the radius."""
    distribution = CurveDistribution(dim, 3)
    fractions = [
        small_ball_probability(distribution.draw(n).scores[:, :dim], distribution.at, radii).mean(
            axis=1
        )
        for _ in range(repeats)
    ]
    formula = [
        compute_ball_probability(distribution.truth, distribution.at, h).mean() for h in radii
    ]
    return {
        "dim": dim,
        "h": np.array(radii),
        "fraction": np.transpose(fractions),
        "formula": formula,
    }


def fit_cross_validated(projector, data):
    """Return the paper's estimate at the fixed bandwidth of least leave-one-out error.

    The default search is not used, since it also chooses among our extensions of that estimate.
    """
    scores = clone(projector).fit_transform(data.X)
    distances = KernelTree(scores).nearest(scores[:200], max(NEIGHBOR_COUNTS))[0]
    models = (
        PCAKernelRegressor(bandwidth=h, projector=projector).fit(data.X, data.y)
        for h in np.median(distances[:, NEIGHBOR_COUNTS - 1], axis=0)
    )
    return min(models, key=lambda model: np.mean((model.loo_predict() - data.y) ** 2))


def simulate_curse(dim, n, widths, repeats):
    """The plain kernel estimate beside the projected ones, as irrelevant directions are added."""
    distributions = {
        width: CurveDistribution(dim, 4, [*0.9 ** np.arange(dim), *[0.3] * (width - dim)], width)
        for width in widths
    }

    def measure(width):
        distribution = distributions[width]
        data = distribution.draw(n)

        def compute_error(projector):
            model = fit_cross_validated(projector, data)
            return distribution.compute_regression_error(model.predict(distribution.queries))

        # Projecting on the full basis preserves L2 distances.
        full_projector = FixedProjector(distribution.truth.basis, grid=data.grid)
        projectors = {
            "plain": full_projector,
            "estimate": distribution.create_projector(),
            "pseudo": distribution.true_projector,
        }
        return {name: compute_error(projector) for name, projector in projectors.items()}

    return {
        "dim": dim,
        "n": n,
        "width": np.array(widths),
        **repeat_measurement(measure, widths, repeats),
    }


def simulate_eigengap(dim, n, gaps, repeats, n_resamples=12):
    """The errors as the next eigenvalue approaches the last kept one. `gaps` are relative."""
    leading = 0.9 ** np.arange(dim)
    distributions = {
        gap: CurveDistribution(
            dim, 5, [*leading, leading[-1] * (1 - gap), *0.2 * 0.7 ** np.arange(6)]
        )
        for gap in gaps
    }
    h = distributions[gaps[0]].compute_bandwidth(n)

    def measure(gap):
        distribution = distributions[gap]
        data = distribution.draw(n)
        projectors = {
            "estimate": distribution.create_projector(),
            "pseudo": distribution.true_projector,
            "wider": distribution.create_projector(dim + 1),
        }
        models = {
            name: PCAKernelRegressor(bandwidth=h, projector=projector).fit(data.X, data.y)
            for name, projector in projectors.items()
        }
        bootstrap = projector_stability(
            distribution.create_projector(), data.X, n_resamples=n_resamples
        )
        return {
            "operator": projector_distance(models["estimate"], distribution.true_projector) ** 2,
            "hilbert_schmidt": projector_distance(
                models["estimate"], distribution.true_projector, "hilbert-schmidt"
            )
            ** 2,
            "bootstrap": bootstrap**2,
            **{
                name: distribution.compute_regression_error(m.predict(distribution.queries))
                for name, m in models.items()
            },
        }

    formula = [
        predict_projector_error(distributions[gap].truth.eigenvalues, dim, n) for gap in gaps
    ]
    measured = repeat_measurement(measure, gaps, repeats)
    return {"dim": dim, "n": n, "gap": np.array(gaps), "formula": np.array(formula), **measured}
