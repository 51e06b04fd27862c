"""The tools that read, write and search the workspace's files."""
