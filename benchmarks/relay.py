"""A TCP relay on loopback that delays traffic, and cuts every connection at chosen moments."""

import asyncio
import socket
import threading
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field

from fedvrl.deployment.network import Address


@dataclass(frozen=True)
class Cut:
    """A ``silent`` cut swallows what is sent, as a dead router does; any other one resets."""

    seconds: float
    silent: bool = False


@dataclass
class Relay:
    """``cuts`` are keyed by moment: the number of reads that the relay has passed on.

    The read at which a cut begins is lost. ``delay`` is added in each direction.
    """

    target: Address
    cuts: Mapping[int, Cut] = field(default_factory=dict)
    delay: float = 0.0
    address: Address = field(init=False)
    moment: int = 0
    made: list[Cut] = field(default_factory=list)
    _down_until: float = 0.0
    _open: set[asyncio.StreamWriter] = field(default_factory=set)

    async def connect(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        ends, era = {writer}, len(self.made)
        with suppress(OSError, asyncio.CancelledError):
            if time.monotonic() >= self._down_until:
                far_reader, far_writer = await asyncio.open_connection(*self.target)
                ends.add(far_writer)
                self._open |= ends
                await asyncio.gather(
                    self._carry(reader, far_writer, era), self._carry(far_reader, writer, era)
                )
            elif self.made[-1].silent:
                await reader.read()
        self._open -= ends
        for end in ends:
            end.transport.abort()

    async def _carry(
        self, reader: asyncio.StreamReader, to: asyncio.StreamWriter, era: int
    ) -> None:
        later = asyncio.get_running_loop().call_later
        while data := await reader.read(1 << 20):
            if era == len(self.made):
                self.moment += 1
                if cut := self.cuts.get(self.moment):
                    self._begin(cut)
                else:
                    later(self.delay, lambda data=data: to.is_closing() or to.write(data))
        if era == len(self.made):
            later(self.delay, to.close)
            await asyncio.sleep(2 * self.delay)
            await to.wait_closed()

    def _begin(self, cut: Cut) -> None:
        self.made.append(cut)
        self._down_until = time.monotonic() + cut.seconds
        if not cut.silent:
            for end in self._open:
                end.transport.abort()


@contextmanager
def relaying(relay: Relay) -> Iterator[Relay]:
    port = socket.create_server(("127.0.0.1", 0))
    port.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    relay.address, stop = Address(*port.getsockname()), threading.Event()

    async def serve() -> None:
        server = await asyncio.start_server(relay.connect, sock=port, limit=1 << 20)
        await asyncio.to_thread(stop.wait)
        server.close()

    thread = threading.Thread(target=asyncio.run, args=[serve()], daemon=True)
    thread.start()
    try:
        yield relay
    finally:
        stop.set()
        thread.join()
