"""The commands that a contract's author wrote: sources, checks, `run` calls and `setup`."""
