"""Custom tools take free text. Models are trained on functions, so to them it is the one argument `input`."""

import json
from typing import Literal

import regex
from pydantic_core import from_json

from api.dialects.common.request.fields import GrammarText
from api.http.body import without_lone_surrogates
from api.http.request_model import Fields
from shared.protocol.job import CUSTOM_TOOL_PARAMETERS, Grammar, Tool

_OPENING = regex.compile(r'\s*\{\s*"input"\s*:\s*"')
# Up to the closing quote, an escape that is not whole yet, or a surrogate whose other half may still come.
# Possessive repeats save memory. They need `regex`, as `re` can keep part of a failed iteration
# before Python 3.11.5.
_WHOLE_CHARACTERS = regex.compile(
    r'(?:[^"\\]++|\\[^u]|\\u(?![dD][89abAB])\w{4}'
    r"|\\u\w{4}(?:\\u[dD][c-fC-F]\w{2}|(?=[^\\]|\\[^u]|\\u\w{4})))*+"
)


class InputGrammar(Fields):
    syntax: Literal["lark", "regex"]
    definition: GrammarText


def custom_tool(name: str, description: str, grammar: InputGrammar | None) -> Tool:
    enforced = Grammar(syntax=grammar.syntax, source=grammar.definition) if grammar else None
    return Tool(
        name=name,
        description=description,
        parameters=CUSTOM_TOOL_PARAMETERS,
        strict=True,
        input_grammar=enforced,
    )


def as_arguments(text: str) -> str:
    return json.dumps({"input": text}, ensure_ascii=False)


class InputReader:
    """Takes a call's arguments piece by piece, and gives the text of its input."""

    def __init__(self) -> None:
        self._unread = ""
        self._has_begun = False

    def read(self, piece: str) -> str:
        self._unread += piece
        if not self._has_begun:
            if not (opening := _OPENING.match(self._unread)):
                return ""
            self._has_begun, self._unread = True, self._unread[opening.end() :]
        whole = _WHOLE_CHARACTERS.match(self._unread)
        end = whole.end() if whole else 0
        escaped, self._unread = self._unread[:end], self._unread[end:]
        text: str = from_json(without_lone_surrogates(f'"{escaped}"'.encode()))
        return text
