"""What this process may use of its machine. In a container that is less than the machine has."""

import math
import os
import re
import subprocess
import sys
from pathlib import Path

import psutil

_CGROUP = Path("/sys/fs/cgroup")
_DEVICES = Path("/sys/devices")


def usable_cores(cgroup: Path = _CGROUP, devices: Path = _DEVICES) -> int:
    """llama.cpp's threads wait for each other by spinning, so one too many is far worse than one too few."""
    cores = _performance_cores(devices) or psutil.cpu_count(logical=False) or os.cpu_count() or 1
    if hasattr(os, "sched_getaffinity"):
        cores = min(cores, len(os.sched_getaffinity(0)))
    quota = _numbers(cgroup / "cpu.max") or (
        _numbers(cgroup / "cpu/cpu.cfs_quota_us") + _numbers(cgroup / "cpu/cpu.cfs_period_us")
    )
    if len(quota) == 2:
        cores = min(cores, max(1, math.floor(quota[0] / quota[1])))
    return cores


def usable_memory(cgroup: Path = _CGROUP) -> int:
    limits = _numbers(cgroup / "memory.max") + _numbers(cgroup / "memory/memory.limit_in_bytes")
    held = _held_bytes(cgroup / "memory.stat") or _held_bytes(cgroup / "memory/memory.stat")
    return min([psutil.virtual_memory().available, *(max(limit - held, 0) for limit in limits)])


def _held_bytes(stat: Path) -> int:
    """What a container's processes have taken. Cached files do not count, as the kernel can drop them."""
    try:
        return sum(map(int, re.findall(r"(?m)^(?:anon|total_rss) (\d+)$", stat.read_text())))
    except OSError:
        return 0


def _performance_cores(devices: Path) -> int:
    """0 where all cores are alike. An efficiency core would hold the others up at every barrier."""
    if sys.platform == "darwin":
        asked = subprocess.run(["/usr/sbin/sysctl", "-n", "hw.perflevel0.physicalcpu"], capture_output=True)
        return int(asked.stdout or 0)
    try:  # Linux lists them on Intel's hybrid chips, as "0-11,16".
        spans = [span.split("-") for span in (devices / "cpu_core/cpus").read_text().strip().split(",")]
        cpus = {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}
        topologies = [
            devices / f"system/cpu/cpu{cpu}/topology" for cpu in cpus & set(os.sched_getaffinity(0))
        ]
        return len({(each / "thread_siblings_list").read_text() for each in topologies})
    except (OSError, ValueError):
        return 0


def _numbers(path: Path) -> list[int]:
    """Leaves out "max" and -1, which both mean no limit."""
    try:
        return [int(word) for word in path.read_text().split() if word.isdigit()]
    except OSError:
        return []
