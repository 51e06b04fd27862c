"""Setting up, checking and maintaining a home."""
