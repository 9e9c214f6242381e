"""The grammars of a ReplyFormat: one for each phase, starting at the gap before that phase.

Delimiters are plain bytes here, so it makes no difference whether one comes as a token or spelled out.
"""

from shared.protocol.job import JsonObject
from worker.formats.families import SPACE, Quotes, Tags
from worker.formats.grammar.lark import Lark
from worker.formats.grammar.quoted import QuotedGrammar
from worker.formats.grammar.tags import tags_rule
from worker.formats.reply_format import Phase, ReplyFormat, literal

# The token that ends a header may run on into the free text.
_OVERHANG = r"\s{0,2}"


def grammars(reply_format: ReplyFormat) -> dict[Phase, str]:
    thinking, channels = reply_format.family.thinking, reply_format.family.channels
    headers: dict[Phase, str] = {}
    if thinking and reply_format.may_think:
        headers[Phase.REASONING] = literal(thinking.open)
    if channels:
        headers |= {Phase.TEXT: channels.answer_pattern, Phase.PREAMBLE: literal(channels.preamble)}
    sources = {phase: f"start: /{reply_format.lead}{header}{_OVERHANG}/" for phase, header in headers.items()}
    if reply_format.answer is not None:
        lark = Lark()
        header = reply_format.lead + (channels.answer_pattern if channels else "")
        sources[Phase.ANSWER] = lark.source(f"{lark.pattern(header)} {lark.json(reply_format.answer)}")
    if reply_format.tools:
        sources[Phase.CALLS] = _calls(reply_format)
    return sources


def _calls(reply_format: ReplyFormat) -> str:
    lark, syntax = Lark(), reply_format.family.calls
    tail = lark.pattern(syntax.tail_pattern or literal(syntax.tail))
    gap = SPACE if syntax.any_spacing else ""
    call = lark.rule(
        *(
            f"{lark.pattern(reply_format.head(literal(name)) + gap)} "
            f"{_arguments(lark, reply_format, schema)} {tail}"
            for name, schema in reply_format.tools.items()
        )
    )
    calls = call
    if reply_format.parallel and syntax.between is not None:
        calls = f"{call} ({lark.text(syntax.between)} {call})*"
    if syntax.may_be_empty and not reply_format.constrains_gaps:
        calls = f"({calls})?"
    opening = lark.pattern(syntax.open_pattern or literal(syntax.open))
    return lark.source(f"{lark.pattern(reply_format.lead)} {opening} {calls} {lark.text(syntax.close)}")


def _arguments(lark: Lark, reply_format: ReplyFormat, schema: JsonObject) -> str:
    syntax = reply_format.family.calls
    match syntax.arguments:
        case Tags() as tags:
            return tags_rule(lark, tags, schema)
        case Quotes(quote):
            return QuotedGrammar(lark, quote, schema.get("$defs", {})).value(schema)
    return lark.json(schema, any_spacing=syntax.any_spacing)
