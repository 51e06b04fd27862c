"""The optional parts of the package, such as `browser`, and what to say when one is missing."""

found_missing: set[str] = set()
"""The extras that this process has found missing. The command line offers to install them."""


def note_missing(extra: str) -> str:
    """Returns the fix, for the error's message."""
    found_missing.add(extra)
    return f"Run `perdure install {extra}`."
