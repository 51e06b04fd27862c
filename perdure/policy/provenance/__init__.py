"""Restricts what a run may do once it has read untrusted text.

`text_origins` records where each text came from, `read_history` reads those rows back, and `rule`
decides. `links`, `targets` and `instructions` need no store, so `validate` uses them too.
"""
