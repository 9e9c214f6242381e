"""Settings of the interpreter and the allocator, for serving large and small requests side by side."""

import ctypes
import platform
import sys

_SWITCH_INTERVAL_S = 0.0005
_M_MMAP_THRESHOLD = -3


def share_the_gil() -> None:
    """After each system call, the event loop and the engine wait an interval for a busy thread."""
    sys.setswitchinterval(_SWITCH_INTERVAL_S)


def return_large_blocks() -> None:
    """Once glibc has freed a large block it keeps later ones for reuse, in each thread's arena apart."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).mallopt(_M_MMAP_THRESHOLD, 2**20)
