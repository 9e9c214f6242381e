"""The grammars of a Plan: one for each part that a reply can go on with, from the gap before it.

Markers are plain bytes here, so it makes no difference whether one comes as a token or spelled out.
"""

from shared.protocol.job import JsonObject
from worker.formats.families import SPACE, Quotes, Tags
from worker.formats.grammar.lark import Lark
from worker.formats.grammar.quoted import QuotedGrammar
from worker.formats.grammar.tags import tags_rule
from worker.formats.reply_format import Phase, Plan, literal

# The token that ends a header may run on into the free text.
_OVERHANG = r"\s{0,2}"


def grammars(plan: Plan) -> dict[Phase, str]:
    thinking, channels = plan.family.thinking, plan.family.channels
    headers: dict[Phase, str] = {}
    if thinking and plan.may_think:
        headers[Phase.REASONING] = literal(thinking.open)
    if channels:
        headers |= {Phase.TEXT: channels.answer_pattern, Phase.PREAMBLE: literal(channels.preamble)}
    sources = {phase: f"start: /{plan.lead}{header}{_OVERHANG}/" for phase, header in headers.items()}
    if plan.answer is not None:
        lark = Lark()
        header = plan.lead + (channels.answer_pattern if channels else "")
        sources[Phase.ANSWER] = lark.source(f"{lark.pattern(header)} {lark.json(plan.answer)}")
    if plan.tools:
        sources[Phase.CALLS] = _calls(plan)
    return sources


def _calls(plan: Plan) -> str:
    lark, syntax = Lark(), plan.family.calls
    tail = lark.pattern(syntax.tail_pattern or literal(syntax.tail))
    gap = SPACE if syntax.any_spacing else ""
    call = lark.rule(
        *(
            f"{lark.pattern(plan.head(literal(name)) + gap)} {_arguments(lark, plan, schema)} {tail}"
            for name, schema in plan.tools.items()
        )
    )
    calls = (
        f"{call} ({lark.text(syntax.between)} {call})*"
        if plan.parallel and syntax.between is not None
        else call
    )
    if syntax.may_be_empty and not plan.binds_gaps:
        calls = f"({calls})?"
    opening = lark.pattern(syntax.open_pattern or literal(syntax.open))
    return lark.source(f"{lark.pattern(plan.lead)} {opening} {calls} {lark.text(syntax.close)}")


def _arguments(lark: Lark, plan: Plan, schema: JsonObject) -> str:
    syntax = plan.family.calls
    match syntax.arguments:
        case Tags() as tags:
            return tags_rule(lark, tags, schema)
        case Quotes(quote):
            return QuotedGrammar(lark, quote, schema.get("$defs", {})).value(schema)
    return lark.json(schema, any_spacing=syntax.any_spacing)
