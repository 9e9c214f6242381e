"""Other people's programs, which scripts/install-test-tools installs."""

import os
import shutil
import subprocess
import sys

from tests.support.needs import missing


def program(name):
    places = [f"{sys.prefix}/tools/bin", f"{sys.prefix}/bin", os.environ["PATH"], "/usr/sbin"]
    return shutil.which(name, path=os.pathsep.join(places)) or missing(f"{name} is not installed")


def output_of(name, *arguments, **options):
    result = subprocess.run([program(name), *arguments], capture_output=True, text=True, **options)
    assert result.returncode == 0 and not result.stderr, result.stdout + result.stderr
    return result.stdout
