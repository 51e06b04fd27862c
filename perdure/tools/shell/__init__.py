"""The tools that run commands and code, and what they share: parsing and processes."""
