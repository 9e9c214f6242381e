"""From a chat job to its prompt, and to the readers of its choices."""

import json
import logging
from dataclasses import dataclass

from shared.errors import RelayError, StartupError, context_exceeded
from shared.limits.sized_cache import SizedCache
from shared.protocol.job import Chat, Complete, Job, JsonObject
from shared.schemas import enforceable
from worker.formats.detect.choose import choose_family, with_our_prompt
from worker.formats.detect.known import named_family
from worker.formats.grammar.custom import to_lark
from worker.formats.grammar.tools import arguments_schema, callable_tools
from worker.formats.output.masks import CompiledGrammar
from worker.formats.output.reader import ChatReader
from worker.formats.output.token_table import TokenTable
from worker.formats.prompt.build import Prompt, build_prompt
from worker.formats.prompt.pictures import NO_PICTURES, Pictures
from worker.formats.prompt.template import Template
from worker.formats.reply_format import Phase, ReplyFormat
from worker.formats.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

_CACHE_BYTES = 128 * 2**20


@dataclass(frozen=True)
class Prepared:
    prompt: list[int]
    job: Job
    grammar: CompiledGrammar

    def reader(self, choice: int) -> ChatReader:
        return ChatReader(self.grammar, self.job, choice)


class _Style:
    """One template, and the family that it is served with."""

    def __init__(self, vocabulary: Vocabulary, source: str | None, family: str | None) -> None:
        self._vocabulary = vocabulary
        self._template = Template(source, vocabulary) if source and source.strip() else None
        if self._template:
            self.choice = choose_family(self._template, vocabulary, family)
        else:
            self.choice = with_our_prompt(named_family(family or "generic"))
        self._token_table = TokenTable(vocabulary, self.choice.family)
        self._grammars: SizedCache[CompiledGrammar] = SizedCache(_CACHE_BYTES)

    def prompt(self, chat: Chat, created: int, pictures: Pictures, kept_for: str | None) -> Prompt:
        if self._template is None:
            message = (
                "This model has no chat template, so it serves only /v1/completions. "
                "To chat with it, start its worker with --chat-template FILE."
            )
            raise RelayError(400, message, param="model", code="model_not_supported")
        family = self.choice.family
        return build_prompt(chat, created, family, self._template, self._vocabulary, pictures, kept_for)

    def compiled(self, fields: str, any_order: frozenset[str], start: Phase) -> CompiledGrammar:
        """`fields` are the ReplyFormat's others, as JSON so that they can key the cache."""

        def make() -> tuple[CompiledGrammar, int]:
            family = self.choice.family
            reply_format = ReplyFormat(family, any_order=any_order, start=start, **json.loads(fields))
            grammar = CompiledGrammar(reply_format, self._token_table)
            return grammar, grammar.size_bytes + 12 * len(fields)  # As text, and parsed.

        return self._grammars.get((fields, any_order, start), make)


class ChatFormat:
    """One model's chat template and family. `prepare` may run in several threads at once."""

    def __init__(
        self,
        vocabulary: Vocabulary,
        template: str | None,
        family: str | None = None,
        tool_template: str | None = None,
    ) -> None:
        """`tool_template` is for the chats that offer tools, if the model has one of its own for them."""
        self.vocabulary = vocabulary
        self._longest_piece = max(map(len, vocabulary.pieces))
        self._plain = _Style(vocabulary, template or tool_template, family)
        self._with_tools = self._plain
        if template and tool_template:
            try:
                self._with_tools = _Style(vocabulary, tool_template, family)
            except StartupError as error:
                logger.warning("the tool_use template is not used", extra={"fields": {"reason": str(error)}})
        self.family = self._with_tools.choice.family

    def example_call(self) -> str:
        """The raw text that the model writes to call `get_weather` with `{"city": "Paris", "days": 3}`."""
        return self._with_tools.choice.example_call

    def prepare(self, job: Job, context: int | None = None, pictures: Pictures = NO_PICTURES) -> Prepared:
        """With `context`, a chat far too long to fit is refused before it is tokenized."""
        chat = job.chat
        if context and _least_chars(chat) > context * self._longest_piece:
            raise context_exceeded(context, "the prompt has far more", "messages")
        tools = callable_tools(chat)
        required = chat.tool_choice == "required"
        answer = {} if required else _answer_fields(chat)
        _refuse_conflicts(job, calls=bool(tools), constrained=required or bool(answer))
        inputs = {tool.name: to_lark(tool.input_grammar, "tools") for tool in tools if tool.input_grammar}
        style = self._style(chat)
        prompt = style.prompt(chat, job.created, pictures, job.kept_for)
        fields = answer | {
            "tools": {tool.name: arguments_schema(tool) for tool in tools},
            "input_grammars": inputs,
            "required": required,
            "parallel": chat.parallel_calls,
            "may_think": prompt.may_think,
            "spaced": prompt.spaced,
        }
        any_order = frozenset(tool.name for tool in tools if not tool.strict)
        return Prepared(prompt.tokens, job, style.compiled(json.dumps(fields), any_order, prompt.phase))

    def completion_readers(self, job: Job, task: Complete) -> list[ChatReader]:
        """The readers of a completion under a schema or a grammar. A completion of free text has none."""
        answer = _answer_fields(task)
        if not answer:
            return []
        _refuse_conflicts(job, calls=False, constrained=True)
        grammar = self._plain.compiled(json.dumps(answer | {"tools": {}}), frozenset(), Phase.ANSWER)
        return [ChatReader(grammar, job, choice) for choice in range(job.choices)]

    def prompt(
        self, chat: Chat, created: int, pictures: Pictures = NO_PICTURES, kept_for: str | None = None
    ) -> list[int]:
        """Only the prompt's tokens: no length limit applies, and no grammar is compiled."""
        return self._style(chat).prompt(chat, created, pictures, kept_for).tokens

    def _style(self, chat: Chat) -> _Style:
        return self._with_tools if chat.tools and chat.tool_choice != "none" else self._plain


def _least_chars(chat: Chat) -> int:
    """Text that every template shows. Of a tool's schema some show only the names of the arguments."""
    tools = [] if chat.tool_choice == "none" else [tool for tool in chat.tools if not tool.deferred]
    texts = [message.content for message in chat.messages] + [tool.description for tool in tools]
    properties = [tool.parameters.get("properties") for tool in tools]
    texts += [name for names in properties if isinstance(names, dict) for name in names]
    return sum(map(len, texts))


def _answer_fields(task: Chat | Complete) -> JsonObject:
    if task.answer_grammar and task.answer_schema is not None:
        raise RelayError(400, "A grammar cannot be combined with a JSON schema.", param="grammar")
    if task.answer_grammar:
        return {"answer_grammar": to_lark(task.answer_grammar, "grammar")}
    if task.answer_schema is not None:
        return {"answer": enforceable(task.answer_schema, param="response_format", strict=True)}
    return {}


def _refuse_conflicts(job: Job, *, calls: bool, constrained: bool) -> None:
    """Refuse options that extend a reply, since JSON and calls end where their grammar ends."""
    sampling, chat = job.sampling, job.task
    for param, is_set in (("ignore_eos", sampling.ignore_eos), ("min_tokens", sampling.min_tokens > 1)):
        if is_set and (calls or constrained):
            raise RelayError(
                400,
                f"{param} cannot be combined with tools, a grammar or a JSON response_format.",
                param=param,
            )
    if not isinstance(chat, Chat) or not chat.continue_final:
        return
    final = chat.messages[-1] if chat.messages else None
    if not final or final.role != "assistant" or final.calls:
        message = "Only an assistant's message without tool calls can be continued."
        raise RelayError(400, message, param="continue_final_message")
    if constrained and final.content:
        message = "A message cannot be continued under a grammar, a JSON response_format or a required call."
        raise RelayError(400, message, param="continue_final_message")
