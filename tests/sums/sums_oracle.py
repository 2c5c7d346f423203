"""Direct NumPy references for every kernel sum. It uses none of the library's formulas."""

import numpy as np
from scipy.spatial.distance import cdist

from pcakernel_fast.sums import Kernel, LeftOut

FORMULAS = {
    "naive": lambda v: 1 + 0 * v,
    "epanechnikov": lambda v: 1 - v**2,
    "biweight": lambda v: (1 - v**2) ** 2,
    "triweight": lambda v: (1 - v**2) ** 3,
    "triangular": lambda v: 1 - v,
    "tricube": lambda v: (1 - v**3) ** 3,
    "cosine": lambda v: np.cos(np.pi * v / 2),
    "gaussian": lambda v: np.exp(-(v**2) / 2),
    "exponential": lambda v: np.exp(-v),
    "matern32": lambda v: (1 + 3**0.5 * v) * np.exp(-(3**0.5) * v),
    "matern52": lambda v: (1 + 5**0.5 * v + 5 * v**2 / 3) * np.exp(-(5**0.5) * v),
}
LOG_FORMULAS = {
    "gaussian": lambda v: -(v**2) / 2,
    "exponential": lambda v: -v,
    "matern32": lambda v: np.log1p(3**0.5 * v) - 3**0.5 * v,
    "matern52": lambda v: np.log1p(5**0.5 * v + 5 * v**2 / 3) - 5**0.5 * v,
}
UNBOUNDED = list(LOG_FORMULAS)
COMPACT = [name for name in FORMULAS if name not in UNBOUNDED]


def evaluate_kernel(name, v):
    if name in UNBOUNDED:
        return FORMULAS[name](v)
    return np.where(v <= 1, FORMULAS[name](np.minimum(v, 1)), 0.0)


def wendland(v):
    return (1 - v) ** 4 * (1 + 4 * v)


def peak(v):
    return 1 / (1 + 25 * v**2)


def ripple(v):
    return (1 - v**2) * (3 + np.cos(200 * v)) / 4


# Tables of one piece, of 16 and of 256: the engine looks each up in its own way.
TABULATED = {f.__name__: Kernel.from_function(f) for f in (wendland, peak, ripple)}
FORMULAS.update(wendland=wendland, peak=peak, ripple=ripple)
ALL_KERNELS = [*COMPACT, *TABULATED, *UNBOUNDED]


def get_kernel_argument(name):
    return TABULATED.get(name, name)


def make_problem(dim, n=1200, m=70, fraction=0.1, seed=0):
    """Return points, signed weights, queries, and an h that includes about `fraction` of the pairs.

    A tenth of the queries lie well outside the points.
    """
    rng = np.random.default_rng(seed)
    points, queries = np.split(rng.normal(size=(n + m, dim)) / np.arange(1, dim + 1), [n])
    queries[::10] *= 4
    h = float(np.quantile(cdist(queries, points), fraction)) * 1.0001
    return points, rng.normal(size=n), queries, h


def resolve_queries(points, queries):
    """Return the queries' coordinates, and a mask of the pairs that are left out."""
    if queries is not None and not isinstance(queries, LeftOut):
        return queries, np.zeros((len(queries), len(points)), bool)
    left_out = queries or LeftOut()
    all_rows = np.arange(len(points))
    rows = all_rows if left_out.rows is None else np.asarray(left_out.rows)
    groups = all_rows if left_out.groups is None else np.asarray(left_out.groups)
    return points[rows], groups[rows, None] == groups


def compute_offsets(points, at, period=None):
    """Return x - q for the nearest images, with the shape (m, n, D)."""
    if period is not None:  # fmod is exact, which keeps the digits of large coordinates.
        points, at = np.fmod(points, period), np.fmod(at, period)
    offsets = points - at[:, None]
    if period is None:
        return offsets
    finite_period = np.where(np.isfinite(period), period, 0)
    return offsets - finite_period * np.round(offsets / period)


def compute_distances(points, queries, period=None):
    """Return every distance, with infinity for the pairs that are left out."""
    at, left_out = resolve_queries(points, queries)
    if period is None:
        return np.where(left_out, np.inf, cdist(at, points))
    return np.where(left_out, np.inf, np.linalg.norm(compute_offsets(points, at, period), axis=2))


class Direct:
    """Every term of one kernel sum, and its documented error bound."""

    def __init__(
        self,
        points,
        queries,
        h,
        name="epanechnikov",
        rtol=1e-10,
        rescale=False,
        period=None,
        point_bandwidths=None,
    ):
        self.points, self.name, self.period = points, name, period
        self.point_bandwidths = 1 if point_bandwidths is None else point_bandwidths
        self.at = resolve_queries(points, queries)[0]
        self.h = np.broadcast_to(h, len(self.at))[:, None]
        self.v = compute_distances(points, queries, period) / self.point_bandwidths / self.h
        if name in UNBOUNDED:
            with np.errstate(invalid="ignore"):
                self.logs = np.where(self.v < np.inf, LOG_FORMULAS[name](self.v), -np.inf)
            shift = self.logs.max(axis=1, keepdims=True) if rescale else 0
            self.matrix = np.exp(self.logs - shift)
            # Rounding a distance moves exp(-t) by t roundings, here as much as in the library.
            exponent = np.where(self.matrix > 0, -self.logs, 0)
            # A Matern kernel underflows with its exponential factor, before its value does.
            underflow = 1e-300 if name.startswith("matern") else 1e-305
            self.tolerances = (rtol + 2e-15 * exponent) * self.matrix + underflow
        else:
            self.matrix = evaluate_kernel(name, self.v)
            self.tolerances = (1e-10 if name in TABULATED else 1e-11) * (self.v <= 1)
            with np.errstate(divide="ignore"):
                self.logs = np.log(self.matrix)

    @property
    def offsets(self):
        """(x - q) / h, of shape (m, n, D)."""
        return compute_offsets(self.points, self.at, self.period) / self.h[:, :, None]

    def check_sum(self, actual, weights=None):
        weights = np.ones(len(self.points)) if weights is None else weights
        assert_within(actual, self.matrix @ weights, self.tolerances @ np.abs(weights))


def assert_within(actual, expected, allowed):
    assert actual.shape == expected.shape
    assert actual.dtype == np.float64
    wrong = ~(np.abs(actual - expected) <= allowed)
    assert not wrong.any(), (
        f"{wrong.sum()} of {wrong.size} are off, the first at {np.argwhere(wrong)[0]}: "
        f"{actual[wrong][0]!r} for {expected[wrong][0]!r}"
    )


def compute_direct_radii(points, queries, k, period=None, point_bandwidths=1):
    ordered = np.sort(compute_distances(points, queries, period) / point_bandwidths, axis=1)
    kth = ordered[:, k - 1]
    beyond = np.where(ordered > kth[:, None] * (1 + 1e-11), ordered, np.inf).min(axis=1)
    return np.where(beyond < np.inf, (kth + beyond) / 2, np.where(kth > 0, 2 * kth, 1.0))


def make_irregular_points(kind, n, dim, seed=0):
    rng = np.random.default_rng(seed)
    X = rng.normal(size=(n, dim))
    return {
        "sorted": np.sort(X, axis=0),
        "duplicated": X[rng.integers(min(n, 12), size=n)],
        "collinear": X[:, :1] * np.arange(1, dim + 1),
        "heavy-tailed": X / np.abs(rng.normal(size=(n, 1))) ** 3,
        "clustered": 1e4 * X[rng.integers(min(n, 5), size=n)] + X,
        "lattice": np.round(2 * X),
        "offset": X + 1e9,
        "geometric": X * 0.9 ** rng.permutation(n)[:, None],
        "one row of 1e30": np.vstack([X[1:], np.full(dim, 1e30)]),
    }[kind]


IRREGULAR_KINDS = [
    "sorted",
    "duplicated",
    "collinear",
    "heavy-tailed",
    "clustered",
    "lattice",
    "offset",
    "geometric",
    "one row of 1e30",
]
