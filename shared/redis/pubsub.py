"""One pub/sub connection for a whole process, which says when it may have lost messages.

redis-py's own PubSub reconnects without telling, and a cancelled subscribe closes the socket under all
other subscribers. Here callers only queue commands, and one task owns the socket.
"""

import asyncio
import logging
import time
from collections.abc import Callable
from dataclasses import dataclass

from redis.asyncio.connection import AbstractConnection
from redis.exceptions import ConnectionError, RedisError, ResponseError

from shared.redis.connection import describe
from shared.redis.requirements import refused_subscription
from shared.redis.scripts import Scripts

logger = logging.getLogger(__name__)

_RECONNECT_S = 0.1
_RECONNECT_IF_REFUSED_S = 1

Listener = Callable[[bytes | None], None]
"""Gets each message, and None when it is subscribed again after a break."""


@dataclass(slots=True)
class _Subscription:
    listener: Listener
    confirmed: asyncio.Future[bool]


class Subscriber:
    def __init__(self, scripts: Scripts) -> None:
        self.refusal: str | None = None
        """What Redis does not allow, until it next confirms a subscription."""
        self._scripts = scripts
        self._silence_s = scripts.timers.silence_s
        self._pool = scripts.redis.connection_pool
        self._subscriptions: dict[str, _Subscription] = {}
        self._commands: list[tuple[str, ...]] = []
        self._has_commands = asyncio.Event()
        self._heard_at = 0.0
        self._connected = False

    def subscribe(self, channel: str, listener: Listener) -> asyncio.Future[bool]:
        """The result is True once Redis has confirmed, or False if it refuses or cannot be reached."""
        confirmed = asyncio.get_running_loop().create_future()
        self._subscriptions[channel] = _Subscription(listener, confirmed)
        self._send("SUBSCRIBE", channel)
        return confirmed

    def unsubscribe(self, channel: str) -> None:
        """Nobody waits for this, so it travels with the next command, which is a ping at the latest."""
        del self._subscriptions[channel]
        if self._connected:
            self._commands.append(("UNSUBSCRIBE", channel))

    async def run(self) -> None:
        while True:
            connection = self._pool.make_connection()
            try:
                await self._serve(connection)
            except* (RedisError, OSError) as errors:
                self._note_break(errors.exceptions[0])
            finally:
                await connection.disconnect(nowait=True)
            await asyncio.sleep(_RECONNECT_IF_REFUSED_S if self.refusal else _RECONNECT_S)

    def _send(self, *command: str) -> None:
        if self._connected:
            self._commands.append(command)
            self._has_commands.set()

    def _note_break(self, error: Exception) -> None:
        is_refused = isinstance(error, ResponseError)
        if is_refused and not self.refusal:
            self.refusal = refused_subscription(error)
            logger.warning("Redis %s", self.refusal)
        elif self._connected and not is_refused:
            logger.warning("lost the pub/sub connection: %s", describe(error))
        # A failed connect means that Redis is down. A broken connection alone fails no subscriber.
        if is_refused or not self._connected:
            for subscription in self._subscriptions.values():
                if not subscription.confirmed.done():
                    subscription.confirmed.set_result(False)
        self._connected = False

    async def _serve(self, connection: AbstractConnection) -> None:
        await connection.connect()
        await connection.send_command("PING")
        await connection.read_response()
        # From here on `_ping` keeps the time. redis-py's own write timeout can swallow a cancellation.
        connection.socket_timeout = None
        self._connected, self._heard_at = True, time.monotonic()
        self._commands = [("SUBSCRIBE", channel) for channel in self._subscriptions]
        self._has_commands.set()
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._write(connection))
            tasks.create_task(self._read(connection))
            # The pings keep the block open. A child that fails while the group exits leaves this task
            # marked as cancelled, and before Python 3.11.3 its next timeout would then end it.
            await self._ping()

    async def _write(self, connection: AbstractConnection) -> None:
        while await self._has_commands.wait():
            self._has_commands.clear()
            commands, self._commands = self._commands, []
            if not connection.is_connected:
                raise ConnectionError("closed")  # A send would connect again, with no subscriptions.
            await connection.send_packed_command(connection.pack_commands(commands), check_health=False)

    async def _read(self, connection: AbstractConnection) -> None:
        while True:
            reply = await connection.read_response(push_request=True)
            self._heard_at = time.monotonic()
            if self.refusal and isinstance(reply, list) and reply[0] == b"subscribe":
                self.refusal = None
            if isinstance(reply, list) and (subscription := self._subscriptions.get(reply[1].decode())):
                if reply[0] == b"message":
                    subscription.listener(reply[2])
                elif reply[0] == b"subscribe" and subscription.confirmed.done():
                    subscription.listener(None)
                elif reply[0] == b"subscribe":
                    subscription.confirmed.set_result(True)

    async def _ping(self) -> None:
        """Neither a half-open connection nor a demoted primary raises an error, so this checks for both."""
        connected_at = time.monotonic()
        while time.monotonic() - self._heard_at < self._silence_s:
            if self._scripts.demoted_at > connected_at:
                raise ConnectionError("the server has become a replica")
            self._send("PING")
            await asyncio.sleep(self._silence_s / 3)
        raise ConnectionError(f"no answer for {self._silence_s:g} s")
