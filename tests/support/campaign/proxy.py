"""A TCP proxy on loopback that can cut, refuse and stall connections, or catch one answer."""

import asyncio
from contextlib import asynccontextmanager, contextmanager, suppress

_CHUNK_BYTES = 65_536


class Connection:
    def __init__(self, *writers):
        self.asked = b""
        """The latest of what the client has sent."""
        self._writers = writers

    def cut(self):
        for writer in self._writers:
            writer.transport.abort()


class Proxy:
    def __init__(self, target_port):
        self._target_port = target_port
        self._connections = set()
        self._handlers = set()
        self._refusing = False
        self._flowing = asyncio.Event()
        self._flowing.set()
        self._trap = None

    async def __aenter__(self):
        self._server = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._server.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self._server.close()
        for handler in self._handlers:
            handler.cancel()
        await asyncio.gather(*self._handlers, return_exceptions=True)

    def cut(self):
        """Returns how many connections there were."""
        for connection in self._connections:
            connection.cut()
        return len(self._connections)

    @contextmanager
    def refusing(self):
        self._refusing = True
        try:
            yield self.cut()
        finally:
            self._refusing = False

    @contextmanager
    def stalled(self):
        """Nothing passes, and nobody is told. What was sent meanwhile arrives afterwards."""
        self._flowing.clear()
        try:
            yield len(self._connections)
        finally:
            self._flowing.set()

    @asynccontextmanager
    async def holding_answer(self, matches, within_s):
        """Keeps back the next answer that `matches(asked, answer)`, until the block ends.

        Gives its connection, or None if there was no such answer in time.
        """
        caught, let_go = asyncio.get_running_loop().create_future(), asyncio.Event()

        async def trap(connection, answer):
            if not caught.done() and matches(connection.asked, answer):
                caught.set_result(connection)
                await let_go.wait()

        self._trap = trap
        try:
            await asyncio.wait([caught], timeout=within_s)
            yield caught.result() if caught.done() else None
        finally:
            self._trap = None
            let_go.set()

    def _accept(self, reader, writer):
        handler = asyncio.create_task(self._connect(reader, writer))
        self._handlers.add(handler)
        handler.add_done_callback(self._handlers.discard)
        handler.add_done_callback(lambda _: writer.close())

    async def _connect(self, from_client, to_client):
        if self._refusing:
            return
        try:
            from_server, to_server = await asyncio.open_connection("127.0.0.1", self._target_port)
        except OSError:
            return
        connection = Connection(to_client, to_server)
        self._connections.add(connection)
        try:
            await asyncio.gather(
                self._carry(from_client, to_server, connection, is_answer=False),
                self._carry(from_server, to_client, connection, is_answer=True),
            )
        finally:
            self._connections.discard(connection)

    async def _carry(self, reader, writer, connection, is_answer):
        try:
            with suppress(OSError):
                while data := await reader.read(_CHUNK_BYTES):
                    if not is_answer:
                        connection.asked = (connection.asked + data)[-_CHUNK_BYTES:]
                    elif self._trap:
                        await self._trap(connection, data)
                    await self._flowing.wait()
                    writer.write(data)
                    await writer.drain()
            await self._flowing.wait()
        finally:
            writer.close()
