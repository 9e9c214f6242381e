"""Runs work on users' schemas and pictures in a child process, which has a limit on memory and can be killed.

A thread would not do: native code cannot be interrupted, a failed allocation or a full stack in it
aborts the process, and Python code would hold the GIL against the event loop and the engine.
"""

import atexit
import contextlib
import os
import resource
import signal
import subprocess
import sys
import threading
import time
import traceback
from collections import defaultdict
from collections.abc import Callable
from multiprocessing.connection import Connection, Pipe
from typing import Any, Generic, NamedTuple, TypeVar

import psutil

from shared.errors import RelayError
from shared.limits.budget import Budget, OverBudget, budgeted, charge, checkpoint, remaining_s

T = TypeVar("T")

MAX_WALL_S = 120.0
"""For a child that is stopped or starved, and so never uses up its CPU time."""
_MAX_IDLE_CHILDREN = 2
_POLL_S = 0.02
# Work that passes no checkpoint is killed this long after its budget has run out.
_GRACE_S = 0.2
# A failed allocation aborts, and a full stack faults. Any other signal came from outside.
_OUTCOMES: dict[int, str] = {
    signal.SIGPROF: "time",
    signal.SIGABRT: "memory",
    signal.SIGSEGV: "memory",
    signal.SIGBUS: "memory",
}


class Done(NamedTuple, Generic[T]):
    result: T
    cpu_s: float


class Cap(NamedTuple):
    """The most memory for one kind of work."""

    memory_mb: int
    subject: str
    idle_mb: int = 64
    """A child that is larger after its work is not kept."""


SCHEMAS = Cap(128, "a schema or a grammar", idle_mb=48)


class _Child:
    def __init__(self, cap: Cap) -> None:
        self._cap = cap
        self.pipe, theirs = Pipe()
        with theirs:
            program = f"from {__name__} import serve; serve({theirs.fileno()}, {cap.memory_mb})"
            self.process = subprocess.Popen(
                [sys.executable, "-P", "-c", program],
                env=os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # Ctrl-C must not end it under a request that may still finish.
            )

    def ask(self, *request: Any) -> tuple[str, Any, float]:
        deadline = threading.Timer(MAX_WALL_S, self.process.kill)
        deadline.daemon = True
        deadline.start()
        try:
            self.pipe.send(request)
            while not self.pipe.poll(_POLL_S):
                checkpoint()
            answer: tuple[str, Any, float] = self.pipe.recv()
        except (EOFError, OSError):
            status = self.process.wait()
            if status >= 0:
                return "failed", f"it exited with status {status}", 0
            return _OUTCOMES.get(-status, "killed"), None, 0
        finally:
            deadline.cancel()
        return answer

    def is_bloated(self) -> bool:
        """Python and Rust keep much of the memory that they have once needed."""
        try:
            return bool(psutil.Process(self.process.pid).memory_info().rss > self._cap.idle_mb * 2**20)
        except psutil.Error:
            return True

    def kill(self) -> None:
        self.process.kill()
        self.process.wait()
        self.pipe.close()


_idle: dict[Cap, list[_Child]] = defaultdict(list)
"""Callers limit their own number, and so that of the busy children."""


@budgeted()
def call(function: Callable[..., T], *arguments: Any, cap: Cap = SCHEMAS) -> Done[T]:
    """Runs under the caller's budget, but leaves it to the caller to charge a success to that."""
    checkpoint()
    child, is_reusable = _take_child(cap), False
    try:
        outcome, result, cpu_s = child.ask(function, arguments, remaining_s())
        is_reusable = outcome in ("done", "stopped") and not (cpu_s > _POLL_S and child.is_bloated())
    finally:
        if is_reusable and len(_idle[cap]) < _MAX_IDLE_CHILDREN:
            _idle[cap].append(child)
        else:
            child.kill()
    if outcome == "failed":
        raise RuntimeError(f"the process for {cap.subject} failed: {result}")
    if outcome == "killed":
        message = f"The process for {cap.subject} was killed, or hung for {MAX_WALL_S:g} s. Try again."
        raise RelayError(503, message, code="process_killed", retry_after_s=1)
    if outcome == "memory":
        raise OverBudget(f"{cap.memory_mb} MB of memory for {cap.subject}")
    if outcome != "done":
        charge(remaining_s() + _GRACE_S)
    return Done(result, cpu_s)


def _take_child(cap: Cap) -> _Child:
    while True:
        try:
            child = _idle[cap].pop()
        except IndexError:
            return _Child(cap)
        if child.process.poll() is None:
            return child
        child.kill()


@atexit.register
def _kill_idle_children() -> None:
    for children in _idle.values():
        while children:
            children.pop().kill()


def serve(descriptor: int, memory_mb: int) -> None:
    """The child's life. It ends when its parent does, which closes the pipe."""
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with contextlib.suppress(ValueError):  # macOS has no such limit, and a stricter one may be set.
        resource.setrlimit(resource.RLIMIT_DATA, (memory_mb * 2**20,) * 2)
    with Connection(descriptor) as pipe, contextlib.suppress(EOFError):
        while True:
            function, arguments, limit_s = pipe.recv()
            started = time.process_time()
            signal.setitimer(signal.ITIMER_PROF, max(limit_s, 0) + _GRACE_S)
            outcome, result = _attempt(function, arguments, Budget(limit_s))
            signal.setitimer(signal.ITIMER_PROF, 0)
            pipe.send((outcome, result, time.process_time() - started))


def _attempt(function: Callable[..., Any], arguments: tuple[Any, ...], budget: Budget) -> tuple[str, Any]:
    try:
        with budget.charged():
            return "done", function(*arguments)
    except OverBudget:
        return "stopped", None
    except MemoryError:
        os.abort()  # As Rust does. Too little may be left to answer.
    except Exception as error:
        # Without the message, which may quote the request.
        return "failed", "".join([f"{type(error).__name__}\n", *traceback.format_tb(error.__traceback__)])
