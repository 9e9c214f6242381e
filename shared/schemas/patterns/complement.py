"""Writes patterns for the strings that other patterns do not match, since llguidance has no `not`.

The patterns run side by side as one automaton, which is then written as a pattern again. A string
is left out where regex dialects disagree on it, and where the automaton grows too large.
"""

import re
from collections.abc import Iterable, Sequence
from itertools import groupby

import regex

from shared.limits.budget import checkpoint
from shared.schemas.patterns.matching import check_pattern, matches_as
from shared.schemas.patterns.syntax import (
    ANY_CHARACTER,
    Group,
    Part,
    PatternError,
    Repeat,
    Token,
    escape,
    parse,
)

_MAX_STATES = 128
_MAX_CHARS = 12_000
_MAX_WORD_CHARS = 48

# The alphabet is ASCII, and one letter that stands for all others but the spaces.
_OTHER = "é"
_ALPHABET = ["\t", "\n", *map(chr, range(0x20, 0x7F)), _OTHER]
_NOT_OTHER = r"\u007f-\u00a0\u1680\u180e\u2000-\u200a\u2028\u2029\u202f\u205f\u3000\ufeff"
_TELLS_OTHERS_APART = re.compile(r"\\[dDwWpP]|\\u(?!00[0-7])|\[:|[^\x00-\x7f]")

_Thread = tuple[tuple[Part, int], ...]
"""What is left of a pattern: its parts, each with the number of times that it has repeated."""
_Progress = frozenset[_Thread] | None
"""One pattern's threads. None once it has matched."""
_State = tuple[_Progress, ...]


def other_than(words: Iterable[str]) -> str:
    """A pattern for the strings that are none of `words`."""
    return f"^{_other_endings(sorted(set(words)), 0)}$"


def _other_endings(words: list[str], depth: int) -> str:
    checkpoint()
    longer = [word for word in words if len(word) > depth]
    groups = {letter: list(group) for letter, group in groupby(longer, lambda word: word[depth])}
    options = [f"[^{escape(''.join(groups))}]{ANY_CHARACTER}*" if groups else f"{ANY_CHARACTER}+"]
    if depth < _MAX_WORD_CHARS:
        options += [escape(letter) + _other_endings(group, depth + 1) for letter, group in groups.items()]
    return f"({'|'.join(options)})" + ("?" if len(longer) == len(words) else "")


def combine(wanted: Sequence[str], unwanted: Sequence[str]) -> str | None:
    """A pattern for strings that match all of `wanted` and none of `unwanted`. None if none is found."""
    try:
        moves, accepting = _Automaton(wanted, unwanted).explore()
    except PatternError:
        return None
    size = len(moves)
    while size:
        try:
            return _as_pattern(moves[:size], accepting)
        except PatternError:
            size //= 2
    return None


class _Automaton:
    def __init__(self, wanted: Sequence[str], unwanted: Sequence[str]) -> None:
        self.starts: list[_Thread] = [((parse(pattern), 0),) for pattern in [*wanted, *unwanted]]
        self.goals = [True] * len(wanted) + [False] * len(unwanted)
        self.letters: dict[str, tuple[set[str], set[str]]] = {}

    def explore(self) -> tuple[list[dict[int, list[str]]], set[int]]:
        """For each state, the letters that lead to each other state. And the states that accept."""
        states: list[_State] = [tuple(frozenset([start]) for start in self.starts)]
        numbers: dict[_State, int] = {}
        moves: list[dict[int, list[str]]] = []
        accepting = set()
        for number, state in enumerate(states):
            ends = [p is None or _advance(p, at_start=not number, at_end=True) is None for p in state]
            if ends == self.goals:
                accepting.add(number)
            moves.append({})
            for letter, target in self.targets(state, at_start=not number).items():
                if target not in numbers and len(states) < _MAX_STATES:
                    numbers[target] = len(states)
                    states.append(target)
                if target in numbers:
                    moves[number].setdefault(numbers[target], []).append(letter)
        return moves, accepting

    def targets(self, state: _State, *, at_start: bool) -> dict[str, _State]:
        targets: dict[str, _State] = dict.fromkeys(_ALPHABET, ())
        for progress, start, goal in zip(state, self.starts, self.goals, strict=True):
            # A pattern may match anywhere, so it starts anew at every letter.
            steps = None if progress is None else _advance(progress | {start}, at_start=at_start)
            if steps is None:
                targets = {letter: (*target, None) for letter, target in targets.items() if goal}
                continue
            following: dict[str, set[_Thread]] = {letter: set() for letter in _ALPHABET}
            for text, rest in steps:
                checkpoint()
                taken, disputed = self.letters_of(text)
                for letter in taken:
                    following[letter].add(rest)
                for letter in disputed:
                    targets.pop(letter, None)
            restarts = _advance([start], at_start=False) != []
            targets = {
                letter: (*target, frozenset(following[letter]))
                for letter, target in targets.items()
                if following[letter] or restarts or not goal
            }
        return targets

    def letters_of(self, text: str) -> tuple[set[str], set[str]]:
        """The letters that a token takes, and those on which it has no single answer."""
        if text == "$":
            return set(), {"\n"}  # Python's matches before a final newline.
        if text not in self.letters:
            taken = {letter for letter in _ALPHABET if matches_as(text, letter, regex.UNICODE)}
            self.letters[text] = (taken, {_OTHER} if _TELLS_OTHERS_APART.search(text) else set())
        return self.letters[text]


def _advance(
    threads: Iterable[_Thread], *, at_start: bool, at_end: bool = False
) -> list[tuple[str, _Thread]] | None:
    """The tokens that can come next, each with what follows it. None if the pattern has matched."""
    steps, waiting, seen = [], list(threads), set()
    while waiting:
        checkpoint()
        thread = waiting.pop()
        if not thread:
            return None
        if thread in seen:
            continue
        seen.add(thread)
        (part, count), rest = thread[0], thread[1:]
        match part:
            case Token("^"):
                waiting += [rest] if at_start else []
            case Token("$") if at_end:
                waiting.append(rest)
            case Token(text) if not text.startswith("(?"):
                steps.append((text, rest))
            case Group("" | "(" | "(?:", options):
                waiting += [(*((inner, 0) for inner in option), *rest) for option in options]
            case Repeat(inner, least, most):
                if count >= least:
                    waiting.append(rest)
                if most is None or count < most:
                    again = min(count + 1, least) if most is None else count + 1
                    waiting.append(((inner, 0), (part, again), *rest))
            case _:
                raise PatternError("it has flags")
    return steps


def _as_pattern(moves: list[dict[int, list[str]]], accepting: set[int]) -> str | None:
    """Remove the states one by one, and join the ways into each with the ways out of it."""
    entry, end = -1, -2
    edges = {entry: {0: ""}}
    for state, letters in enumerate(moves):
        edges[state] = {target: _letter_set(letters[target]) for target in letters if target < len(moves)}
        if state in accepting:
            edges[state][end] = ""
    for state in reversed(range(len(moves))):
        leaving = edges.pop(state)
        loop = f"({leaving.pop(state)})*" if state in leaving else ""
        for targets in edges.values():
            checkpoint()
            if (entering := targets.pop(state, None)) is None:
                continue
            for target, text in leaving.items():
                way = entering + loop + text
                targets[target] = f"({targets[target]}|{way})" if target in targets else way
                if len(targets[target]) > _MAX_CHARS:
                    raise PatternError("it is too long")
    if end not in edges[entry]:
        return None
    pattern = f"^{edges[entry][end]}$"
    check_pattern(pattern)
    return pattern


def _letter_set(letters: list[str]) -> str:
    if _OTHER in letters:
        missing = [code for code in range(0x7F) if chr(code) not in letters]
        return f"[^{_ranges(missing)}{_NOT_OTHER}]"
    return escape(letters[0]) if len(letters) == 1 else f"[{_ranges(list(map(ord, letters)))}]"


def _ranges(codes: list[int]) -> str:
    runs = [[code for _, code in run] for _, run in groupby(enumerate(codes), lambda at: at[1] - at[0])]
    return "".join(escape(chr(run[0])) + (f"-{escape(chr(run[-1]))}" if run[1:] else "") for run in runs)
