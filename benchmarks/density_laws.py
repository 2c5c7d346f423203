"""Distributions with known densities, on which density estimators are compared."""

import numpy as np
from scipy import stats


def _make_mixture(weights, means, deviations):
    components = [stats.Normal(mu=m, sigma=s) for m, s in zip(means, deviations, strict=True)]
    return stats.Mixture(components, weights=np.divide(weights, np.sum(weights)))


_STEPS = np.arange(8.0)

# Marron and Wand, "Exact mean integrated squared error", Annals of Statistics 20(2), 1992.
MARRON_WAND = {
    name: _make_mixture(*parameters)
    for name, parameters in {
        "normal": ([1], [0], [1]),
        "skewed": ([1, 1, 3], [0, 1 / 2, 13 / 12], [1, 2 / 3, 5 / 9]),
        "strongly skewed": ([1] * 8, 3 * ((2 / 3) ** _STEPS - 1), (2 / 3) ** _STEPS),
        "kurtotic": ([2, 1], [0, 0], [1, 0.1]),
        "outlier": ([1, 9], [0, 0], [1, 0.1]),
        "bimodal": ([1, 1], [-1, 1], [2 / 3] * 2),
        "separated bimodal": ([1, 1], [-1.5, 1.5], [0.5] * 2),
        "skewed bimodal": ([3, 1], [0, 1.5], [1, 1 / 3]),
        "trimodal": ([9, 9, 2], [-1.2, 1.2, 0], [0.6, 0.6, 0.25]),
        "claw": ([5] + [1] * 5, [0, *(_STEPS[:5] / 2 - 1)], [1] + [0.1] * 5),
        "double claw": (
            [0.49] * 2 + [1 / 350] * 7,
            [-1, 1, *(_STEPS[:7] / 2 - 1.5)],
            [2 / 3] * 2 + [0.01] * 7,
        ),
        "asymmetric claw": (
            [0.5, *(2 ** (3 - _STEPS[:5]) / 31)],
            [0, *(_STEPS[:5] - 1.5)],
            [1, *(2 ** (2 - _STEPS[:5]) / 10)],
        ),
        "asymmetric double claw": (
            [138] * 2 + [1] * 3 + [7] * 3,
            [-1, 1, -0.5, -1, -1.5, 0.5, 1, 1.5],
            [2 / 3] * 2 + [0.01] * 3 + [0.07] * 3,
        ),
        "smooth comb": (
            2 ** -_STEPS[:6],
            (65 - 96 * 2 ** -_STEPS[:6]) / 21,
            32 / 63 * 2 ** -_STEPS[:6],
        ),
        "discrete comb": (
            [6] * 3 + [1] * 3,
            np.array([-15, -3, 9, 16, 18, 20]) / 7,
            [2 / 7] * 3 + [1 / 21] * 3,
        ),
    }.items()
}

SKEWED_AND_BOUNDED = {
    "exponential": stats.make_distribution(stats.expon)(),
    "gamma(0.7)": stats.make_distribution(stats.gamma)(a=0.7),
    "gamma(3)": stats.make_distribution(stats.gamma)(a=3),
    "lognormal(1)": stats.exp(stats.Normal()),
    "Pareto(2)": stats.make_distribution(stats.pareto)(b=2),
    "uniform": stats.Uniform(a=0, b=1),
    "beta(1, 3)": stats.make_distribution(stats.beta)(a=1, b=3),
    "beta(5, 2)": stats.make_distribution(stats.beta)(a=5, b=2),
}
