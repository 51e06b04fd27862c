"""A git worktree for each run, and the branch that it leaves. Everything here blocks."""
