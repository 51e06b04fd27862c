"""A home's data as a whole: backing it up, restoring it, pruning it, and one principal's share."""
