"""Pictures as files. Only `decode` needs Pillow."""

from typing import NamedTuple

MAX_FILE_BYTES = 20 * 2**20
KEPT_PIXELS = 2048 * 2048
"""A larger picture is scaled down to this, which is as much as the models look at."""
KEPT_SIDE = 8192
"""So is a longer one. A worker pads a sliver in proportion to its length, which could take gigabytes."""


class PictureFile(NamedTuple):
    """A file that is known to decode, and its upright size."""

    data: bytes
    width: int
    height: int
