"""A sandboxed command's network.

Unless `network` is true, the command has a network namespace with only a loopback device. The
worker listens inside it, as an HTTP proxy and on single ports, and connects outside for it.
"""
