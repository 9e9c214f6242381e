"""`llamarelay device`."""

import ipaddress
import logging
import signal
import socket
import sys

from shared.errors import StartupError
from shared.settings import DeviceSettings
from worker.llama import ggml, lender
from worker.llama.devices import choose, local_devices, pointer_of
from worker.llama.resources import usable_cores
from worker.llama.spinning import adaptive_spinning
from worker.models import cache

logger = logging.getLogger(__name__)

_DANGER = "llama.cpp's RPC protocol has no authentication, so whoever reaches the port can run code here"


def device(settings: DeviceSettings) -> None:
    host = _address(settings)
    gpus = choose(local_devices(settings.device), settings.device)
    pointers = [pointer_of(gpu) for gpu in gpus] or [ggml.device_by_type(ggml.CPU)]
    limit = None if settings.gpu_memory_mb is None else int(settings.gpu_memory_mb * 10**6)
    offers = {ggml.properties(each).name.decode(): lender.offer(each, limit) for each in pointers}
    folder = settings.weights_dir or cache.root() / "lent"
    try:
        lender.keep_weights_in(folder)
    except OSError as error:
        raise StartupError(f"cannot keep weights in {folder}: {error.strerror}. Set --weights-dir") from None
    threads = settings.threads or usable_cores()
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit())
    with adaptive_spinning(threads):
        server, port = lender.start_server(host, settings.port, pointers, threads, folder)
        lent = ", ".join(f"{free // 10**6} MB of {name}" for name, free in offers.items())
        logger.info("lending %s on %s:%d", lent, host, port)
        server.join()
    raise StartupError("llama.cpp's RPC server has stopped")


def _address(settings: DeviceSettings) -> str:
    try:
        host = socket.gethostbyname(settings.host)
    except (OSError, UnicodeError):
        raise StartupError(f"--host {settings.host} has no IPv4 address, and llama.cpp needs one") from None
    if not ipaddress.ip_address(host).is_loopback:
        if not settings.allow_remote:
            raise StartupError(
                f"--host {settings.host} is not loopback, and {_DANGER}. "
                "Use an SSH tunnel, or on a private link add --allow-remote."
            )
        logger.warning("%s. Use %s only on a private link", _DANGER, host)
    return host
