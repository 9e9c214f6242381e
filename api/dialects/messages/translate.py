"""From a Messages request to a job."""

from api.dialects.common.prepared import PreparedRequest
from api.dialects.common.request.constraints import Constraint
from api.dialects.common.request.fields import as_effort
from api.dialects.common.request.media import Media
from api.dialects.common.request.origin import Origin
from api.dialects.common.request.tools import Toolbox
from api.dialects.common.request.unsupported import UNSUPPORTED
from api.dialects.messages.render import MessagesRenderer
from api.dialects.messages.request import CountRequest, MessagesRequest
from api.dialects.messages.turns import declare, declare_added_tools, removed_tools, to_messages
from api.http.errors import refuse
from api.http.resources import off_event_loop
from shared.protocol.job import Chat, Message, ReasoningEffort

_UNSUPPORTED = {**UNSUPPORTED, "container": (), "mcp_servers": ([],)}
_OPENAI_CHOICES = {"auto": "auto", "none": "none", "any": "required", "tool": "function"}


async def translate(request: MessagesRequest, origin: Origin) -> PreparedRequest:
    request.check_extras({"compaction": ()})
    # A limit of 0 asks for the prompt to be cached, which takes the step that draws one token.
    sampling = request.sampling(request.max_tokens or 1, None)
    toolbox, constraint = Toolbox(origin.ignored), _constraint(request)
    media = origin.media(request.model)
    job = origin.job(
        request.model,
        await off_event_loop(lambda: to_chat(request, toolbox, media)),
        sampling,
        request.retention,
        given=request.model_fields_set,
    )
    renderer = MessagesRenderer(
        job, shows_thinking=request.thinking.display != "omitted", shows_answer=request.max_tokens != 0
    )
    return PreparedRequest(
        job, renderer, params=constraint.params, schemas=toolbox.schemas(constraint), media=media
    )


def to_chat(request: CountRequest, toolbox: Toolbox, media: Media) -> Chat:
    """Fills the toolbox, which is empty before."""
    request.check_extras(_UNSUPPORTED)
    if request.thread:
        if request.thread.type != "create":
            reason = "no thread is kept by this server. Send the whole conversation in messages"
            raise refuse("thread", reason, "unsupported_parameter")
        toolbox.ignored.add("thread")
    choice, constraint = request.tool_choice, _constraint(request)
    _declare_tools(request, toolbox)
    policy = toolbox.policy(_OPENAI_CHOICES[choice.type], name=choice.name)
    messages = to_messages(request, toolbox, media)
    if not any(choice.name in message.loads_tools for message in messages):
        toolbox.show([choice.name])
    allowed = policy.allowed
    if removed := removed_tools(request.messages):
        allowed = [name for name in allowed or toolbox.forms if name not in removed]
    chat = Chat(
        kind="chat",
        messages=messages,
        tools=toolbox.tools,
        tool_choice=policy.mode,
        allowed_tools=allowed,
        parallel_calls=not choice.disable_parallel_tool_use and not policy.is_single_call,
        answer_schema=constraint.schema,
        answer_grammar=constraint.grammar,
        reasoning_effort=_effort(request, messages),
        reasoning_budget=request.thinking.budget_tokens if request.thinking.type == "enabled" else None,
        template_kwargs=request.chat_template_kwargs,
        continue_final=messages[-1].role == "assistant",
    )
    if chat.continue_final and messages[-1].calls:
        raise refuse("messages", "the last tool_use has no tool_result after it")
    return chat


def _declare_tools(request: CountRequest, toolbox: Toolbox) -> None:
    for index, tool in enumerate(request.tools):
        declare(tool, f"tools[{index}]", toolbox)
    # Deferred tools are out of reach if the search for them is a hosted tool, or if there is none.
    has_hosted_search = any(tool.type.startswith("tool_search") for tool in request.tools)
    if has_hosted_search or all(tool.deferred for tool in toolbox.tools):
        toolbox.show(list(toolbox.forms))
    declare_added_tools(request.messages, toolbox)


def _constraint(request: CountRequest) -> Constraint:
    form = request.output_config.format or request.output_format
    return request.constraint(Constraint("output_config.format.schema", form.schema_ if form else None))


def _effort(request: CountRequest, messages: list[Message]) -> ReasoningEffort | None:
    """Thinking is off unless it is asked for: Anthropic's clients expect text in the first block."""
    kind = request.thinking.type
    if kind == "disabled" or (kind == "between_tools" and not _follows_a_call(messages)):
        return "none"
    return as_effort(request.output_config.effort or (None if kind == "enabled" else "medium"))


def _follows_a_call(messages: list[Message]) -> bool:
    return next((bool(message.calls) for message in reversed(messages) if message.role == "assistant"), False)
