"""The grammars of a ReplyFormat: one for each phase, starting at the gap before that phase.

Delimiters are plain bytes here, so it makes no difference whether one comes as a token or spelled out.
"""

import json

from shared.errors import RelayError
from shared.protocol.job import JsonObject
from shared.schemas.compiler import LONG_KEYWORD
from worker.formats.families import NAME, SPACE, Elements, Keywords, Quotes, Tags
from worker.formats.grammar.elements import ElementGrammar
from worker.formats.grammar.lark import Lark
from worker.formats.grammar.nested import JsonGrammar, QuotedGrammar
from worker.formats.grammar.python import PythonGrammar
from worker.formats.grammar.tags import tags_rule
from worker.formats.reply_format import Phase, ReplyFormat, literal, with_placeholders

# The token that ends a header may run on into the free text.
_OVERHANG = r"\s{0,2}"
# llguidance computes all forced text at once, and a schema or a request's own grammar can force megabytes.
_NO_FORCING = '\n%llguidance {"no_forcing": true}'


def grammars(reply_format: ReplyFormat) -> dict[Phase, str]:
    thinking, channels = reply_format.family.thinking, reply_format.family.channels
    headers: dict[Phase, str] = {}
    if thinking and reply_format.may_think:
        headers[Phase.REASONING] = literal(thinking.open)
    if channels:
        headers[Phase.TEXT] = channels.answer_pattern
    if channels and channels.preamble:
        headers[Phase.PREAMBLE] = literal(channels.preamble)
    sources = {phase: f"start: /{reply_format.lead}{header}{_OVERHANG}/" for phase, header in headers.items()}
    if reply_format.has_answer:
        sources[Phase.ANSWER] = _answer(reply_format)
    if reply_format.tools:
        syntax = reply_format.family.calls
        sources[Phase.CALLS] = _calls(
            reply_format, reply_format.lead, syntax.open_pattern or literal(syntax.open)
        )
    if closing := reply_format.family.closing:
        if closing.end:
            sources[Phase.CLOSING] = f"start: /{literal(closing.end)}/"
        if closing.calls_open is not None and reply_format.tools and not reply_format.has_answer:
            sources[Phase.LATE_CALLS] = _calls(reply_format, "", literal(closing.calls_open))
    return sources


def _answer(reply_format: ReplyFormat) -> str:
    lark, channels = Lark(), reply_format.family.channels
    if reply_format.start is Phase.ANSWER:
        header = ""
    elif channels:
        header = reply_format.lead + channels.answer_pattern
    else:
        header = "" if reply_format.answer_keeps_space else reply_format.lead
    if reply_format.answer is not None:
        source = lark.source(f"{lark.pattern(header)} {lark.json(reply_format.answer)}")
        return source + _NO_FORCING if LONG_KEYWORD in reply_format.answer else source
    framed = {"lark_grammar": lark.source(f"{lark.pattern(header)} @answer")}
    own = {"name": "answer", "lark_grammar": reply_format.answer_grammar}
    parts: list[JsonObject] = [framed, own] if header else [own]
    parts[0]["lark_grammar"] += _NO_FORCING
    return json.dumps({"grammars": parts})


def _calls(reply_format: ReplyFormat, lead: str, opening: str) -> str:
    lark, syntax = Lark(), reply_format.family.calls
    tail = syntax.tail_pattern or with_placeholders(syntax.tail)
    gap = SPACE if syntax.any_spacing else ""
    call = lark.rule(
        *(
            f"{lark.pattern(reply_format.head(literal(name)) + gap)} "
            f"{_arguments(lark, reply_format, name)} {lark.pattern(tail.replace(NAME, literal(name)))}"
            for name in reply_format.tools
        )
    )
    calls = call
    if reply_format.parallel and syntax.between is not None:
        calls = f"{call} ({lark.text(syntax.between)} {call})*"
    if syntax.may_be_empty and not reply_format.constrains_gaps:
        calls = f"({calls})?"
    source = lark.source(f"{lark.pattern(lead)} {lark.pattern(opening)} {calls} {lark.text(syntax.close)}")
    return (
        source + _NO_FORCING if any(LONG_KEYWORD in each for each in reply_format.tools.values()) else source
    )


def _arguments(lark: Lark, reply_format: ReplyFormat, name: str) -> str:
    syntax, schema = reply_format.family.calls, reply_format.tools[name]
    definitions, any_order = schema.get("$defs", {}), name in reply_format.any_order
    match syntax.arguments:
        case Tags() as tags:
            tags = tags.always_wrapped() if name in reply_format.input_grammars else tags
            rule = tags_rule(lark, tags, schema, any_order=any_order)
        case Elements() as elements:
            rule = ElementGrammar(lark, elements, definitions, any_order=any_order).arguments(schema)
        case Keywords():
            rule = PythonGrammar(lark, definitions, any_order=any_order).keywords(schema)
        case Quotes(quote):
            rule = QuotedGrammar(lark, definitions, quote, any_order=any_order).value(schema)
        case _:
            values = JsonGrammar(lark, definitions, any_order=any_order, any_spacing=syntax.any_spacing)
            rule = values.value(schema)
    if rule is None:
        raise RelayError(400, f"No arguments can satisfy the parameters of {name}.", param="tools")
    return rule
