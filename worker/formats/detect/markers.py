"""Compares renderings piece by piece, so that no difference is found in the middle of a marker or a word."""

import re
from collections.abc import Iterable
from itertools import takewhile

_TAG = r'<[^<>\s"=]{1,60}>|\[/?[A-Z][A-Z_ ]{2,40}\]'


class Markers:
    """A marker is a special token, or looks like one: a model may spell its markers with ordinary tokens."""

    def __init__(self, special_tokens: Iterable[str]) -> None:
        self.special_tokens = sorted((text for text in special_tokens if text.strip()), key=len, reverse=True)
        self._special = re.compile("|".join(map(re.escape, self.special_tokens)) or "(?!)")
        self._marker = re.compile(f"{self._special.pattern}|{_TAG}")
        self._piece = re.compile(rf"{self._marker.pattern}|@[A-Z]+@|[^\W\d_]+|\d+|.", re.DOTALL)

    def all_in(self, text: str) -> list[str]:
        return self._marker.findall(text)

    def specials_in(self, text: str) -> list[str]:
        return self._special.findall(text)

    def through_first(self, text: str) -> str:
        """`text` up to the end of its first special token or marker, or nothing if it has none."""
        ends = [found.end() for pattern in (self._special, self._marker) if (found := pattern.search(text))]
        return text[: min(ends, default=0)]

    def split(self, text: str) -> list[str]:
        return self._piece.findall(text)

    def common_prefix(self, *texts: str) -> str:
        return "".join(_common(map(self.split, texts)))

    def common_suffix(self, *texts: str) -> str:
        return "".join(reversed(_common(self.split(text)[::-1] for text in texts)))


def _common(lists: Iterable[list[str]]) -> list[str]:
    return [same[0] for same in takewhile(lambda row: len(set(row)) == 1, zip(*lists, strict=False))]
