"""Kernel sums: the Python interface to the compiled engine."""

from pcakernel_fast.sums.kernels import Kernel, as_kernel
from pcakernel_fast.sums.one_call import kernel_sum
from pcakernel_fast.sums.queries import LeftOut
from pcakernel_fast.sums.tree import KernelTree

__all__ = ["Kernel", "KernelTree", "LeftOut", "as_kernel", "kernel_sum"]
