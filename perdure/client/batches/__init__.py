"""Running one contract over many rows."""
