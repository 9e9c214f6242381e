"""Why llama.cpp sees no GPU, and the command that mends it."""

import os
import platform
import shutil
from dataclasses import dataclass
from pathlib import Path

_VENDORS = {"0x10de": "NVIDIA", "0x1002": "AMD", "0x8086": "Intel"}
_DISPLAY_CLASS = "0x03"
_VULKAN_PACKAGES = "apt install libvulkan-dev glslc spirv-headers mesa-vulkan-drivers"


@dataclass(frozen=True)
class Host:
    """What the operating system says, whatever llama.cpp was built for."""

    vendors: frozenset[str] = frozenset()
    has_nvidia_driver: bool = False
    has_cuda_toolkit: bool = False
    hidden_by: str | None = None
    """A variable that is set to hide devices."""
    render_nodes: tuple[bool, ...] = ()
    """For each /dev/dri/renderD*, whether this user may open it."""

    @classmethod
    def here(cls, root: Path = Path("/")) -> "Host":
        cards = [
            path.parent
            for path in root.glob("sys/bus/pci/devices/*/class")
            if path.read_text().startswith(_DISPLAY_CLASS)
        ]
        vendors = {_VENDORS.get((card / "vendor").read_text().strip()) for card in cards}
        # Under WSL, and in some sandboxes, the bus shows no card.
        has_driver = (root / "dev/nvidiactl").exists() or (root / "usr/lib/wsl/lib/libcuda.so").exists()
        vendors.add("NVIDIA" if has_driver else None)
        vendors.add("Apple" if (platform.system(), platform.machine()) == ("Darwin", "arm64") else None)
        variables = ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES", "GGML_VK_VISIBLE_DEVICES")
        return cls(
            frozenset(filter(None, vendors)),
            has_driver,
            bool(shutil.which("nvcc")) or (root / "usr/local/cuda/bin/nvcc").exists(),
            next((name for name in variables if name in os.environ), None),
            tuple(os.access(node, os.R_OK | os.W_OK) for node in root.glob("dev/dri/renderD*")),
        )


def why_no_gpu(host: Host, backends: list[str], errors: list[str]) -> list[str]:
    """`errors` are those that the backends logged as they looked for devices."""
    notes = [_advice(vendor, host, backends) for vendor in sorted(host.vendors)]
    if notes and host.hidden_by:
        notes.append(f"{host.hidden_by} is set, and may hide it: unset {host.hidden_by}")
    return (notes or ["No GPU was found on this machine."]) + [f"llama.cpp says: {error}" for error in errors]


def _advice(vendor: str, host: Host, backends: list[str]) -> str:
    unused = f"The {vendor} GPU is not used"
    if vendor == "Apple":
        return f"{unused}, as llama.cpp has no Metal. Run: CMAKE_ARGS=-DGGML_METAL=on make run"
    if vendor == "NVIDIA":
        if not host.has_nvidia_driver:
            return (
                f"{unused}, as its driver is not loaded. Install it, until nvidia-smi lists the card. "
                "In a container: docker run --gpus all"
            )
        if "CUDA" in backends:
            return f"{unused}, as CUDA cannot open it. nvidia-smi must show a CUDA version as new as nvcc's."
        toolkit = "" if host.has_cuda_toolkit else "Install the CUDA toolkit. "
        return (
            f"{unused}, as llama.cpp was built without CUDA. {toolkit}Run: CMAKE_ARGS=-DGGML_CUDA=on make run"
        )
    if not {"Vulkan", "ROCm", "SYCL"} & set(backends):
        return (
            f"{unused}, as llama.cpp was built without Vulkan. "
            f"Run: {_VULKAN_PACKAGES} && CMAKE_ARGS=-DGGML_VULKAN=on make run"
        )
    if not host.render_nodes:
        return f"{unused}, as /dev/dri is missing. In a container: docker run --device /dev/dri"
    if not any(host.render_nodes):
        return (
            f"{unused}, as this user may not open /dev/dri. Run, and log in again: usermod -aG render $USER"
        )
    return f"{unused}, as no driver offers it. Run: apt install mesa-vulkan-drivers"
