"""Lent CPUs, which llama.cpp treats as it does GPUs."""

import re

from tests.support.processes import as_flags


def lend(cluster, **options):
    options = {
        "port": 0,
        "threads": 1,
        "device": "none",
        "weights_dir": cluster.folder / "weights",
        **options,
    }
    process = cluster.llamarelay("device", *as_flags(options)).wait_for("lending")
    process.endpoint = re.search(r"lending .* on (\S+)", process.log)[1]
    return process
