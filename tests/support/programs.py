"""Other people's programs, which scripts/install-test-tools installs."""

import os
import shutil
import subprocess
import sys

from tests.support.needs import INSTALL_TOOLS, missing


def program(name):
    """TEST_TOOLS_PATH replaces the places off the PATH in which the install script leaves programs."""
    tools = os.environ.get("TEST_TOOLS_PATH", f"{sys.prefix}/tools/bin:/usr/sbin")
    places = filter(None, [f"{sys.prefix}/bin", tools, os.environ["PATH"]])
    return shutil.which(name, path=os.pathsep.join(places)) or missing(f"no {name}", INSTALL_TOOLS)


def output_of(name, *arguments, **options):
    result = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0 and not result.stderr, result.stdout + result.stderr
    return result.stdout
