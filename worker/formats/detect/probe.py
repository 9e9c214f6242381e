"""Small conversations whose renderings show how a template writes a reply."""

import json
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from shared.protocol.job import JsonObject
from worker.formats.detect.markers import Markers
from worker.formats.prompt.template import Template, TemplateFailed

# Words that no template holds.
QUESTION, FOLLOW_UP, ANSWER, THOUGHT, RESULT = "Qzquestion", "Qzfollowup", "Qzanswer", "Qzthought", "Qzresult"
NAMES = ("qzfirst", "qzsecond")
IDS = ("qzidfirst", "qzidother")
KEYS = ("qzkeya", "qzkeyb")
VALUES = ("qzvaluea", "qzvalueb")
THINKING_ON: JsonObject = {"enable_thinking": True}

USER: JsonObject = {"role": "user", "content": QUESTION}
NEXT_USER: JsonObject = {"role": "user", "content": FOLLOW_UP}
REPLY: JsonObject = {"role": "assistant", "content": ANSWER}


def declare(name: str, properties: JsonObject) -> JsonObject:
    parameters = {"type": "object", "properties": properties, "required": list(properties)[:1]}
    return {"type": "function", "function": {"name": name, "description": "A.", "parameters": parameters}}


_TOOLS = [declare(name, {key: {"type": "string", "description": "A."} for key in KEYS}) for name in NAMES]


@dataclass(frozen=True)
class Probe:
    """A template, and the form in which it is handed calls."""

    template: Template
    markers: Markers
    ends: frozenset[str]
    """The vocabulary's end tokens."""
    string_arguments: bool = False
    null_content: bool = False
    ids: tuple[str, ...] = IDS

    def render(
        self,
        messages: list[JsonObject],
        options: JsonObject = THINKING_ON,
        *,
        tools: Sequence[JsonObject] = _TOOLS,
        asks: bool = True,
    ) -> str:
        """The prompt, or nothing if the template fails. It `asks` for a reply with a generation prompt.

        A template that runs into its limits raises RelayError, since each further probe would take as long.
        """
        # A template may change its arguments.
        copies = json.loads(json.dumps([messages, tools if self.template.shows_tools else []]))
        try:
            return self.template.render(copies[0], copies[1], options, 0, asks=asks)
        except TemplateFailed:
            return ""

    def after_question(self, messages: list[JsonObject], *, asks: bool = True) -> str:
        return self.render([USER, *messages], asks=asks).rpartition(QUESTION)[2]

    @cached_property
    def prompts(self) -> list[str]:
        """What follows the question with thinking on, off, and left to the template."""
        switches: list[JsonObject] = [THINKING_ON, {"enable_thinking": False}, {}]
        return [
            text.rpartition(QUESTION)[2] for options in switches if (text := self.render([USER], options))
        ]

    def calling(self, *arguments: JsonObject, **fields: str) -> list[JsonObject]:
        """An assistant's turn with a call for each of `arguments`, and then the results."""
        calls = [
            {
                "id": call_id,
                "type": "function",
                "function": {
                    "name": name,
                    "arguments": json.dumps(given) if self.string_arguments else given,
                },
            }
            for call_id, name, given in zip(self.ids, NAMES, arguments, strict=False)
        ]
        turn = {"role": "assistant", "content": None if self.null_content else "", "tool_calls": calls}
        results = [
            {"role": "tool", "tool_call_id": call_id, "name": name, "content": RESULT}
            for call_id, name, _ in zip(self.ids, NAMES, arguments, strict=False)
        ]
        return [turn | fields, *results]


class NotDerived(Exception):
    """The template writes something that no row can say. The message is for the log."""
