# For `cimport` only: memory.pxd declares the interface.
