"""Credential files, and files that a shell or tool runs at start-up. Using one needs approval."""
