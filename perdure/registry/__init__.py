"""The `Plugin` object through which parts are registered, and the lookup of built-in parts."""
