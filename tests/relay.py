"""A TCP relay on loopback: a slow or frozen link, a proxy, or another user's socket.

As a script, `relay.py UID PORT` relays to that port as that user, and prints its own port.
"""

import os
import socket
import sys
import threading
import time
from contextlib import suppress

NOBODY = 65534


class Relay:
    """With no `port` it is a proxy, which notes each CONNECT request in `requests`."""

    def __init__(self, port=None, bytes_per_s=1e12):
        self._target, self.bytes_per_s = port, bytes_per_s
        self.is_frozen, self.requests = False, []
        self._sockets = [socket.create_server(("127.0.0.1", 0))]
        self.port = self._sockets[0].getsockname()[1]
        self._start(self._accept)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for each in self._sockets:
            with suppress(OSError), each:
                each.shutdown(socket.SHUT_RDWR)

    def _start(self, work, *arguments):
        def quietly():
            with suppress(OSError):
                work(*arguments)

        threading.Thread(target=quietly, daemon=True).start()

    def _accept(self):
        while True:
            self._start(self._serve, self._sockets[0].accept()[0])

    def _serve(self, near):
        self._sockets.append(near)
        if self._target is None:
            self.requests.append(request := near.recv(4096).decode())
        port = self._target or int(request.split()[1].rpartition(":")[2])
        self._sockets.append(far := socket.socket())
        far.connect(("127.0.0.1", port))
        if self._target is None:
            near.sendall(b"HTTP/1.0 200 OK\r\n\r\n")
        self._start(self._pump, near, far)
        self._pump(far, near)

    def _pump(self, source, sink):
        while chunk := source.recv(4096):
            if not self.is_frozen:
                sink.sendall(chunk)
                time.sleep(len(chunk) / self.bytes_per_s)
        if not self.is_frozen:
            sink.shutdown(socket.SHUT_WR)


if __name__ == "__main__":
    "".encode("idna")  # Loads the codec while Python's own files are sure to be readable.
    os.setuid(int(sys.argv[1]))
    print(Relay(int(sys.argv[2])).port, flush=True)
    sys.stdin.read()
