"""Runs the embedded Temporal server off the machine's network, and lets only its owner through.

The server has no authentication, and opens several ports. So it gets a network namespace of its
own, and the relay listens on the two ports that `perdure status` shows. The relay stays in memory
and starts with every server, so it imports nothing else of Perdure's.
"""

LOOPBACK = "127.0.0.1"

EXPOSED_FILE = "server-exposed"
"""A file in the server's folder that says why it has no network namespace. Empty if it has one."""

UI_ADDRESS_FILE = "ui-address"
"""A file in the server's folder with a secret URL, for a browser that the relay cannot identify."""
