"""What a run has read narrows what it may do.

`marks` records where each text came from, `knowledge` reads those rows back, and `rule` decides.
`links`, `targets` and `instructions` are pure, so that `validate` can use them with no store.
"""
