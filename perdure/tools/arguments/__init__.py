"""Converts a model's arguments to the types of a tool's JSON Schema."""
