"""The activities that workflows run. Each loads its data by id, works, and stores a result."""
