"""The algorithms behind `PCAKernelDensity`.

`space` decides whether the density is one of the columns of X or of projected scores. `fitting`
then builds a `model`, around a `mixture` of kernels that `coordinates` shape and `domain` folds.
Where the data choose the settings, `observations` merges ties, `adaptive` gives each point its
bandwidth, and `selection` compares candidates by the likelihood that `validation` computes.
"""
