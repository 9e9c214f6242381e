"""Learns a family from a template: the syntax of its replies, and what it needs of a history."""

from dataclasses import replace

from shared.protocol.job import JsonObject
from worker.formats.detect.calls import CallWriter, derive_calls
from worker.formats.detect.markers import Markers
from worker.formats.detect.probe import (
    ANSWER,
    FOLLOW_UP,
    KEYS,
    NAMES,
    NEXT_USER,
    QUESTION,
    REPLY,
    RESULT,
    THINKING_ON,
    USER,
    VALUES,
    Probe,
    declare,
)
from worker.formats.detect.turns import Turn
from worker.formats.families import ID, INDEX, NAME, Calls, Channels, Closing, Elements, Family, Quotes, Tags
from worker.formats.reply_format import literal

_ONE = {KEYS[0]: VALUES[0]}
_NAMED_ID = f"functions.{NAME}:{INDEX}"


def derive_family(probe: Probe, turn: Turn) -> Family:
    """Raises NotDerived. The result is a guess until it is proved."""
    if NAMES[0] not in probe.after_question(probe.calling(_ONE)[:1]):
        # Kimi's templates write only a call's id, and expect the tool's name in it.
        probe = replace(probe, ids=tuple(f"functions.{name}:{index}" for index, name in enumerate(NAMES)))
    writer = CallWriter(probe, turn)
    calls = derive_calls(writer)
    after_text = writer.after_text(calls)
    closing = _closing(probe.markers, turn, calls, after_text)
    thinking, channels = turn.thinking, None
    if turn.opening:
        answer = turn.opening if turn.restart else turn.opening.lstrip()
        channels = Channels(turn.restart, answer, literal(answer))
        follows_text = after_text is not None and not closing
        calls = replace(calls, bare=True, trigger=calls.trigger if follows_text else "")
    if thinking and not turn.restart:
        thinking = replace(thinking, open=thinking.open.lstrip())
    family = Family(
        "derived",
        (),
        calls,
        delimiters=(),
        thinking=thinking,
        channels=channels,
        closing=closing,
        ends=tuple(filter(None, dict.fromkeys([turn.end, writer.write(_ONE)[1]]))),
        text_apart=after_text is None,
        string_arguments=probe.string_arguments,
        null_content=probe.null_content,
    )
    return _with_habits(replace(family, delimiters=_delimiters(family, probe.markers)), probe)


def _closing(markers: Markers, turn: Turn, calls: Calls, after_text: str | None) -> Closing | None:
    """Text needs closing if it is wrapped, or if calls follow it otherwise than they follow nothing."""
    end = turn.closing.strip()
    reused = calls.open + calls.head + (turn.thinking.close if turn.thinking else "")
    if turn.end and turn.end in reused:
        end += turn.end  # It cannot be an end token, since it also stands inside a reply.
    bridge = None if after_text is None else after_text.lstrip()
    if not end and (bridge is None or (calls.trigger and bridge.strip() == calls.open.strip())):
        return None
    start = end or bridge or ""
    delimiter = markers.through_first(start) or start.strip()
    if not delimiter:
        return None
    if bridge is not None and not (bridge + calls.head).startswith(delimiter):
        bridge = None
    return Closing(delimiter, end or None, bridge)


def _delimiters(family: Family, markers: Markers) -> tuple[str, ...]:
    """What ends free text, and every special token that the model must be able to write."""
    calls, syntax = family.calls, family.calls.arguments
    parts = [calls.open, calls.head, calls.tail, calls.between or "", calls.close]
    found = [calls.trigger]
    if calls.trigger in markers.all_in(calls.trigger):
        found += markers.all_in(calls.tail + calls.close)[-1:]
    if isinstance(syntax, Tags):
        parts += [syntax.key_open, syntax.key_close, syntax.value_close, syntax.separator]
    if isinstance(syntax, Elements):
        parts.append(syntax.open)
    if isinstance(syntax, Quotes):
        found.append(syntax.quote)
    if thinking := family.thinking:
        found += [thinking.close, *(m for m in markers.specials_in(thinking.open))]
    if channels := family.channels:
        parts += [channels.start, channels.answer]
        found += markers.all_in(channels.start + channels.answer)
    if closing := family.closing:
        parts += [closing.end or "", closing.calls_open or ""]
        found.append(closing.delimiter)
    found += [special for part in parts for special in markers.specials_in(part)]
    return tuple(dict.fromkeys(text for text in found if text and NAME not in text and ID not in text))


def _with_habits(family: Family, probe: Probe) -> Family:
    def shows(messages: list[JsonObject], *words: str) -> bool:
        text = probe.render(messages)
        return all(word in text for word in words)

    called = probe.calling(_ONE)
    long_ids = replace(probe, ids=("call_" + "0" * 24,)).calling(_ONE)
    nested = {KEYS[0]: {"anyOf": [{"type": "object", "properties": {VALUES[1]: {"type": "string"}}}]}}
    is_named = _NAMED_ID in family.calls.head
    takes_turns = not (
        shows([USER, NEXT_USER], QUESTION, FOLLOW_UP)
        and shows([USER, REPLY, REPLY, NEXT_USER], ANSWER)
        and shows([USER, *called, NEXT_USER], FOLLOW_UP)
    )
    # A template that loses or repeats part of a tool loop gets its calls and results as text.
    loop = probe.after_question([*called, *called])
    keeps_loop = loop.count(RESULT) == loop.count(VALUES[0]) == 2
    return replace(
        family,
        tools_prompt="plain" if not keeps_loop else "template" if probe.template.shows_tools else "listed",
        efforts=tuple(level for level in family.efforts if _keeps_syntax(family, probe, level)),
        alternates=takes_turns,
        user_first=not (shows([REPLY], ANSWER) and shows([{"role": "system", "content": ANSWER}], ANSWER)),
        ids="named" if is_named else "given" if shows([USER, *long_ids], RESULT) else "short",
        sketches_tools=VALUES[1] not in probe.render([USER], tools=[declare(NAMES[0], nested)]),
    )


def _keeps_syntax(family: Family, probe: Probe, effort: str) -> bool:
    """Whether the generation prompt at this effort holds no marker that we would not understand."""
    prompt = probe.render([USER], THINKING_ON | {"reasoning_effort": effort}).rpartition(QUESTION)[2]
    known = "".join([*probe.prompts, family.thinking.open if family.thinking else ""])
    return bool(prompt) and all(marker in known for marker in probe.markers.all_in(prompt))
