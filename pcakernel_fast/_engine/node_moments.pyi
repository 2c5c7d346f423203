# For `cimport` only: see node_moments.pxd.
