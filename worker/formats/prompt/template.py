"""Runs a model's chat template as transformers would, and finds out what it is able to show."""

import json
import re
from collections.abc import Iterator
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any, NoReturn

import jinja2
from jinja2.ext import Extension
from jinja2.parser import Parser
from jinja2.runtime import Context
from jinja2.sandbox import SandboxedEnvironment
from jinja2.utils import Namespace

from shared.errors import RelayError, StartupError
from shared.limits.cpu_clock import cpu_time
from shared.protocol.job import JsonObject
from worker.formats.vocabulary import ESCAPE, Vocabulary

TIME_LIMIT_S = 2.0
MAX_CHARS = 32 * 2**20


class Verbatim(str):
    """Text that `tojson` leaves as it is, such as a tool's result, which is often JSON already."""


class _Generation(Extension):
    """transformers' `{% generation %}` block marks text for training, and renders as its body."""

    tags = {"generation"}

    def parse(self, parser: Parser) -> list[jinja2.nodes.Node]:
        next(parser.stream)
        return parser.parse_statements(("name:endgeneration",), drop_needle=True)


class TemplateFailed(RelayError):
    """The template raised an error."""


class _Budget:
    """Bounds one rendering. Reading the clock costs more than a step, so it is read now and then."""

    def __init__(self) -> None:
        self._deadline = cpu_time() + TIME_LIMIT_S
        self._steps = 0

    def step(self) -> None:
        self._steps += 1
        if self._steps % 64 == 0 and cpu_time() > self._deadline:
            raise TimeoutError


_budget: ContextVar[_Budget] = ContextVar("budget")


class _Environment(SandboxedEnvironment):
    """A template may change lists, as some need to: it is only ever given copies."""

    def getattr(self, obj: Any, attribute: str) -> Any:
        _budget.get().step()
        # A scan of the history does little else, and the sandbox's checks cost ten times the look-up.
        if type(obj) is dict and attribute == "get":
            return obj.get
        if type(obj) is Namespace and not attribute.startswith("_") and hasattr(obj, attribute):
            return getattr(obj, attribute)
        return super().getattr(obj, attribute)

    def getitem(self, obj: Any, argument: Any) -> Any:
        _budget.get().step()
        return super().getitem(obj, argument)

    def call(self, context: Context, obj: Any, /, *args: Any, **kwargs: Any) -> Any:
        _budget.get().step()
        return super().call(context, obj, *args, **kwargs)


class Template:
    def __init__(self, source: str, vocabulary: Vocabulary) -> None:
        self.source = source
        environment = _Environment(
            trim_blocks=True, lstrip_blocks=True, extensions=["jinja2.ext.loopcontrols", _Generation]
        )
        environment.filters["tojson"] = _to_json
        environment.globals["raise_exception"] = _raise
        _budget.set(_Budget())  # Compiling works out constant expressions.
        try:
            self._template = environment.from_string(source)
        except jinja2.TemplateSyntaxError as error:
            raise _does_not_compile(f"line {error.lineno}: {error.message}") from error
        except (SyntaxError, RecursionError) as error:  # Jinja leaves some faults to Python's compiler.
            raise _does_not_compile(error.args[0]) from error
        self._tokens = {
            "bos_token": vocabulary.spell(vocabulary.bos),
            "eos_token": vocabulary.spell(vocabulary.eos),
        }
        self._needs_reasoning = self._needs_tools = self._needs_parts = False
        self._probe()

    def render(
        self,
        messages: list[JsonObject],
        tools: list[JsonObject],
        options: JsonObject,
        created: int,
        *,
        asks: bool = True,
    ) -> str:
        """`asks` is transformers' add_generation_prompt."""
        now = datetime.fromtimestamp(created, UTC)
        if self._needs_parts:
            messages = list(map(_with_parts, messages))
        variables = {
            "date_string": now.strftime("%d %b %Y"),
            "datetime": now.strftime("%b %d %Y %H:00:00 GMT"),
            **self._by_other_names(tools, options),
            **options,
            **self._tokens,
            **({"tools": tools} if tools or self._needs_tools else {}),
            "messages": list(map(_with_reasoning, messages)) if self._needs_reasoning else messages,
            "add_generation_prompt": asks,
            "strftime_now": now.strftime,
        }
        budget, parts, size = _Budget(), [], 0
        _budget.set(budget)
        try:
            for part in self._template.generate(variables):
                budget.step()
                parts.append(part)
                if (size := size + len(part)) > MAX_CHARS:
                    break
        except TimeoutError:
            message = f"The model's chat template takes over {TIME_LIMIT_S:g} s. Send fewer messages."
            raise RelayError(400, message, param="messages", code="context_length_exceeded") from None
        except Exception as error:  # A template is a program, and may fail in any way.
            reason = str(error).replace(ESCAPE, "").encode(errors="replace").decode()[:300]
            message = f"The model's chat template cannot render this request: {reason}"
            raise TemplateFailed(400, message, param="messages") from error
        if size > MAX_CHARS:
            message = f"The prompt is far too long: the chat template writes over {MAX_CHARS} characters."
            raise RelayError(400, message, param="messages", code="context_length_exceeded")
        return "".join(parts)

    def _by_other_names(self, tools: list[JsonObject], options: JsonObject) -> JsonObject:
        """The tools and the switch for thinking, as the templates that lack the usual names call them."""
        variables: JsonObject = {}
        if "enable_thinking" in options and "enable_thinking" not in self.source:
            variables["thinking"] = options["enable_thinking"]
        if not re.search(r"\btools\b", self.source):
            variables["functions"] = _to_json([tool["function"] for tool in tools], indent=2)
        return variables

    def _probe(self) -> None:
        user, reply = {"role": "user", "content": "@user"}, {"role": "assistant", "content": "@reply"}
        system = {"role": "system", "content": "@system"}
        self._needs_tools = not self._try([user])  # A tool_use template may take the variable for granted.
        self._needs_parts = "@user" not in self._try([user]) and "@user" in self._try([_with_parts(user)])
        try:
            bare = self.render([user], [], {}, 0)
        except RelayError as error:
            raise StartupError(f"{error.message}. Pass another with --chat-template.") from error
        if "@user" not in bare:
            raise StartupError("The chat template shows no messages. Pass another with --chat-template.")
        self._needs_reasoning = not self._try([user, reply, user])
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


def _does_not_compile(reason: str) -> StartupError:
    return StartupError(f"The chat template does not compile ({reason}). Pass another with --chat-template.")


def _with_reasoning(message: JsonObject) -> JsonObject:
    """Some templates refuse an assistant's message that lacks the field."""
    return {"reasoning_content": "", **message} if message["role"] == "assistant" else message


def _with_parts(message: JsonObject) -> JsonObject:
    """Some templates of models that see take a content only as a list of parts."""
    return message | {"content": [{"type": "text", "text": message["content"] or ""}]}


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
        value,
        ensure_ascii=ensure_ascii,
        indent=indent,
        separators=separators,
        sort_keys=sort_keys,
        default=_listed,
    )
    return text.replace(json.dumps(ESCAPE)[1:-1], ESCAPE) if ensure_ascii else text


def _listed(value: Any) -> list[Any]:
    """Filters such as `map` give generators."""
    if not isinstance(value, Iterator):
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")
    return list(value)


def _raise(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)
