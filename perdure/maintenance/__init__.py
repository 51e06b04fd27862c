"""Maintenance of a home's data: backup, restore, pruning, and exporting or erasing a principal."""
