"""Starting, following, approving and undoing runs."""
