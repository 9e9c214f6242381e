"""The worker's side of llama.cpp's RPC backend: reach lent devices, and notice when one is lost.

llama.cpp waits for a lent device without any limit, and no call to it can be interrupted.
"""

import logging
import os
import socket
import threading
import time
from collections.abc import Sequence
from concurrent.futures import wait
from ctypes import c_char_p, c_void_p

import psutil

from shared.errors import StartupError
from shared.process.threads import in_daemon_thread
from worker.llama import ggml, log

logger = logging.getLogger(__name__)

_PROBE_INTERVAL_S = 1.0
_STARTING_FACTOR = 10  # A lent CPU may need minutes for the warm-up.
_BATCH_FACTOR = 4  # A batch deep in a long context is slower than the warm-up's.


def distinct(endpoints: Sequence[str]) -> list[str]:
    """A device under two names would count twice, and its second connection would wait for the first."""
    by_peer: dict[tuple[str, int], str] = {}
    for endpoint in endpoints:
        by_peer.setdefault(_peer(endpoint), endpoint)
    return list(by_peer.values())


def connect(endpoint: str, timeout_s: float) -> list[tuple[int, ggml.Properties]]:
    """The devices that one machine lends."""
    add_server = ggml.rpc_function("add_server", c_void_p, c_char_p)

    def ask() -> list[tuple[int, ggml.Properties]]:
        with log.transcript() as said:
            backend = add_server(endpoint.encode())
            found = [(each, ggml.properties(each)) for each in ggml.devices_of(backend)] if backend else []
            if not found or said.errors:
                raise StartupError(
                    f"cannot use --rpc {endpoint} ({said.cause}). "
                    "Start `llamarelay device` there, in the same version as here."
                )
        return found

    try:
        return in_daemon_thread(ask, "rpc-call").result(timeout_s)
    except TimeoutError:
        raise StartupError(
            f"--rpc {endpoint} has not answered in {timeout_s:g} s. It serves one worker at a time, so "
            "another may have it. Or it is frozen, or a firewall drops the connection."
        ) from None


class Watch:
    """Ends the process when a device stops answering, so that the worker's jobs move to another.

    A probe takes its turn on the worker's own connection. So it needs no second port, passes through any
    tunnel, and also finds a device that was lost while the worker was idle. But it waits behind a batch.
    """

    def __init__(self, devices: Sequence[tuple[str, int]], timeout_s: float) -> None:
        """`devices` are endpoints and pointers."""
        self._timeout_s = timeout_s
        self._limit_s = _STARTING_FACTOR * timeout_s
        self._endpoints = {_peer(endpoint): endpoint for endpoint, _ in devices}
        self._stop = threading.Event()
        self._threads = [
            threading.Thread(target=self._probe, args=device, name="rpc-watch", daemon=True)
            for device in devices
        ]
        log.abort_listeners.append(self._name_the_lost)
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._stop.set()
        for thread in self._threads:
            thread.join()
        log.abort_listeners.remove(self._name_the_lost)

    def tighten(self, warm_up_s: float) -> None:
        """Call this once it is known how long the largest batch takes."""
        self._limit_s = max(self._timeout_s, _BATCH_FACTOR * warm_up_s)

    def _probe(self, endpoint: str, pointer: int) -> None:
        while not self._stop.wait(_PROBE_INTERVAL_S):
            answer = in_daemon_thread(lambda: ggml.properties(pointer), "rpc-call")
            asked = time.monotonic()
            while not wait([answer], _PROBE_INTERVAL_S).done:
                if (silence_s := time.monotonic() - asked) >= self._limit_s:
                    logger.critical(
                        "the device at %s has not answered in %.0f s. If it is slow, raise --rpc-timeout",
                        endpoint,
                        silence_s,
                    )
                    os._exit(1)

    def _name_the_lost(self) -> None:
        """llama.cpp aborts when a connection breaks, and does not say which."""
        sockets = psutil.Process().net_connections("tcp4")
        connected = {tuple(each.raddr) for each in sockets if each.status == psutil.CONN_ESTABLISHED}
        for peer in self._endpoints.keys() - connected:
            logger.critical("lost the connection to the device at %s", self._endpoints[peer])


def _peer(endpoint: str) -> tuple[str, int]:
    host, _, port = endpoint.rpartition(":")
    try:
        return socket.gethostbyname(host), int(port)
    except (OSError, UnicodeError):
        raise StartupError(f"cannot use --rpc {endpoint}: {host} has no IPv4 address") from None
