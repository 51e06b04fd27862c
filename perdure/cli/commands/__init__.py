"""One module for each group of commands. Each imports heavy parts only when it runs."""
