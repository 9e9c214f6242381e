"""Derives the syntax of calls from how renderings with one and two arguments, and calls, differ."""

import re
from dataclasses import dataclass, replace
from typing import Any

from shared.protocol.job import JsonObject
from worker.formats.detect.markers import Markers
from worker.formats.detect.probe import ANSWER, IDS, KEYS, NAMES, NEXT_USER, RESULT, VALUES, NotDerived, Probe
from worker.formats.detect.turns import OPENS_TURN, Turn
from worker.formats.families import ID, INDEX, NAME, Arguments, Calls, Elements, Keywords, Quotes, Tags

_KEY, _VALUE = KEYS[0], VALUES[0]
_ONE = {_KEY: _VALUE}
_JSON = re.compile(rf'\{{\s*"{_KEY}"\s*:\s*"{_VALUE}"\s*\}}')
_KEYWORDS = re.compile(rf"""\({_KEY}=(["']){_VALUE}\1\)""")
_QUOTES = re.compile(rf"\{{{_KEY}:(\S{{2,}}){_VALUE}\1\}}")
_ELEMENT = re.compile(rf"(\S*?<){_KEY}>{_VALUE}\1/{_KEY}>")
_SAMPLES = {
    "integer": 73519,
    "number": 7351.9,
    "boolean": True,
    "null": None,
    "array": [1],
    "object": {"a": 1},
}
_SHORTEST_TRIGGER = 4


@dataclass(frozen=True)
class CallWriter:
    """Renders calls, and cuts out what the model itself would write."""

    probe: Probe
    turn: Turn

    def write(self, *arguments: JsonObject, **fields: str) -> tuple[str, str]:
        """The calls with placeholders for names and ids, and the marker that ends their turn."""
        messages = self.probe.calling(*arguments, **fields)
        first_word = fields.get("content", NAMES[0])
        text = self.turn.reply_in(self.probe.after_question(messages), first_word).partition(RESULT)[0]
        written, key, after = text.rpartition(_KEY)
        if not key:
            raise NotDerived("the template does not write calls")
        ending, end = self._ending(messages[0], written, after)
        text = written + key + ending
        for name, call_id in zip(NAMES, IDS, strict=True):
            text = text.replace(name, NAME).replace(call_id, ID)
        return text, end

    def _ending(self, message: JsonObject, written: str, after: str) -> tuple[str, str]:
        """Split what lies between the last key and the results into the calls' own end, and the turn's."""
        probe, markers = self.probe, self.probe.markers
        others = [probe.after_question([message], asks=False), probe.after_question([message, NEXT_USER])]
        # What the results do not change belongs to the turn.
        shared = [
            markers.common_prefix(after, other.rpartition(_KEY)[2]) for other in others if _KEY in other
        ]
        own = max(shared, key=len, default=after)
        if ends := [end for end in (self.turn.end, *probe.ends) if end and end in own]:
            end = min(ends, key=own.index)
            return own.partition(end)[0].rstrip(), end
        # The turn may end with a marker of its own, or run straight into the next one.
        unpaired = [m for m in markers.all_in(own) if not m.startswith("</") and m not in written]
        if opener := next(filter(OPENS_TURN.search, unpaired), None):
            return own.partition(opener)[0].rstrip(), opener
        if self.turn.has_own_end and unpaired and own.rstrip().endswith(unpaired[-1]):
            return own.rpartition(unpaired[-1])[0].rstrip(), unpaired[-1]
        return own, next(iter(markers.all_in(after.removeprefix(own))), "")

    def text(self, *arguments: JsonObject) -> str:
        text = self.write(*arguments)[0]
        return text if self.turn.restart else text.lstrip()

    def between(self, head_end: str, tail: str) -> str:
        """The whitespace that a call without arguments has between its head and its tail."""
        text = self.probe.after_question(self.probe.calling({}))
        found = re.search(rf"{NAMES[0]}{re.escape(head_end)}(\s*){re.escape(tail.partition('@')[0])}", text)
        return found[1] if found else ""

    def after_text(self, calls: Calls) -> str | None:
        """What comes between an answer's text and the first call's head, if the template shows both."""
        try:
            after = self.write(_ONE, content=ANSWER)[0].partition(ANSWER)[2]
        except NotDerived:
            return None
        first = self.text(_ONE).removeprefix(calls.open)
        return after.removesuffix(first) if after.endswith(first) else None


def derive_calls(writer: CallWriter) -> Calls:
    markers, one = writer.probe.markers, writer.text(_ONE)
    syntax, arguments = _arguments(writer, one)
    before, _, after = one.partition(arguments)
    if NAME not in before:
        raise NotDerived("the template does not write a tool's name before its arguments")
    calls = Calls("", before, after, between=None, arguments=syntax)
    if syntax is None and arguments != f'{{"{_KEY}": "{_VALUE}"}}':
        calls = replace(calls, any_spacing=True)
    try:
        parts = writer.text(_ONE, _ONE).split(arguments)
    except NotDerived:
        parts = []
    if len(parts) == 3:
        calls = _several(calls, markers, parts[1])
    trigger = _trigger(markers, (calls.open + calls.head).partition("@")[0])
    return replace(calls, trigger=trigger, bare=not trigger)


def _several(one: Calls, markers: Markers, middle: str) -> Calls:
    """`middle` is what lies between the arguments of two calls: `tail between head`."""
    first, second = markers.split(one.head), markers.split(middle)
    head, first_index = "", 0
    while first and second:
        if first[-1].isdecimal() and second[-1] == str(int(first[-1]) + 1):
            first_index = int(first[-1])
            first[-1] = second[-1] = INDEX
        if first[-1] != second[-1]:
            break
        head = first.pop() + head
        second.pop()
    opening, rest = "".join(first), "".join(second)
    if NAME in opening or ID in opening:
        return one
    tail = markers.common_prefix(rest, one.tail)
    between, close = rest.removeprefix(tail), one.tail.removeprefix(tail)
    return replace(
        one, open=opening, head=head, tail=tail, between=between, close=close, first_index=first_index
    )


def _trigger(markers: Markers, start: str) -> str:
    """What tells a call from text. A call that begins as plain JSON has nothing of the kind."""
    start = start.lstrip()
    trigger = markers.through_first(start) or re.split(r'[{"]', start)[0].rstrip()
    return trigger if len(trigger) >= _SHORTEST_TRIGGER and not start.startswith("{") else ""


def _arguments(writer: CallWriter, one: str) -> tuple[Arguments, str]:
    """The syntax of arguments, and the part of `one` that they are."""
    if found := _JSON.search(one):
        return None, found[0]
    if found := _KEYWORDS.search(one):
        return Keywords(found[1]), found[0]
    if found := _QUOTES.search(one):
        return Quotes(found[1]), found[0]
    if found := _ELEMENT.search(one):
        listed = re.search(rf"{_KEY}>{re.escape(found[1])}(\w+)>", writer.text({_KEY: [_VALUE]}))
        return Elements(found[1], listed[1] if listed else "item"), found[0]
    if _VALUE not in one or one.count(_KEY) > 1:
        raise NotDerived("the template writes arguments in a syntax that is not supported")
    tags = _tags(writer, one)
    quote = '"' if tags.json_strings else ""
    return tags, f"{tags.key_open}{_KEY}{tags.key_close}{quote}{_VALUE}{quote}{tags.value_close}"


def _tags(writer: CallWriter, one: str) -> Tags:
    markers = writer.probe.markers
    before, key_close, after = re.split(f"{_KEY}|{_VALUE}", one, maxsplit=2)
    two = writer.text({_KEY: _VALUE, KEYS[1]: VALUES[1]})
    middle = two.partition(_VALUE)[2].partition(KEYS[1])[0]
    key_open = markers.common_suffix(before.rpartition(NAME)[2], middle)
    # The head and a value may end alike, as in `">` and `</param>`. The key's own opener begins later.
    key_open = key_open[_last_opener(key_open) :].lstrip()
    middle = middle.removesuffix(key_open)
    value_close = markers.common_prefix(middle, after)
    tags = Tags(key_open, key_close, value_close, middle.removeprefix(value_close))
    if key_close.endswith('"') and value_close.startswith('"'):
        tags = replace(tags, key_close=key_close[:-1], value_close=value_close[1:], json_strings=True)
    if not (tags.key_open and tags.key_close and tags.value_close.strip()):
        raise NotDerived("the template does not mark where an argument begins and ends")

    def written(value: Any) -> str:
        return writer.text({_KEY: value}).partition(_KEY)[2].removesuffix(after[tags.json_strings :])

    closes = {name: _without_value(written(value)) for name, value in _SAMPLES.items()}
    if closes["integer"] != tags.key_close:
        tags = replace(tags, typed=tuple(closes.items()))
    opener, _, closer = written("<a\n&b").removeprefix(tags.key_close).partition("<a\n&b")
    # Some templates leave a blank line where the arguments would be.
    head, tail = before.removesuffix(key_open), after.removeprefix(value_close)
    empty = writer.between(head.rpartition(NAME)[2], tail)
    return replace(
        tags,
        wrap=(opener, closer) if opener and closer else None,
        python="'" in written(["a"]),
        empty=empty,
    )


def _last_opener(text: str) -> int:
    """Where the last opening tag or line of `text` begins."""
    starts = [found.start() for found in re.finditer(r"<(?!/)|\n", text.rstrip())]
    return starts[-1] if starts else 0


def _without_value(text: str) -> str:
    return re.sub(r"""(7351\.?9|[Tt]rue|null|None|\[1\]|\{["']a["']: ?1\})\Z""", "", text)
