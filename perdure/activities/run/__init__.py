"""Activities that start, verify and end a run of a contract."""
