"""The background process that keeps the server, the worker and the gateway running."""
