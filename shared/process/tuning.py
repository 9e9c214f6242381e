"""Settings of the interpreter and the allocator, for serving large and small requests side by side."""

import asyncio
import ctypes
import platform
import sys

_SWITCH_INTERVAL_S = 0.0005
_M_MMAP_THRESHOLD = -3
_TRIM_EVERY_S = 1.0
_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None


def share_the_gil() -> None:
    """After each system call, the event loop and the engine wait an interval for a busy thread."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)


def return_large_blocks() -> None:
    """Once glibc has freed a large block it keeps later ones for reuse, in each thread's arena apart."""
    if _GLIBC:
        _GLIBC.mallopt(_M_MMAP_THRESHOLD, 2**20)


async def return_free_pages() -> None:
    """Unasked, glibc returns only the end of an arena, so each thread would keep the most it has used."""
    while _GLIBC:
        await asyncio.sleep(_TRIM_EVERY_S)
        await asyncio.to_thread(_GLIBC.malloc_trim, 0)
