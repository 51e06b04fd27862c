"""`for_each`: a parent run reads the source and chooses items, and a child run does each."""
