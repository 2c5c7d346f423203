# For `cimport` only: parallel.pxd declares the interface.
