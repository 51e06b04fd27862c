"""The optional parts of the package, such as `browser`, and what to say when one is missing."""

found_missing: set[str] = set()
"""The extras that this process has found missing. The command line offers to install them."""


def how_to_install(extra: str) -> str:
    """Notes that the extra is missing, and returns the fix."""
    found_missing.add(extra)
    return f"Run `perdure install {extra}`."
