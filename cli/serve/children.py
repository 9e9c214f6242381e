"""The processes and the temporary files of `serve`, none of which may outlive it."""

import contextlib
import os
import subprocess
import tempfile
from collections.abc import Iterator
from pathlib import Path

# A shell script that runs a command, and kills it when standard input closes. That input is a pipe from this
# process, so it closes however this process ends, even by `kill -9`.
_TETHER = 'exec 3<&0 </dev/null; (read -r _ <&3; kill -HUP $$ && kill $$) >/dev/null 2>&1 & exec "$@" 3<&-'


@contextlib.contextmanager
def child(
    *command: str, env: dict[str, str] | None = None, keeps: tuple[int, ...] = ()
) -> Iterator[subprocess.Popen[bytes]]:
    """Run a command in a session of its own, so that Ctrl-C reaches only us and we stop things in order."""
    tethered = ["sh", "-c", _TETHER, "sh", *command]
    environment = {**os.environ, **(env or {})}
    with subprocess.Popen(
        tethered, stdin=subprocess.PIPE, env=environment, start_new_session=True, pass_fds=keeps
    ) as process:
        yield process


@contextlib.contextmanager
def scratch_folder() -> Iterator[Path]:
    """A temporary folder that only this user can open. A child removes it, even after `kill -9`."""
    folder = tempfile.mkdtemp(prefix="llamarelay-")
    remover = ["/bin/sh", "-c", 'read -r _; command -p rm -rf -- "$1"', "sh", folder]
    with subprocess.Popen(remover, stdin=subprocess.PIPE, start_new_session=True):
        yield Path(folder)
