"""A run's workspace: its recorded changes, its git repository and its worktree."""
