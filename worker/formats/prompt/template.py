"""Runs a model's chat template as transformers would, and finds out what it is able to show."""

import json
import re
from datetime import UTC, datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.sandbox import ImmutableSandboxedEnvironment

from shared.errors import RelayError, StartupError
from shared.protocol.job import JsonObject
from worker.formats.vocabulary import ESCAPE, Vocabulary


class Verbatim(str):
    """Text that `tojson` leaves as it is, such as a tool's result, which is often JSON already."""


class _Generation(Extension):
    """transformers' `{% generation %}` block marks text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class Template:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        environment = ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise StartupError(
                f"The chat template does not compile (line {error.lineno}: {error.message}). "
                "Pass another with --chat-template."
            ) from error
        self._tokens = {
            "bos_token": vocabulary.spell(vocabulary.bos),
            "eos_token": vocabulary.spell(vocabulary.eos),
        }
        self._probe()

    def render(
        self, messages: list[JsonObject], tools: list[JsonObject], options: JsonObject, created: int
    ) -> str:
        now = datetime.fromtimestamp(created, UTC)
        variables = {
            "date_string": now.strftime("%d %b %Y"),
            **options,
            **self._tokens,
            **({"tools": tools} if tools else {}),
            "messages": messages,
            "add_generation_prompt": True,
            "strftime_now": now.strftime,
        }
        try:
            return self._template.render(variables)
        except Exception as error:  # A template is a program, and may fail in any way.
            reason = str(error).replace(ESCAPE, "").encode(errors="replace").decode()[:300]
            message = f"The model's chat template cannot render this request: {reason}"
            raise RelayError(400, message, param="messages") from error

    def _probe(self) -> None:
        user, reply = {"role": "user", "content": "@user"}, {"role": "assistant", "content": "@reply"}
        system = {"role": "system", "content": "@system"}
        try:
            bare = self.render([user], [], {}, 0)
        except RelayError as error:
            raise StartupError(f"{error.message}. Pass another with --chat-template.") from error
        if "@user" not in bare:
            raise StartupError("The chat template shows no messages. Pass another with --chat-template.")
        before, found, after = self._try([system, user]).partition("@system")
        self.shows_system = bool(found)
        fits = found and bare.startswith(before) and bare.endswith(after)
        self.default_system = bare[len(before) : len(bare) - len(after)] if fits else ""
        late = {"role": "system", "content": "@late"}
        self.shows_late_system = all(
            self._shows_in_order(messages, bare)
            for messages in ([system, user, reply, late, user], [user, reply, late, user], [user, late])
        )
        parameters = {"type": "object", "properties": {}}
        tool = {
            "type": "function",
            "function": {"name": "@tool", "description": "", "parameters": parameters},
        }
        self.shows_tools = "@tool" in self._try([user], tool)

    def _shows_in_order(self, messages: list[JsonObject], bare: str) -> bool:
        """Whether the prompt has each message in its place, and then asks for a reply as `bare` does."""
        contents = [message["content"] for message in messages]
        text = self._try(messages)
        generation_prompt = bare.rpartition("@user")[2].split()[-1:]
        ending = text.rpartition(contents[-1])[2].rstrip()
        in_order = re.findall("|".join(contents), text) == contents
        return in_order and all(ending.endswith(word[-8:]) for word in generation_prompt)

    def _try(self, messages: list[JsonObject], *tools: JsonObject) -> str:
        try:
            return self.render(messages, list(tools), {}, 0)
        except RelayError:
            return ""


def _to_json(
    value: Any,
    ensure_ascii: bool = False,
    indent: int | None = None,
    separators: tuple[str, str] | None = None,
    sort_keys: bool = False,
) -> str:
    """Jinja's own filter sorts keys and escapes HTML, which no model saw in training."""
    if isinstance(value, Verbatim):
        return value
    text = json.dumps(
        value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys
    )
    return text.replace(json.dumps(ESCAPE)[1:-1], ESCAPE) if ensure_ascii else text


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
