from typing import Protocol, final

import numpy as np
from numpy.typing import NDArray

type _Floats = NDArray[np.float64]
type _Indices = NDArray[np.int32]
type _Blocks = NDArray[np.int64]

class _Scheme(Protocol):
    @property
    def term_count(self) -> int: ...
    @property
    def node_count(self) -> int: ...
    @property
    def cell_step(self) -> int: ...
    @property
    def tile_side(self) -> int: ...
    @property
    def window_side(self) -> int: ...

MAX_CELL: int

@final
class BlockTable:
    blocks: _Blocks
    row_indices: _Indices
    def __init__(self, rows: _Blocks) -> None: ...
    def find_neighbors(self, blocks: _Blocks, offsets: _Blocks) -> _Indices: ...

@final
class Cells:
    table: BlockTable
    block_sizes: _Floats
    def __init__(
        self, points: _Floats, cell_width: float, side_bits: int, is_source: bool, n_threads: int
    ) -> None: ...
    def sort(self, block_slots: _Indices) -> None: ...
    def compute_masses(self, weights: _Floats | None) -> _Floats: ...
    def compute_centres(self, codes: NDArray[np.intp]) -> _Floats: ...
    def find_points(self, is_selected: NDArray[np.bool_]) -> NDArray[np.int64]: ...
    def add_cell_values(self, values: _Floats, out: _Floats) -> None: ...

@final
class Line:
    def __init__(
        self,
        coordinates: _Floats,
        origin: float,
        cell_width: float,
        cell_count: int,
        n_threads: int,
    ) -> None: ...
    def compute_moments(self, weights: _Floats | None, term_count: int) -> _Floats: ...
    def add_polynomials(self, coefficients: _Floats, out: _Floats) -> None: ...
    def find_points(self, is_selected: NDArray[np.bool_]) -> NDArray[np.int64]: ...

def translate_moments(
    moments: _Floats, to_nodes: _Floats, to_terms: _Floats, cell_step: int
) -> _Floats: ...
def spread(
    sources: Cells,
    weights: _Floats | None,
    scheme: _Scheme,
    matrix: _Floats,
    grid_size: int,
    tile_indices: _Indices,
    n_threads: int,
) -> _Floats: ...
def gather(
    queries: Cells,
    scheme: _Scheme,
    matrices: _Floats,
    tiles: _Floats,
    tile_indices: _Indices,
    out: _Floats,
    n_threads: int,
) -> None: ...
def sum_directly(
    points: _Floats,
    weights: _Floats,
    queries: _Floats,
    ranges: NDArray[np.int64],
    bandwidth: float,
    degrees: tuple[int, ...],
    n_threads: int,
) -> _Floats: ...
def bound_errors(
    queries: Cells,
    masses: _Floats,
    source_slots: _Indices,
    maxima: _Floats,
    errors: _Floats,
    out: _Floats,
    n_threads: int,
) -> None: ...
