"""From a chat job to its prompt, and to the readers of its choices."""

import json
from dataclasses import dataclass
from functools import lru_cache

from shared.errors import RelayError, StartupError, context_exceeded
from shared.protocol.job import Chat, Job, JsonObject, Tool
from shared.schemas import enforceable
from worker.formats.families import find_family
from worker.formats.output.masks import CompiledGrammar
from worker.formats.output.reader import ChatReader
from worker.formats.output.token_table import TokenTable
from worker.formats.prompt.build import build_prompt
from worker.formats.prompt.deferred import known_tools
from worker.formats.prompt.template import Template
from worker.formats.reply_format import Phase, ReplyFormat
from worker.formats.vocabulary import Vocabulary


@dataclass(frozen=True)
class Prepared:
    prompt: list[int]
    job: Job
    grammar: CompiledGrammar

    def reader(self, choice: int) -> ChatReader:
        return ChatReader(self.grammar, self.job, choice)


class ChatFormat:
    """One model's chat template and family. `prepare` may run in several threads at once."""

    def __init__(self, vocabulary: Vocabulary, template: str | None, family: str | None = None) -> None:
        self.family = find_family(template or "", family)
        if not template or not template.strip():
            raise StartupError("The model has no chat template. Pass one with --chat-template FILE.")
        self._vocabulary = vocabulary
        self._longest_piece = max(map(len, vocabulary.pieces))
        self._template = Template(template, vocabulary)
        self._token_table = TokenTable(vocabulary, self.family)
        self._compiled = lru_cache(maxsize=64)(self._compile)

    def prepare(self, job: Job, context: int | None = None) -> Prepared:
        """With `context`, a chat far too long to fit is refused before it is tokenized."""
        chat = job.chat
        if context and sum(len(message.content) for message in chat.messages) > context * self._longest_piece:
            raise context_exceeded(context, "the prompt has far more", "messages")
        tools = _callable_tools(chat)
        required = chat.tool_choice == "required"
        answer = None
        if chat.answer_schema is not None and not required:
            answer = enforceable(chat.answer_schema, param="response_format", strict=True)
        _refuse_conflicts(job, calls=bool(tools), constrained=required or answer is not None)
        prompt = build_prompt(chat, job.created, self.family, self._template, self._vocabulary)
        schemas = json.dumps([{tool.name: _parameters(tool) for tool in tools}, answer])
        grammar = self._compiled(
            schemas, required, chat.parallel_calls, prompt.phase, prompt.may_think, prompt.spaced
        )
        return Prepared(prompt.tokens, job, grammar)

    def prompt(self, chat: Chat, created: int) -> list[int]:
        """Only the prompt's tokens: no length limit applies, and no grammar is compiled."""
        return build_prompt(chat, created, self.family, self._template, self._vocabulary).tokens

    def _compile(
        self, schemas: str, required: bool, parallel: bool, start: Phase, may_think: bool, spaced: bool
    ) -> CompiledGrammar:
        tools, answer = json.loads(schemas)
        return CompiledGrammar(
            ReplyFormat(self.family, tools, answer, required, parallel, start, may_think, spaced),
            self._token_table,
        )


def _callable_tools(chat: Chat) -> list[Tool]:
    allowed = chat.allowed_tools
    tools = [tool for tool in known_tools(chat) if allowed is None or tool.name in allowed]
    if chat.tool_choice == "required" and not tools:
        raise RelayError(400, "tool_choice requires a call, but no tool can be called.", param="tool_choice")
    return [] if chat.tool_choice == "none" else tools


def _parameters(tool: Tool) -> JsonObject:
    schema = enforceable(tool.parameters or {"properties": {}}, param="tools", strict=tool.strict)
    declared = schema.get("type", "object")
    if "object" not in ([declared] if isinstance(declared, str) else declared):
        raise RelayError(400, f"The parameters of {tool.name} must describe an object.", param="tools")
    while schema.keys() == {"$ref", "$defs"}:
        schema = schema["$defs"][schema["$ref"].rpartition("/")[2]] | {"$defs": schema["$defs"]}
    return schema | {"type": "object"}


def _refuse_conflicts(job: Job, *, calls: bool, constrained: bool) -> None:
    """Refuse options that extend a reply, since JSON and calls end where their grammar ends."""
    sampling, chat = job.sampling, job.chat
    for param, is_set in (("ignore_eos", sampling.ignore_eos), ("min_tokens", sampling.min_tokens > 1)):
        if is_set and (calls or constrained):
            raise RelayError(
                400, f"{param} cannot be combined with tools or a JSON response_format.", param=param
            )
    if not chat.continue_final:
        return
    final = chat.messages[-1] if chat.messages else None
    if not final or final.role != "assistant" or final.calls:
        message = "Only an assistant's message without tool calls can be continued."
        raise RelayError(400, message, param="continue_final_message")
    if constrained and final.content:
        message = "A message cannot be continued under a JSON response_format or a required tool call."
        raise RelayError(400, message, param="continue_final_message")
