"""Conversations at a terminal: `chat` and `ask`."""
