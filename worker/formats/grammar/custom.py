"""Grammars that a request brings, as llguidance's Lark."""

import json
import re

from llguidance import gbnf_to_lark as gbnf
from llguidance import regex_to_lark

from shared.errors import RelayError
from shared.limits.budget import checkpoint
from shared.protocol.job import Grammar

MAX_GRAMMAR_CHARS = 256 * 1024
_LARK_TEXT = re.compile(r'"(?:[^"\\\n]|\\.)*+"|(?://|#).*|/(?:[^/\\\n]|\\.)++/')
# These count or name tokens, or need the engine to take tokens back.
_NOT_TEXT = re.compile(r"<[^<>\s]{1,200}>|\b(?:stop|max_tokens|temperature)(?= *=)")
# llama-server takes Lark in its `grammar` field too.
_LOOKS_LIKE_LARK = re.compile(r"^[ \t]*(%llguidance\b|start[ \t]*:(?!:=))", re.MULTILINE)
_GBNF_ESCAPE = re.compile(r"\\(?:x([0-9a-fA-F]{2})|u([0-9a-fA-F]{4})|U([0-9a-fA-F]{8})|.)")


def to_lark(grammar: Grammar, param: str) -> str:
    checkpoint()
    source = grammar.source.removeprefix("\ufeff")
    if len(source) > MAX_GRAMMAR_CHARS:
        raise refusal(param, f"it has {len(source)} characters, and the limit is {MAX_GRAMMAR_CHARS}")
    if grammar.syntax == "regex":
        return f"start: /{regex_to_lark(source, 'dw')}/" if source else 'start: ""'
    if grammar.syntax == "gbnf" and not _LOOKS_LIKE_LARK.search(source):
        try:
            return _from_gbnf(source)
        except Exception as error:  # The converter raises plain Exceptions, and IndexError at the end.
            raise refusal(param, str(error)[:300]) from error
    if found := _NOT_TEXT.search(_LARK_TEXT.sub("", source)):
        raise refusal(param, f"it must describe text only, and {found[0]} is about tokens")
    return source


def refusal(param: str, reason: str) -> RelayError:
    subject = "A tool's grammar" if param == "tools" else "The grammar"
    return RelayError(400, f"{subject} does not compile: {reason}.", param=param)


def _from_gbnf(source: str) -> str:
    """GBNF has no lexer, and a greedy one would swallow the "s" of `word "s"`.

    So a grammar without recursion becomes one terminal, which means exactly what it does in llama.cpp.
    """
    rules = gbnf.GrammarParser().parse(_GBNF_ESCAPE.sub(_spell_escape, source))
    # Names of our own, since GBNF's can differ in case alone, begin with a digit, or be "start".
    names = {name: name if name == "root" else f"rule{index}" for index, name in enumerate(rules)}
    for rule in rules.values():
        rule.name = names[rule.name]
        _repair(rule, names)
    rules = {rule.name: rule for rule in rules.values()}
    gbnf.resolve(rules)
    lines = [f"{rule.name}: {rule.alternatives.top_str()}" for rule in rules.values()]
    if rules["start"].alternatives.is_terminal():
        lines = ["start: ROOT", *(re.sub("^start:", "ROOT:", line) for line in lines)]
    return "\n".join(lines)


def _spell_escape(escape: re.Match[str]) -> str:
    """The converter garbles `\\u` and `\\U`."""
    digits = escape[1] or escape[2] or escape[3]
    if not digits:
        return escape[0]
    code = int(digits, 16)
    return f"\\x{code:02x}" if code < 0x80 else chr(code)


def _repair(node: gbnf.ASTNode, names: dict[str, str]) -> None:
    if isinstance(node, gbnf.RuleRefNode):
        if node.name not in names:
            raise ValueError(f"the rule {node.name!r} is not defined")
        node.name = names[node.name]
    elif isinstance(node, gbnf.RegexNode) and node.rx == ".":
        node.rx = "(?s:.)"
    elif isinstance(node, gbnf.LiteralNode):
        node.value = json.dumps(_GBNF_ESCAPE.sub(_unescape, node.value), ensure_ascii=False)[1:-1]
    for child in node.children():
        _repair(child, names)


def _unescape(escape: re.Match[str]) -> str:
    letter = escape[0][1]
    return chr(int(escape[1], 16)) if escape[1] else {"n": "\n", "r": "\r", "t": "\t"}.get(letter, letter)
