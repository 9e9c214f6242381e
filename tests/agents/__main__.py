"""`python -m tests.agents FOLDER [PLAY ...]` installs the agents into FOLDER, and runs each offline."""

import subprocess
import sys
import tempfile
from pathlib import Path

from tests.agents.plays import PACKAGES, PLAYS
from tests.support.processes import ROOT

# A new PID namespace ends whatever the agent has left running.
ISOLATED = ["unshare", "--map-root-user", "--net", "--pid", "--fork", "--kill-child", "--mount-proc"]
WITH_LOOPBACK = ["sh", "-c", 'ip link set lo up && exec "$@"', "sh"]
PATH = "/usr/local/bin:/usr/bin:/bin:/usr/sbin:/sbin"


def passes(name, modules):
    with tempfile.TemporaryDirectory() as home:
        clean = ["env", "-i", f"HOME={home}", f"TMPDIR={home}", f"PATH={PATH}"]
        perform = [sys.executable, "-m", "tests.agents.perform", name, modules]
        status = subprocess.run([*clean, *ISOLATED, *WITH_LOOPBACK, *perform], cwd=ROOT).returncode
    print(name, "FAILED" if status else "passed", flush=True)
    return status == 0


def main(folder, *names):
    modules = Path(folder).absolute() / "node_modules"
    options = ["--ignore-scripts", "--no-audit", "--no-fund", "--save-exact", "--prefix", folder]
    subprocess.run(["npm", "install", *options, *PACKAGES], check=True)
    failed = [name for name in names or PLAYS if not passes(name, modules)]
    sys.exit(bool(failed))


main(*sys.argv[1:])
