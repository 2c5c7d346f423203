"""Preparation of training data, shared by all estimators."""
