"""Proves a family: what the template writes must pass the masks, and be read back as what it was given.

It runs the real history, grammar and reader, on a vocabulary of bytes so that it takes milliseconds.
"""

import json
import re
from typing import Any

from shared.protocol.events import Delta
from shared.protocol.job import Chat, Job, JsonObject, Message, Sampling, Tool, ToolCall
from worker.formats.detect.probe import ANSWER, FOLLOW_UP, NAMES, QUESTION, RESULT, THOUGHT, Probe
from worker.formats.detect.turns import Turn
from worker.formats.families import Family, Keywords
from worker.formats.grammar.tools import arguments_schema
from worker.formats.output.masks import CompiledGrammar
from worker.formats.output.reader import ChatReader
from worker.formats.output.token_table import TokenTable
from worker.formats.prompt.build import render_chat, settle_thinking
from worker.formats.reply_format import Phase, ReplyFormat
from worker.formats.vocabulary import ESCAPE, Vocabulary

Call = tuple[str, JsonObject]

_END = 256
_BYTES = Vocabulary(
    [*(bytes([byte]) for byte in range(_END)), b"<end of reply>"],
    [],
    [_END],
    lambda text: list(text.encode()),
)
_TYPES = {str: "string", int: "integer", float: "number", bool: "boolean", list: "array", dict: "object"}
_TYPED = {"code": "10115", "count": 3, "flag": True, "items": ["a", 1.5], "options": {"deep": {"on": False}}}
_AWKWARD = 'say "hi" & <b>\n\\ é'


class Disproved(Exception):
    """The message is for the log."""


class Proof:
    def __init__(self, family: Family, probe: Probe, turn: Turn) -> None:
        self._family = family
        self._probe = probe
        self._template = probe.template
        self._turn = turn
        self._ends = tuple(filter(None, {*probe.ends, *family.ends, turn.end}))
        self._token_table = TokenTable(_BYTES, family)

    def check(self) -> None:
        # Some templates of Python calls escape nothing, though their models have learnt to.
        text = "hi é" if isinstance(self._family.calls.arguments, Keywords) else _AWKWARD
        first, second = (NAMES[0], _TYPED), (NAMES[1], {"text": text})
        both = [[first], [second]] if self._family.calls.between is None else [[first, second]]
        replies: list[list[Call]] = [*both, [(NAMES[0], {})], []]
        for calls in replies:
            self.written(calls)
        self._check_reasoning()

    def _check_reasoning(self) -> None:
        """The turn is taken up where the generation prompt leaves it, as the model would."""
        chat, reasoned = _chat([(NAMES[0], {})]), self._turn.reasoned
        asking = chat.model_copy(update={"messages": chat.messages[:1]})
        prompt = render_chat(asking, 0, self._family, self._template, str).rpartition(QUESTION)[2]
        prompt, phase, may_think = settle_thinking(prompt.replace(ESCAPE, ""), self._family, wanted=True)
        if not (reasoned and self._family.thinking and (may_think or phase is Phase.REASONING)):
            return
        reply = reasoned.removeprefix(self._probe.markers.common_prefix(prompt, reasoned))
        reply = "".join(re.split(f"({ANSWER}|{NAMES[0]})", reply)[:2])
        reader, delta = self._reader(chat, start=phase, may_think=may_think, spaced=False), Delta(0)
        for size in range(len(reply)):
            _accept(reader, reply, size, delta)
        if delta.reasoning != THOUGHT:
            raise Disproved(f"the reasoning in {reply!r} is read as {delta.reasoning!r}")

    def written(self, calls: list[Call]) -> str:
        """The reply with these calls, or with an answer if there are none, as the template writes it."""
        chat = _chat(calls)
        rendered = render_chat(chat, 0, self._family, self._template, str).replace(ESCAPE, "")
        reply = self._turn.reply_in(rendered.rpartition(QUESTION)[2], calls[0][0] if calls else ANSWER)
        has_start = self._family.channels and self._family.channels.start
        said, delta = self._read(chat, reply if has_start else reply.lstrip())
        heads = [piece for piece in delta.calls if piece.name]
        read = [
            (head.name, json.loads("".join(p.arguments for p in delta.calls if p.index == head.index)))
            for head in heads
        ]
        if read != calls or delta.text.strip() != ("" if calls else ANSWER):
            raise Disproved(f"{said!r} is read as {delta.text or read!r}")
        return said

    def _reader(self, chat: Chat, **fields: Any) -> ChatReader:
        tools = {tool.name: arguments_schema(tool) for tool in chat.tools}
        reply_format = ReplyFormat(self._family, tools, any_order=frozenset(tools), **fields)
        job = Job(
            version=1,
            id="",
            request_id="",
            model="",
            tenant="",
            created=0,
            task=chat,
            sampling=Sampling(seed=0),
        )
        return ChatReader(CompiledGrammar(reply_format, self._token_table), job, 0)

    def _read(self, chat: Chat, reply: str) -> tuple[str, Delta]:
        """Feeds the reply up to the end of its turn, or to where only punctuation is left before a result."""
        reader, delta = self._reader(chat), Delta(0)
        for size in range(len(reply) + 1):
            rest = reply[size:].partition(RESULT)[0].lstrip()
            if (rest.startswith(self._ends) or not re.search(r"\w", rest)) and reader.allowed()[_END]:
                reader.accept(_END, None, delta)
                return reply[:size], delta
            _accept(reader, reply, size, delta)
        raise Disproved("its grammar does not end where the template's reply does")


def _accept(reader: ChatReader, reply: str, place: int, delta: Delta) -> None:
    for byte in reply[place : place + 1].encode(errors="replace"):
        if not reader.allowed()[byte]:
            before, after = reply[max(place - 30, 0) : place], reply[place : place + 30]
            raise Disproved(f"after {before!r} the template writes {after!r}, which the grammar bars")
        reader.accept(byte, None, delta)


def _chat(calls: list[Call]) -> Chat:
    made = [
        ToolCall(id=f"call_{n}", name=name, arguments=json.dumps(given))
        for n, (name, given) in enumerate(calls)
    ]
    messages = [
        Message(role="user", content=QUESTION),
        Message(role="assistant", content="" if calls else ANSWER, calls=made),
        *(Message(role="tool", content=RESULT, call_id=call.id) for call in made),
        *([] if calls else [Message(role="user", content=FOLLOW_UP)]),
    ]
    tools = [_tool(name, given) for name, given in calls or [(NAMES[0], {})]]
    return Chat(kind="chat", messages=messages, tools=tools, template_kwargs={"enable_thinking": True})


def _tool(name: str, arguments: JsonObject) -> Tool:
    properties = {key: {"type": _TYPES[type(value)], "description": "A."} for key, value in arguments.items()}
    parameters = {"type": "object", "properties": properties, "required": list(properties)}
    return Tool(name=name, description="A.", parameters=parameters)
