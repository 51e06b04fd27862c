"""One module or package for each outside service, with a `register` function, as a plugin has.

Its top module is imported by most commands, so it holds declarations and imports no SDK.
"""
