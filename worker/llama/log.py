"""llama.cpp's log, which is one for the whole process, and its last words before an abort."""

import ctypes
import logging
import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field

import llama_cpp

logger = logging.getLogger(__name__)

_LEVELS = {3: logging.WARNING, 4: logging.ERROR}
# llama.cpp warns of these, but they are how the engine works, or it has mended them itself.
_ROUTINE = re.compile(
    r"failed to find a memory slot|n_ctx_seq \(\d+\) [<>] n_ctx_train|Using metadata override"
    r"|control-looking token|attribute to USER_DEFINED|from EOG list|unused tensor|using full-size SWA"
    r"|tensor overrides to CPU are used with mmap|recv returned 0"
    r"|non-consecutive token position|Qwen-VL models require|if you encounter problems|more info: https"
    r"|not divisible by \d+|falling back to|fallback quantization|Attention over K/V rows"
)


@dataclass
class Transcript:
    """What llama.cpp said during some calls."""

    lines: list[str] = field(default_factory=list)
    errors: list[str] = field(default_factory=list)

    @property
    def cause(self) -> str:
        """The first error. Later ones only echo it."""
        return self.errors[0] if self.errors else "it gave no reason"


_transcript: ContextVar[Transcript | None] = ContextVar("transcript", default=None)
listeners: list[Callable[[str], None]] = []
"""Each is called with every line, in the thread that llama.cpp writes it from."""
abort_listeners: list[Callable[[], None]] = []


@contextmanager
def transcript() -> Iterator[Transcript]:
    """Holds this thread's errors back, so that an exception can carry the cause in place of the log."""
    said = Transcript()
    token = _transcript.set(said)
    try:
        yield said
    finally:
        _transcript.reset(token)
    _log_errors(said)


def listen(library: ctypes.CDLL) -> None:
    llama_cpp.llama_log_set(on_line, ctypes.c_void_p())
    library.ggml_set_abort_callback(_on_abort)


def _log_errors(said: Transcript) -> None:
    for line in said.errors:
        logger.error("llama.cpp: %s", line)


@llama_cpp.llama_log_callback  # type: ignore[untyped-decorator]
def on_line(ggml_level: int, text: bytes, _: object) -> None:
    line = " ".join(text.decode(errors="replace").split())
    if len(line) <= 1:  # A progress dot.
        return
    level = _LEVELS.get(ggml_level, logging.DEBUG)
    if level == logging.WARNING and _ROUTINE.search(line):
        level = logging.DEBUG
    if said := _transcript.get():
        said.lines.append(line)
        if level == logging.ERROR:
            said.errors.append(line)
            level = logging.DEBUG
    logger.log(level, "llama.cpp: %s", line)
    for listener in listeners:
        listener(line)


@ctypes.CFUNCTYPE(None, ctypes.c_char_p)  # type: ignore[untyped-decorator]
def _on_abort(message: bytes) -> None:
    if said := _transcript.get():
        _log_errors(said)
    logger.critical("llama.cpp aborts: %s", message.decode(errors="replace").rpartition("/src/")[2])
    for listener in abort_listeners:
        listener()
