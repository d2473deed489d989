"""A proxy before an S3 server on loopback, which can hold back the writing of some objects."""

import socket
from contextlib import suppress
from threading import Event, Thread

from examples.harness.stage import HOST, Stage

READ_BYTES = 1 << 20


class Gate:
    def __init__(self, stage: Stage, server_port: int) -> None:
        self.server_port = server_port
        # A PUT with these in its first line never reaches the server.
        self.barred: bytes | None = None
        self.has_barred = Event()
        self.port = stage.port()
        self.listener = stage.cleanup.enter_context(socket.create_server((HOST, self.port)))
        Thread(target=self.accept, daemon=True).start()

    def accept(self) -> None:
        with suppress(OSError):
            while True:
                Thread(target=self.serve, args=[self.listener.accept()[0]], daemon=True).start()

    def serve(self, client: socket.socket) -> None:
        with (
            client,
            suppress(OSError),
            socket.create_connection((HOST, self.server_port)) as server,
        ):
            Thread(target=self.carry, args=[server, client], daemon=True).start()
            self.carry(client, server)

    def carry(self, source: socket.socket, sink: socket.socket) -> None:
        with suppress(OSError):
            while data := source.recv(READ_BYTES):
                line = data.partition(b"\r\n")[0]
                if self.barred and line.startswith(b"PUT ") and self.barred in line:
                    self.has_barred.set()
                    while source.recv(READ_BYTES):
                        pass
                    break
                sink.sendall(data)
        with suppress(OSError):
            sink.shutdown(socket.SHUT_RDWR)
