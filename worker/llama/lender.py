"""The other side of llama.cpp's RPC backend: lend this machine's devices to a worker."""

import ctypes
import logging
import re
import shutil
import socket
import stat
import threading
from ctypes import POINTER, c_char_p, c_size_t, c_void_p
from pathlib import Path
from typing import Any

import psutil

from shared.errors import StartupError
from worker.llama import ggml, log
from worker.llama.resources import usable_memory

logger = logging.getLogger(__name__)

_GET_MEMORY = ctypes.CFUNCTYPE(None, c_void_p, POINTER(c_size_t), POINTER(c_size_t))
_GET_MEMORY_INDEX = 2  # Among the functions with which a ggml_backend_device begins.
_SAVED = re.compile(r"saved to '.*/([0-9a-f]{16})'$")
_LEAST_FREE_DISK_BYTES = 1 << 30
# In seconds and probes. A worker whose machine has vanished is dropped after half a minute.
_KEEPALIVE = {"TCP_KEEPIDLE": 10, "TCP_KEEPALIVE": 10, "TCP_KEEPINTVL": 5, "TCP_KEEPCNT": 4}

_callbacks: list[Any] = []  # ggml calls them for as long as the process lives.


def offer(device: int, limit_bytes: int | None) -> int:
    """Makes a device tell a worker how much it may have, and returns that. ggml's CPU calls all RAM free."""
    is_cpu = ggml.properties(device).type == ggml.CPU
    functions = ctypes.cast(device, POINTER(c_void_p))
    original = _GET_MEMORY(functions[_GET_MEMORY_INDEX])

    def get_memory(pointer: int, free: Any, total: Any) -> None:
        original(pointer, free, total)
        if is_cpu:
            free[0] = usable_memory()
        if limit_bytes is not None:
            free[0] = min(free[0], limit_bytes)

    _callbacks.append(_GET_MEMORY(get_memory))
    functions[_GET_MEMORY_INDEX] = ctypes.cast(_callbacks[-1], c_void_p)
    free = c_size_t()
    get_memory(device, ctypes.pointer(free), ctypes.pointer(c_size_t()))
    return free.value


def keep_weights_in(folder: Path) -> None:
    """llama.cpp writes each large tensor to a file, and later trusts the file even if it was cut short.

    So one that was written whole is made read-only, and any other is removed.
    """
    folder.mkdir(parents=True, exist_ok=True)
    for path in folder.glob("[0-9a-f]" * 16):
        if path.stat().st_mode & stat.S_IWUSR:
            path.unlink()

    def seal(line: str) -> None:
        if not (saved := _SAVED.search(line)) or not (path := folder / saved[1]).exists():
            return
        if shutil.disk_usage(folder).free < _LEAST_FREE_DISK_BYTES:
            logger.warning("the disk of %s is nearly full, so a tensor is not kept", folder)
            path.unlink()
        else:
            path.chmod(0o400)

    log.listeners.append(seal)


def start_server(
    host: str, port: int, devices: list[int], threads: int, folder: Path
) -> tuple[threading.Thread, int]:
    """Returns once it listens, with its port. llama.cpp cannot stop a server, so it ends with the process."""
    serve = ggml.rpc_function("start_server", None, c_char_p, c_char_p, c_size_t, c_size_t, POINTER(c_void_p))
    try:  # llama.cpp would not say why it cannot.
        with socket.create_server((host, port)) as probe:
            port = probe.getsockname()[1]
    except OSError as error:
        raise StartupError(f"cannot listen on {host}:{port}: {error.strerror}") from None
    pointers = (c_void_p * len(devices))(*devices)
    arguments = f"{host}:{port}".encode(), bytes(folder), threads, len(devices), pointers
    thread = threading.Thread(target=serve, args=arguments, name="rpc-server", daemon=True)
    thread.start()
    while thread.is_alive():
        for each in psutil.Process().net_connections("tcp4"):
            if each.status == psutil.CONN_LISTEN and each.laddr.port == port:
                _keep_alive(each.fd)
                return thread, port
        thread.join(0.01)
    raise StartupError("llama.cpp's RPC server did not start")


def _keep_alive(listener_fd: int) -> None:
    """The server would wait for a dead worker for ever, and take no other. Connections inherit this."""
    with socket.fromfd(listener_fd, socket.AF_INET, socket.SOCK_STREAM) as listener:
        listener.setsockopt(socket.SOL_SOCKET, socket.SO_KEEPALIVE, 1)
        for name, value in _KEEPALIVE.items():
            if hasattr(socket, name):  # Linux and macOS each have their own name for the first.
                listener.setsockopt(socket.IPPROTO_TCP, getattr(socket, name), value)
