"""A loopback proxy that delays everything, as a distant gateway would."""

import asyncio
import threading
from contextlib import suppress


def start(port: int, round_trip: float) -> int:
    """Returns the port that leads to `port`. The proxy lasts as long as this process."""
    loop = asyncio.new_event_loop()

    async def carry(source: asyncio.StreamReader, sink: asyncio.StreamWriter) -> None:
        with suppress(OSError):
            while data := await source.read(2**16):
                loop.call_later(round_trip / 2, sink.write, data)
        await asyncio.sleep(round_trip)
        sink.close()

    async def connect(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        await asyncio.gather(carry(reader, far_writer), carry(far_reader, writer))

    server = loop.run_until_complete(asyncio.start_server(connect, "127.0.0.1", 0))
    threading.Thread(target=loop.run_forever, daemon=True).start()
    return int(server.sockets[0].getsockname()[1])
