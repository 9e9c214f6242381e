"""How a template frames an assistant's turn: its header, its reasoning, its answer and its end."""

import re
from dataclasses import dataclass

from worker.formats.detect.probe import (
    ANSWER,
    FOLLOW_UP,
    KEYS,
    NAMES,
    NEXT_USER,
    REPLY,
    THOUGHT,
    VALUES,
    Probe,
)
from worker.formats.families import Thinking

_REASONING_KEYS = ("reasoning_content", "reasoning", "thinking", "thought")
_CLOSES_THINKING = re.compile(r"</[\w:|]*think[\w:]*>|\[/THINK\]")
OPENS_TURN = re.compile("start|begin|open", re.IGNORECASE)


@dataclass(frozen=True)
class Turn:
    """A turn is `header`, then perhaps reasoning and `restart`, then `opening TEXT closing`, then `end`."""

    header: str
    thinking: Thinking | None
    restart: str
    opening: str
    closing: str
    end: str
    """The marker that ends the turn, or that begins the next one where there is no such marker."""
    has_own_end: bool
    reasoned: str
    """A turn with reasoning, from the end of the question on, if the template shows any."""

    def reply_in(self, rendered: str, before: str) -> str:
        """What the model writes in a turn that has no reasoning. `before` is a word in that reply."""
        reply = rendered.removeprefix(self.header)
        if self.thinking and self.thinking.close in reply.partition(before)[0]:
            return reply.partition(self.thinking.close)[2].removeprefix(self.restart)
        return reply


def derive_turn(probe: Probe) -> Turn:
    markers = probe.markers
    # Many templates treat the last turn specially, so the plain one is followed by a user's.
    before, _, after = probe.after_question([REPLY, NEXT_USER]).partition(ANSWER)
    key, reasoned = _with_reasoning(probe)
    # A switch that the template appends to the user's text says nothing about the header.
    prompts = [prompt for prompt in probe.prompts if markers.common_prefix(prompt, before).strip()]
    header = markers.common_prefix(*prompts, before, reasoned or before)
    asked = [prompt.removeprefix(header) for prompt in prompts]
    thinking = _shown_thinking(probe, key, reasoned, header) or _mentioned_thinking(probe.template.source)
    opening, restart = before.removeprefix(header), ""
    if thinking and thinking.close in opening:
        opening = opening.partition(thinking.close)[2]
        # With thinking off, the generation prompt may open the answer itself.
        shown = next((text for text in asked if text.strip() and opening.endswith(text)), opening)
        restart, opening = opening.removesuffix(shown), shown
    elif thinking and thinking.open in opening:
        opening = ""
    elif thinking and ANSWER in reasoned:
        between = reasoned.partition(THOUGHT)[2].partition(ANSWER)[0].partition(thinking.close)[2]
        restart = between.removesuffix(opening) if opening.strip() else ""
    if not thinking and not any(opening.strip().startswith(text.strip()) for text in asked):
        header, opening = before, ""  # The generation prompt is worded differently, and is no guide.
    after = after.partition(FOLLOW_UP)[0]
    at_the_end = markers.common_prefix(after, probe.after_question([REPLY], asks=False).partition(ANSWER)[2])
    end = _end_marker(probe, after, at_the_end, is_wrapped=bool(opening.strip()))
    closing = after.partition(end)[0] if end and opening.strip() else ""
    restart = restart if restart.strip() else ""
    return Turn(
        header,
        thinking,
        restart,
        opening if opening.strip() else "",
        closing,
        end,
        bool(end) and end in at_the_end,
        reasoned,
    )


def _end_marker(probe: Probe, after: str, at_the_end: str, *, is_wrapped: bool) -> str:
    """The first marker after plain text ends the turn. After wrapped text, some first close the wrapping."""
    if not is_wrapped and at_the_end.strip() and not probe.markers.all_in(at_the_end):
        return at_the_end.split()[0]  # It does not look like a marker, but it ends the last turn too.
    closers = probe.markers.all_in(at_the_end) if is_wrapped else []
    while closers and OPENS_TURN.search(closers[-1]):
        closers.pop()
    known = [marker for marker in closers if marker in probe.ends]
    return next(iter([*known, *closers[-1:], *probe.markers.all_in(after)]), "")


def _with_reasoning(probe: Probe) -> tuple[str, str]:
    """The key under which the template shows reasoning, and a turn that has some."""
    for key in _REASONING_KEYS:
        for messages in ([REPLY | {key: THOUGHT}], probe.calling({KEYS[0]: VALUES[0]}, **{key: THOUGHT})):
            if THOUGHT in (text := probe.after_question(messages, asks=False)):
                return key, text
    return "", ""


def _shown_thinking(probe: Probe, key: str, reasoned: str, header: str) -> Thinking | None:
    before, _, after = reasoned.partition(THOUGHT)
    between = re.split(f"{ANSWER}|{NAMES[0]}", after)[0].strip()
    close = probe.markers.through_first(between) or between
    # History may leave out an opener that the generation prompt has, or both may have it.
    last_marker = [marker for marker in probe.markers.all_in(header) if header.rstrip().endswith(marker)]
    openers = [
        before.removeprefix(header),
        *(p.removeprefix(header) for p in probe.prompts[:1]),
        *last_marker,
    ]
    opener = next((text for text in openers if text.strip() and close not in text), "")
    return Thinking(opener.rstrip(), close, key) if opener and close else None


def _mentioned_thinking(source: str) -> Thinking | None:
    """Many templates never show earlier reasoning, and only cut it out of the text or open it."""
    if found := _CLOSES_THINKING.search(source):
        return Thinking(found[0].replace("/", "", 1), found[0])
    return Thinking("<think>", "</think>") if "<think>" in source else None
