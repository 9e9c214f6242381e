"""Builds jobs, and drives a reader as the engine does."""

import copy
import json
import random
import re
from dataclasses import dataclass, field
from functools import cache

import numpy as np

from shared.protocol.events import Delta, Logprob
from shared.protocol.job import Chat, Job, Message, Sampling, Tool
from tests.support.vocabulary import CHATML, CHATML_SPECIALS, byte_vocabulary
from worker.formats.chat import ChatFormat
from worker.formats.detect.known import FAMILIES, named_family
from worker.formats.reply_format import delimiters_of

NAMES = sorted({family.name for family in FAMILIES})
# Tokens that straddle the borders which grammar and parser care about.
WORDS = [
    *(
        '{"',
        '":',
        '": ',
        '",',
        '"}',
        '"}}',
        "}}",
        '":"',
        '":{"',
        ">\n",
        ">[",
        ">{",
        ">x",
        "><",
        ".<",
        " <",
        "</",
    ),
    *("\n\n", " the", "tool", "_call", "think", "name", "]{", "[]", "]x", "é", "東京", ", ", "true", "call>"),
]
_MARKER = re.compile(
    r"<\|[\w:|\"]+>|<\w+\|>|<｜[^｜>]+｜>|｜DSML｜|\[/?[A-Z_]{4,}\]|</?(?:\w+[:|])?(?:tool_calls?|think|arg_\w+)>"
)


def tool(name, properties=None, required=None, *, strict=False, **more):
    properties = properties or {}
    required = list(properties) if required is None else required
    parameters = {"type": "object", "properties": properties, "required": required, **more}
    return Tool(name=name, description=f"Does {name}.", parameters=parameters, strict=strict)


def make_job(messages="Hi", **fields):
    if isinstance(messages, str):
        messages = [Message(role="user", content=messages)]
    sampling = {name: fields.pop(name) for name in list(fields) if name in Sampling.model_fields}
    return Job(
        version=1,
        id=fields.pop("id", "job"),
        request_id="request",
        model="model",
        tenant="tenant",
        created=1_750_000_000,
        task=Chat(kind="chat", messages=messages, **fields),
        sampling=Sampling(seed=0, **sampling),
    )


def own_format(name, *, spelled=False, more_words=()):
    """A family on our own template. With `spelled`, the vocabulary has no tokens for its delimiters."""
    return _own_format(name, spelled, more_words)  # Defaults filled in, so equal calls share an entry.


@cache
def _own_format(name, spelled, more_words):
    family = named_family(name)
    specials = CHATML_SPECIALS + ([] if spelled else delimiters_of(family))
    template = CHATML
    if family.channels:
        template = template.replace("<|im_start|>assistant\n", family.channels.start)
    return ChatFormat(byte_vocabulary(specials, words=[*WORDS, *more_words]), template, name)


def template_format(source, *, spelled=False, more_words=()):
    """A template with its family detected, on a vocabulary that has its markers unless they are `spelled`."""
    markers = [] if spelled else sorted({*_MARKER.findall(source)} - {"</s>", "<s>"})
    vocabulary = byte_vocabulary(["</s>", "<s>", *markers], words=[*WORDS, *more_words], bos="<s>")
    return ChatFormat(vocabulary, source)


@dataclass
class Reply:
    tokens: list = field(default_factory=list)
    deltas: list = field(default_factory=list)
    reasoning_tokens: int = 0

    @property
    def text(self):
        return "".join(delta.text for delta in self.deltas)

    @property
    def reasoning(self):
        return "".join(delta.reasoning for delta in self.deltas)

    @property
    def finish(self):
        return self.deltas[-1].finish if self.deltas else None

    @property
    def pieces(self):
        return [piece for delta in self.deltas for piece in delta.calls]

    @property
    def raw_calls(self):
        heads = [piece for piece in self.pieces if piece.name]
        return [(h.name, "".join(p.arguments for p in self.pieces if p.index == h.index)) for h in heads]

    @property
    def calls(self):
        return [(name, json.loads(arguments)) for name, arguments in self.raw_calls]

    @property
    def logprobs(self):
        return [entry for delta in self.deltas for entry in delta.logprobs]


class Barred(Exception):
    """The mask does not allow what the test wanted to write."""


class Run:
    def __init__(self, chat_format, job, choice=0):
        self.prepared = chat_format.prepare(job)
        self.reader = self.prepared.reader(choice)
        self.token_table = self.prepared.grammar.token_table
        self.reply = Reply()
        self.scored = job.sampling.logprobs is not None

    def fresh(self):
        """A new run of the same job's first choice, which does not prepare the prompt again."""
        run = copy.copy(self)
        run.reader = self.prepared.reader(0)
        run.reply = Reply()
        return run

    def accept(self, token):
        delta = Delta(0, [token])
        score = (
            Logprob(list(self.token_table.pieces[token]), -len(self.reply.tokens)) if self.scored else None
        )
        self.reader.accept(token, score, delta)
        self.reply.tokens.append(token)
        self.reply.deltas.append(delta)
        self.reply.reasoning_tokens = self.reader.reasoning_tokens

    def write(self, text):
        """Write `text` as a model would that wants to: with the longest allowed token each time."""
        data = text if isinstance(text, bytes) else text.encode()
        pieces = self.token_table.pieces
        while data and not self.reply.finish:
            allowed = self.reader.allowed()
            candidates = _tokens_starting_with(self.token_table, data[:1])
            fitting = [token for token in candidates if allowed[token] and data.startswith(pieces[token])]
            if not fitting:
                raise Barred(data)
            token = max(fitting, key=lambda token: len(pieces[token]))
            self.accept(token)
            data = data[len(pieces[token]) :]
        return self

    def may_end(self):
        return bool(self.reader.allowed()[self.token_table.end_token])

    def end(self):
        if not self.reply.finish:
            if not self.may_end():
                raise Barred("the end")
            self.accept(self.token_table.end_token)
        return self.reply

    def cut(self):
        if not self.reply.finish:
            self.reply.deltas.append(Delta(0))
            self.reader.cut(self.reply.deltas[-1])
        return self.reply

    def babble(self, seed, limit, *, jump=False):
        """Sample at random, favouring delimiters and closing brackets. Draws are seeded by position."""
        weights = _weights(self.token_table)
        while not self.reply.finish and len(self.reply.tokens) < limit:
            if jump and (forced := self.reader.forced()):
                for token in forced[: limit - len(self.reply.tokens)]:
                    self.accept(token)
                continue
            totals = (weights * self.reader.allowed()).cumsum()
            assert totals[-1] > 0, "no token is allowed"
            draw = random.Random(f"{seed}/{len(self.reply.tokens)}").random()
            self.accept(int(totals.searchsorted(draw * totals[-1], side="right")))
        return self.cut()


@cache
def _tokens_starting_with(token_table, byte):
    return [token for token, piece in enumerate(token_table.pieces) if piece.startswith(byte)]


@cache
def _weights(token_table):
    return np.array([_appeal(piece) for piece in token_table.pieces], dtype=float)


def _appeal(piece):
    if len(piece) > 4:
        return 30
    if len(piece) > 1 or piece in b'"}]<>,\n ':
        return 8
    return 1 if piece.isascii() else 0.2
