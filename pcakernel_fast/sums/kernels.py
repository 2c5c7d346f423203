"""Radial kernels: their names, values, constants and random radii.

Every kernel has K(0) = 1. Constants are kept as logarithms, because in a few hundred dimensions
they leave the range of a float.
"""

import math
from collections.abc import Callable
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray

from pcakernel_fast._serialization import add_format_version, migrate_state
from pcakernel_fast._validation import as_real_array, check_positive_int
from pcakernel_fast.sums.result_size import check_result_size
from pcakernel_fast.sums.tabulate import build_table, evaluate_table

# (a, b) of (1 - v^a)^b on [0, 1].
_POWERS = {
    "naive": (1, 0),
    "epanechnikov": (2, 1),
    "biweight": (2, 2),
    "triweight": (2, 3),
    "triangular": (1, 1),
    "tricube": (3, 3),
}
# a of exp(-v^a / a).
_DECAYS = {"gaussian": 2, "exponential": 1}
# (rate, coefficients of P) of P(a) exp(-a), with a = rate * v.
_MATERN = {"matern32": (math.sqrt(3), (1, 1)), "matern52": (math.sqrt(5), (1, 1, 1 / 3))}
_ALIASES = {"uniform": "naive", "tophat": "naive", "linear": "triangular"}
_TABULATED = "tabulated"

NAMES = (*_POWERS, "cosine", *_DECAYS, *_MATERN)


class Kernel:
    """A radial kernel K(v) of the scaled distance v = distance / bandwidth, with K(0) = 1.

    Wherever a kernel is expected, its name is accepted too. Kernels are immutable.

    Parameters
    ----------
    name : str
        Compact: "naive" (or "uniform", "tophat"), "epanechnikov", "biweight", "triweight",
        "triangular" (or "linear"), "tricube", "cosine". Unbounded: "gaussian", "exponential",
        "matern32", "matern52".

    Examples
    --------
    >>> Kernel("epanechnikov")([0.0, 0.5, 2.0]).tolist()
    [1.0, 0.75, 0.0]
    """

    __slots__ = ("_name", "_table")
    _name: str
    _table: NDArray[np.float64] | None

    def __init__(self, name: str = "epanechnikov") -> None:
        if not isinstance(name, str):
            hint = "; wrap a function in Kernel.from_function" if callable(name) else ""
            raise TypeError(f"kernel must be a name or a Kernel, not {type(name).__name__}{hint}")
        if name not in NAMES and name not in _ALIASES:
            raise ValueError(f"unknown kernel {name!r}: choose from {', '.join(NAMES)}")
        self._initialize(_ALIASES.get(name, str(name)), None)

    @classmethod
    def from_function(cls, f: Callable[[Any], Any]) -> Kernel:
        """Make a compact kernel that runs in the compiled loop, within 1e-10 of `f`.

        Parameters
        ----------
        f : callable
            A smooth, non-negative function on [0, 1] with f(0) = 1. It may take arrays or single
            numbers. Its values at 0 and 1 are taken as limits from inside. The kernel keeps a
            table and not `f`, so it pickles even if `f` does not.

        Returns
        -------
        Kernel
            Equal to `f` on [0, 1], and 0 beyond.

        Raises
        ------
        ValueError
            If `f` is negative, not finite or too rough somewhere, or f(0) is not 1.

        Examples
        --------
        >>> wendland = Kernel.from_function(lambda v: (1 - v) ** 4 * (1 + 4 * v))
        >>> round(float(wendland(0.5)), 10)
        0.1875
        """
        kernel = cls.__new__(cls)
        kernel._initialize(_TABULATED, build_table(f))
        return kernel

    def _initialize(self, name: str, table: ArrayLike | None) -> None:
        self._name = name
        self._table = None
        if table is not None:
            self._table = np.array(table, dtype=np.float64, order="C")
            self._table.flags.writeable = False

    @property
    def name(self) -> str:
        """The canonical name, or "tabulated" for a kernel made by `from_function`."""
        return self._name

    @property
    def compact(self) -> bool:
        """Whether the kernel is 0 beyond v = 1."""
        return self._name not in _DECAYS and self._name not in _MATERN

    @property
    def table(self) -> NDArray[np.float64] | None:
        """The read-only polynomial coefficients of a tabulated kernel, or None."""
        return self._table

    def __call__(self, v: ArrayLike) -> NDArray[np.float64]:
        """Return K(|v|), in the shape of `v`."""
        scaled = np.abs(as_real_array(v, "v")).reshape(np.shape(v))
        if np.isnan(scaled).any():
            raise ValueError("v contains NaN")
        if not self.compact:
            with np.errstate(over="ignore", under="ignore"):
                return np.exp(self._compute_log_tail(scaled**2))
        inside = np.minimum(scaled, 1.0)
        if self._table is not None:
            values = evaluate_table(self._table, inside)
        elif self._name in _POWERS:
            a, b = _POWERS[self._name]
            values = (1 - inside**a) ** b
        else:
            values = np.sin(np.pi / 2 * (1 - inside))  # The cosine, but exactly 0 at the edge.
        return values * (scaled <= 1)

    def _compute_log_tail(self, squares: NDArray[np.float64]) -> NDArray[np.float64]:
        """Return an unbounded kernel's log K at these values of v^2."""
        if self._name in _DECAYS:
            a = _DECAYS[self._name]
            return -(squares ** (a / 2)) / a
        rate, coefficients = _MATERN[self._name]
        argument = rate * np.sqrt(squares)
        # The limit keeps an infinite argument from giving NaN.
        return np.log(np.polyval(coefficients[::-1], np.minimum(argument, 1e150))) - argument

    def log_moment(self, dim: int, p: float = 1) -> float:
        """Return the log of M_p = dim * (the integral of v^(dim - 1) K(v)^p dv), for p > 0.

        Parameters
        ----------
        dim : int
        p : float, default=1

        Returns
        -------
        float
        """
        dim = check_positive_int(dim, "dim")
        if isinstance(p, bool) or not isinstance(p, Real):
            raise TypeError(f"p must be a number, not {type(p).__name__}")
        p = float(p)
        if not 0 < p < math.inf:
            raise ValueError(f"p must be positive and finite, not {p}")
        if self._name in _POWERS:
            a, b = _POWERS[self._name]
            return (
                math.lgamma(dim / a + 1) + math.lgamma(b * p + 1) - math.lgamma(dim / a + b * p + 1)
            )
        if self._name in _DECAYS:
            a = _DECAYS[self._name]
            return dim / a * math.log(a / p) + math.lgamma(dim / a + 1)
        if self._name in _MATERN:
            return self._integrate_matern(dim, p)
        _, masses, log_scale = self._integrate_shells(dim, p)
        return log_scale + math.log(masses.sum())

    def log_normalizer(self, dim: int) -> float:
        """Return the log of the integral of K(|x|) over `dim` dimensions.

        Parameters
        ----------
        dim : int

        Returns
        -------
        float
        """
        return self.log_moment(dim) + dim / 2 * math.log(math.pi) - math.lgamma(dim / 2 + 1)

    def log_variance(self, dim: int) -> float:
        """Return the log of one coordinate's variance under the normalised kernel.

        Parameters
        ----------
        dim : int

        Returns
        -------
        float
        """
        dim = check_positive_int(dim, "dim")
        return self.log_moment(dim + 2) - self.log_moment(dim) - math.log(dim + 2)

    def sample_radii(
        self, dim: int, size: int, rng: np.random.Generator | np.random.RandomState
    ) -> NDArray[np.float64]:
        """Draw `size` values of |x|, for x from the normalised kernel in `dim` dimensions.

        Parameters
        ----------
        dim, size : int
        rng : Generator or RandomState

        Returns
        -------
        ndarray of shape (size,)
        """
        dim = check_positive_int(dim, "dim")
        check_result_size(8 * size, f"a sample of size={size}", "draw fewer values")
        if self._name in _MATERN:
            # Each term of a^(dim - 1) P(a) exp(-a) is a gamma density.
            rate, coefficients = _MATERN[self._name]
            masses = np.cumprod([1.0, dim, dim + 1])[: len(coefficients)] * coefficients
            return rng.gamma(dim + rng.choice(len(masses), size, p=masses / masses.sum())) / rate
        if self._name in _POWERS:
            a, b = _POWERS[self._name]
            return rng.beta(dim / a, b + 1, size) ** (1 / a)
        if self._name in _DECAYS:
            a = _DECAYS[self._name]
            return rng.gamma(dim / a, a, size) ** (1 / a)
        widths, masses, _ = self._integrate_shells(dim, 1)
        radii, cumulative = (np.append(0.0, np.cumsum(steps)) for steps in (widths, masses))
        return np.interp(rng.random(size) * cumulative[-1], cumulative, radii / radii[-1])

    def _integrate_matern(self, dim: int, p: float) -> float:
        """Return log M_p by the trapezoidal rule in log v, which converges exponentially."""
        # The integrand's logarithm is concave. Each pass narrows the range around its maximum.
        start, stop = -100.0, 100.0
        for _ in range(3):
            log_v, step = np.linspace(start, stop, 2001, retstep=True)
            logs = dim * log_v + p * self._compute_log_tail(np.exp(2 * log_v))
            significant = log_v[logs >= logs.max() - 45]
            start, stop = significant[0] - step, significant[-1] + step
        return float(logs.max() + np.log(np.exp(logs - logs.max()).sum() * step * dim))

    def _integrate_shells(
        self, dim: int, p: float
    ) -> tuple[NDArray[np.float64], NDArray[np.float64], float]:
        """Split M_p over thin shells, for kernels with no closed form.

        Returns the shells' widths from the centre out, their masses, and the log of the factor
        that the masses were divided by. Each shell is one Gauss-Legendre node.
        """
        pieces = max(256, 0 if self._table is None else self._table.shape[1])
        # The mass lies within about 1 / dim of the edge, so the panels narrow towards it.
        edges = np.union1d(np.linspace(0, 1, pieces + 1), 1 - 0.5 ** np.arange(4, 40, 0.25))
        nodes, weights = np.polynomial.legendre.leggauss(16)
        halves = np.diff(edges)[:, None] / 2
        v = (edges[:-1, None] + halves * (nodes + 1)).ravel()
        widths = (halves * weights).ravel()
        with np.errstate(divide="ignore", under="ignore"):
            logs = np.log(dim * widths) + (dim - 1) * np.log(v) + p * np.log(self(v))
            return widths, np.exp(logs - logs.max()), float(logs.max())

    def _get_key(self) -> tuple[object, ...]:
        if self._table is None:
            return (self._name,)
        return self._table.shape, self._table.tobytes()

    def __eq__(self, other: object) -> bool:
        return self._get_key() == other._get_key() if isinstance(other, Kernel) else NotImplemented

    def __hash__(self) -> int:
        return hash(self._get_key())

    def __repr__(self) -> str:
        if self._table is None:
            return f"Kernel({self._name!r})"
        terms, pieces = self._table.shape
        return f"Kernel.from_function(<degree={terms - 1}, pieces={pieces}>)"

    def __getstate__(self) -> dict[str, Any]:
        return add_format_version({"name": self._name, "table": self._table})

    def __setstate__(self, state: dict[str, Any]) -> None:
        state = migrate_state(state, "kernel")
        self._initialize(state["name"], state["table"])


_BY_NAME = {name: Kernel(name) for name in (*NAMES, *_ALIASES)}


def as_kernel(kernel: str | Kernel) -> Kernel:
    """Return the `Kernel` that a `kernel` argument stands for."""
    if isinstance(kernel, str) and kernel in _BY_NAME:
        return _BY_NAME[kernel]
    return kernel if isinstance(kernel, Kernel) else Kernel(kernel)
