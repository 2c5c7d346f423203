"""Migrations of stored state, one module for each kind of object. See `_serialization`."""
