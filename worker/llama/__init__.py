"""The only code that calls llama.cpp."""

import os

# By default an OpenMP thread spins for milliseconds at each barrier. Beside another worker or any busy
# process, a step can then take a hundred times as long. libgomp reads this when llama.cpp is loaded.
if "OMP_WAIT_POLICY" not in os.environ:
    os.environ.setdefault("GOMP_SPINCOUNT", "300")
