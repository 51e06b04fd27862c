"""A git worktree for each run, and the branch that it leaves.

The functions here do blocking I/O.
"""
