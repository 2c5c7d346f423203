"""The fast Gauss transform, on plain arrays. `sums/gaussian.py` combines it with the tree.

From the bottom up: `schemes` discretises one axis and `costs` estimates times. `grid`, `dense_line`
and `direct` each compute one term, and `transform` adds the terms and certifies each query.
"""
