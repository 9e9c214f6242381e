"""The parts of ggml's C interface that the bindings leave out."""

import ctypes
import functools
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_void_p
from typing import Any

import llama_cpp

from shared.errors import StartupError
from worker.llama import log

CPU, GPU, INTEGRATED_GPU = 0, 1, 2

# A lookup in libllama also finds ggml's functions. The bindings' own handle opens a second ggml, and
# under LLAMA_CPP_LIB_PATH that is another build, with other devices.
library = llama_cpp.llama_cpp._lib


class Properties(ctypes.Structure):
    _fields_ = (
        ("name", c_char_p),
        ("description", c_char_p),
        ("free", c_size_t),
        ("total", c_size_t),
        ("type", c_int),
        ("bus_id", c_char_p),
        ("capabilities", ctypes.c_bool * 16),
    )


class BufferOverride(ctypes.Structure):
    """Tensors whose names match go to this type of buffer. An empty one ends a list of them."""

    _fields_ = (("pattern", c_char_p), ("buffer_type", c_void_p))


def _function(name: str, result: Any, *arguments: Any) -> Any:
    return ctypes.CFUNCTYPE(result, *arguments)((f"ggml_backend_{name}", library))


backend_count = _function("reg_count", c_size_t)
backend_at = _function("reg_get", c_void_p, c_size_t)
backend_name = _function("reg_name", c_char_p, c_void_p)
device_count = _function("reg_dev_count", c_size_t, c_void_p)
device_at = _function("reg_dev_get", c_void_p, c_void_p, c_size_t)
device_name = _function("dev_name", c_char_p, c_void_p)
device_type = _function("dev_type", c_int, c_void_p)
device_by_type = _function("dev_by_type", c_void_p, c_int)
cpu_buffer_type = _function("cpu_buffer_type", c_void_p)
_get_properties = _function("dev_get_props", None, c_void_p, POINTER(Properties))
_backend_by_name = _function("reg_by_name", c_void_p, c_char_p)
_procedure = _function("reg_get_proc_address", c_void_p, c_void_p, c_char_p)


@functools.cache
def start() -> log.Transcript:
    """Returns what the backends said as they looked for devices, such as that a driver is too old."""
    log.listen(library)
    with log.transcript() as said:
        llama_cpp.llama_backend_init()
        backend_count()
    return said


def backends() -> dict[str, int]:
    """The backends that the build has, by name."""
    start()
    return {backend_name(each).decode(): each for each in map(backend_at, range(backend_count()))}


def devices_of(backend: int) -> list[int]:
    return [device_at(backend, index) for index in range(device_count(backend))]


def properties(device: int) -> Properties:
    found = Properties()
    _get_properties(device, found)
    return found


def lacks(part: str, flag: str) -> str:
    return (
        f"this build of llama.cpp lacks {part}. `make run` rebuilds it. With pip: CMAKE_ARGS={flag} "
        f"pip install --force-reinstall --no-deps --no-cache-dir llama-cpp-python=={llama_cpp.__version__}"
    )


def rpc_function(name: str, result: Any, *arguments: Any) -> Any:
    start()
    if not (backend := _backend_by_name(b"RPC")):
        raise StartupError(lacks("RPC, which joins machines", "-DGGML_RPC=ON"))
    return ctypes.CFUNCTYPE(result, *arguments)(_procedure(backend, f"ggml_backend_rpc_{name}".encode()))
