"""Chooses the family that a template is served with. One that the template contradicts is never used."""

import logging
from dataclasses import dataclass, replace
from itertools import product

from shared.errors import RelayError
from worker.formats.detect.derive import derive_family
from worker.formats.detect.known import FAMILIES, GENERIC, named_family
from worker.formats.detect.markers import Markers
from worker.formats.detect.probe import KEYS, USER, VALUES, NotDerived, Probe
from worker.formats.detect.proof import Call, Disproved, Proof
from worker.formats.detect.turns import derive_turn
from worker.formats.families import Family
from worker.formats.prompt.instructions import write_calls
from worker.formats.prompt.template import Template
from worker.formats.vocabulary import Vocabulary

logger = logging.getLogger(__name__)

EXAMPLE: Call = ("get_weather", {"city": "Paris", "days": 3})


@dataclass(frozen=True)
class Choice:
    family: Family
    example_call: str


def choose_family(template: Template, vocabulary: Vocabulary, name: str | None = None) -> Choice:
    try:
        chooser = _Chooser(template, vocabulary)
        choice = chooser.named(named_family(name)) if name else chooser.detected()
        failures = chooser.failures
    except RelayError:
        choice = with_our_prompt(named_family(name) if name else GENERIC)
        failures = ["the template takes too long or writes too much, even on a short conversation"]
    if failures and choice.family.tools_prompt == "plain":
        fields = {"family": choice.family.name, "reason": "; ".join(dict.fromkeys(failures))}
        logger.warning("tools are described by our prompt, not the template's", extra={"fields": fields})
    return choice


def with_our_prompt(family: Family) -> Choice:
    if family.tools_prompt == "template":
        family = replace(family, tools_prompt="plain")
    return Choice(family, write_calls(family.calls, [EXAMPLE]))


class _Chooser:
    def __init__(self, template: Template, vocabulary: Vocabulary) -> None:
        self.failures: list[str] = []
        self._template = template
        ends = frozenset(map(vocabulary.spell, vocabulary.end_tokens)) - {""}
        self._probe = probe = Probe(template, Markers([]), ends)
        # Vocabularies have thousands of special tokens. Templates may also put one together from parts.
        texts = [probe.render([USER, *probe.calling({KEYS[0]: VALUES[0]})]), *probe.prompts]
        text = "".join([template.source, *texts])
        used = {special for special in vocabulary.special_tokens if special in text}
        self._probe = replace(probe, markers=Markers(used | ends))
        self._turn = derive_turn(self._probe)

    def named(self, family: Family) -> Choice:
        """The operator's syntax holds. Where the template would contradict it, our prompt teaches it."""
        if family.tools_prompt != "template":
            return with_our_prompt(family)
        proved = self._proved(family, self._probe) if self._template.shows_tools else None
        return proved or with_our_prompt(family)

    def detected(self) -> Choice:
        source, shows_tools = self._template.source, self._template.shows_tools
        signed = [family for family in FAMILIES if family.signs and all(s in source for s in family.signs)]
        for family in signed:
            if not shows_tools:
                return self.named(family)
            if family.tools_prompt == "template" and (choice := self._proved(family, self._probe)):
                return choice
        if choice := self._derived(signed):
            return choice
        if not shows_tools:
            self.failures.clear()  # It knows nothing of tools, which is no fault.
        own_prompt = [family for family in signed if family.tools_prompt != "template"]
        return with_our_prompt(own_prompt[0] if own_prompt else self._generic())

    def _derived(self, signed: list[Family]) -> Choice | None:
        """Templates differ in whether they want arguments as an object, and no text as an empty string."""
        for null_content, string_arguments in product((False, True), repeat=2):
            probe = replace(self._probe, string_arguments=string_arguments, null_content=null_content)
            try:
                family = derive_family(probe, derive_turn(probe))
            except NotDerived as error:
                self.failures += [] if null_content or string_arguments else [str(error)]
                continue
            # A relative of a known family has the same faults to repair.
            family = replace(family, name=_name_of(family), repairs=signed[0].repairs if signed else ())
            if choice := self._proved(family, probe):
                return choice
        return None

    def _proved(self, family: Family, probe: Probe) -> Choice | None:
        turn = self._turn if probe is self._probe else derive_turn(probe)
        # Our prompt would only prove that we can read what we write.
        as_written = replace(family, tools_prompt="listed") if family.tools_prompt == "plain" else family
        proof = Proof(as_written, probe, turn)
        try:
            proof.check()
            return Choice(family, proof.written([EXAMPLE]))
        except (Disproved, RelayError) as error:
            self.failures.append(f"{family.name}: {error}")
            return None

    def _generic(self) -> Family:
        turn = self._turn
        family = replace(GENERIC, ends=(turn.end,) if turn.has_own_end and not turn.opening else ())
        if turn.thinking is None or turn.opening:
            return family
        thinking = replace(turn.thinking, open=turn.thinking.open.lstrip())
        return replace(family, name="generic-thinking", thinking=thinking)


def _name_of(derived: Family) -> str:
    """The name that `--family` has for the same syntax, if it has one."""
    two_calls = [EXAMPLE, EXAMPLE]
    for family in FAMILIES:
        same_calls = write_calls(family.calls, two_calls) == write_calls(derived.calls, two_calls)
        if same_calls and not family.signs and family.thinking == derived.thinking:
            return family.name
    return derived.name
