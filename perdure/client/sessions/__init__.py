"""Conversations: talking in one, and reading the stored ones."""
