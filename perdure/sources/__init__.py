"""Sources: the files, pages, feeds and commands that a run reads before it starts."""
