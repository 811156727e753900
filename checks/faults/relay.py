"""A link to a server on loopback, which can be cut or made to answer with HTTP errors."""

import socket
import time
from contextlib import suppress
from threading import Thread

METHODS = (b"GET /", b"PUT /", b"POST /", b"HEAD /", b"DELETE /")
ANSWER = b"HTTP/1.1 "
FAILURE = b"HTTP/1.1 503 Service Unavailable\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"


class Relay:
    def __init__(self, port, stack):
        self.target, self.ends = port, set()
        # What happens to all traffic now, and how many connections or requests it has hit.
        self.fault, self.hits = None, 0
        self.listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
        stack.callback(self.listener.shutdown, socket.SHUT_RDWR)
        self.port = self.listener.getsockname()[1]
        Thread(target=self.accept, daemon=True).start()

    def inject(self, fault, seconds):
        """Says whether the fault hit anything. It is `cut`, `refuse` a request, or `lose` the answer to one."""
        self.fault, self.hits = fault, 0
        if fault == "cut":
            ends = self.ends.copy()
            self.hits += len(ends)
            self.hang_up(*ends)
        time.sleep(seconds)
        self.fault = None
        return self.hits > 0

    def accept(self):
        with suppress(OSError):
            while True:
                Thread(target=self.serve, args=self.listener.accept()[:1], daemon=True).start()

    def serve(self, client):
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self.target)) as server:
            for end in (client, server):
                end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, True)
            self.ends.add(client)
            answers = Thread(target=self.carry, args=(server, client, client), daemon=True)
            answers.start()
            self.carry(client, server, client)
            answers.join()
            self.ends.remove(client)

    def carry(self, source, sink, client):
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if self.strikes(data):
                    self.hits += 1
                    client.sendall(b"" if self.fault == "cut" else FAILURE)
                    break
                sink.sendall(data)
        self.hang_up(source, sink)

    def strikes(self, data):
        return data.startswith({"cut": b"", "refuse": METHODS, "lose": ANSWER}.get(self.fault, ()))

    @staticmethod
    def hang_up(*ends):
        for end in ends:
            with suppress(OSError):
                end.shutdown(socket.SHUT_RDWR)
