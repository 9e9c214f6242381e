"""The worker's side of llama.cpp's RPC backend: reach lent devices, and notice when one is lost.

llama.cpp waits for a lent device without any limit, and no call to it can be interrupted.
"""

import contextlib
import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from ctypes import c_char_p, c_void_p
from typing import TypeVar

import psutil

from shared.errors import StartupError
from worker.llama import ggml, log

logger = logging.getLogger(__name__)

_PROBE_INTERVAL_S = 1.0
T = TypeVar("T")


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
        return _within(timeout_s, ask)
    except TimeoutError:
        raise StartupError(
            f"--rpc {endpoint} has not answered in {timeout_s:g} s. It serves one worker at a time, so "
            "another may have it. Or it is frozen, or a firewall drops the connection."
        ) from None


@contextlib.contextmanager
def watching(pointers: Sequence[tuple[str, int]], timeout_s: float) -> Iterator[None]:
    """Ends the process when a device stops answering, so that the worker's jobs move to another.

    A probe takes its turn on the worker's own connection. So it needs no second port, passes through any
    tunnel, and also finds a device that was lost while the worker was idle.
    """
    stop = threading.Event()

    peers = {_peer(endpoint): endpoint for endpoint, _ in pointers}

    def name_the_lost() -> None:
        """llama.cpp aborts when a connection breaks, and does not say which."""
        sockets = psutil.Process().net_connections("tcp4")
        connected = {tuple(each.raddr) for each in sockets if each.status == psutil.CONN_ESTABLISHED}
        for peer in peers.keys() - connected:
            logger.critical("lost the connection to the device at %s", peers[peer])

    watchers = [
        threading.Thread(target=_watch, args=(*each, timeout_s, stop), name="rpc-watch", daemon=True)
        for each in pointers
    ]
    log.abort_listeners.append(name_the_lost)
    for watcher in watchers:
        watcher.start()
    try:
        yield
    finally:
        stop.set()
        for watcher in watchers:
            watcher.join()
        log.abort_listeners.remove(name_the_lost)


def _peer(endpoint: str) -> tuple[str, int]:
    host, _, port = endpoint.rpartition(":")
    return socket.gethostbyname(host), int(port)


def _watch(endpoint: str, pointer: int, timeout_s: float, stop: threading.Event) -> None:
    while not stop.wait(_PROBE_INTERVAL_S):
        try:
            _within(timeout_s, lambda: ggml.properties(pointer))
        except TimeoutError:
            logger.critical(
                "the device at %s has not answered in %g s. If it is only slow, raise --rpc-timeout",
                endpoint,
                timeout_s,
            )
            os._exit(1)


def _within(timeout_s: float, call: Callable[[], T]) -> T:
    """In a daemon thread, since an executor's would hold up the process's exit for ever."""
    result: Future[T] = Future()

    def run() -> None:
        try:
            result.set_result(call())
        except Exception as error:
            result.set_exception(error)

    threading.Thread(target=run, name="rpc-call", daemon=True).start()
    return result.result(timeout_s)
