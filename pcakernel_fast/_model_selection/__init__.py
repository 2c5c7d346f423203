"""Validation splits, metric learning and the search for a local model's settings."""
