"""A `socketserver` that takes no CPU while it is idle, and stops at once."""

import selectors
import socket
import threading


class Accepting:
    """Replaces `serve_forever` and `shutdown`, which poll a flag. Some tests have fifty servers."""

    def __init__(self, server):
        server.timeout = 0  # `handle_request` is not to wait for a client that has left.
        self._stop, stopped = socket.socketpair()
        self._thread = threading.Thread(target=_serve, args=(server, stopped), daemon=True)
        self._thread.start()

    def stop(self):
        if self._thread.is_alive():
            with self._stop:
                self._stop.send(b"!")
                self._thread.join()


def _serve(server, stopped):
    with stopped, selectors.DefaultSelector() as selector:
        for each in (server, stopped):
            selector.register(each, selectors.EVENT_READ)
        while all(key.fileobj is server for key, _ in selector.select()):
            server.handle_request()
