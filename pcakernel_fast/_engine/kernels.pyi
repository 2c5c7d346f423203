import numpy as np

class KernelProfile:
    def __init__(self, name: str, table: np.ndarray | None) -> None: ...
