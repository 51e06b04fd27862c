"""Whole features that the core does not need. Each has a `register` function, as a plugin has."""
