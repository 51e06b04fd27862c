"""Tools that a user writes as Python functions."""
