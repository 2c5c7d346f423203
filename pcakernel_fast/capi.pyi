# For `cimport` only: capi.pxd declares the interface.
