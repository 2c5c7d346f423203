"""The outlier detector's algorithms. `fitting` lists the steps; `model` scores the queries."""
