"""Confines commands with bubblewrap, and limits their files, network and resources."""
