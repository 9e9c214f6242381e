"""A TCP proxy in front of a test's Redis, which can break only the pub/sub connections."""

import asyncio
import contextlib


class Proxy:
    def __init__(self, port):
        self.port = port
        self._subscribers = set()
        self._muted = set()
        self._writers = []

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._serve, "127.0.0.1", 0)
        self.url = f"redis://127.0.0.1:{self._server.sockets[0].getsockname()[1]}"
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for writer in self._writers:
            writer.close()
        await asyncio.sleep(0.05)

    def cut(self):
        for writer in self._subscribers:
            writer.transport.abort()

    def go_half_open(self):
        self._muted |= self._subscribers

    async def _serve(self, reader, writer):
        upstream_reader, upstream_writer = await asyncio.open_connection("127.0.0.1", self.port)
        self._writers += [writer, upstream_writer]
        await asyncio.gather(
            self._pump(reader, upstream_writer, writer), self._pump(upstream_reader, writer, writer)
        )

    async def _pump(self, source, target, client):
        with contextlib.suppress(OSError), contextlib.closing(target):
            while data := await source.read(65536):
                if b"\r\nSUBSCRIBE\r\n" in data:
                    self._subscribers.add(client)
                if client not in self._muted:
                    target.write(data)
