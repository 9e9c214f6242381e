"""What a request's schemas and grammars may take from a worker."""

import pytest
from llguidance import LLParserLimits

from shared.errors import RelayError
from shared.limits.budget import Budget, OverBudget
from shared.protocol.job import Grammar
from tests.worker.formats.driving import Run, make_job, own_format, tool


def test_a_grammar_that_forces_megabytes_is_followed_token_by_token():
    run = Run(own_format("generic"), make_job(answer_grammar=Grammar(syntax="regex", source="a{3000000}")))
    assert run.reader.forced() == []
    assert run.write("aaa").cut().text == "aaa"


def test_a_mask_that_llguidance_gives_up_on_is_a_400(monkeypatch):
    monkeypatch.setattr("worker.formats.output.masks.limits", lambda _: LLParserLimits(step_max_items=100))
    options = [{"items": {"$ref": "#"}, "maxItems": count} for count in range(1, 40)]
    run = Run(own_format("generic"), make_job(answer_schema={"anyOf": options}))
    with pytest.raises(RelayError, match="work for one token") as refusal:
        run.write("[[[]]]")
    assert refusal.value.status == 400


def test_compiling_a_grammar_counts_against_the_budget():
    source = "start: " + " | ".join(f"/a{n}[a-z]{{1,{n + 1}}}/" for n in range(5000))
    with pytest.raises(OverBudget), Budget(0.02).charged():
        own_format("generic").prepare(make_job(answer_grammar=Grammar(syntax="lark", source=source)))


def test_tools_far_too_long_for_the_context_are_refused_before_they_are_rendered():
    tools = [tool(f"t{n}", {"x" * 1000: {"$dynamicRef": "#refused-later"}}, strict=True) for n in range(10)]
    with pytest.raises(RelayError, match="far more"):
        own_format("generic").prepare(make_job(tools=tools), context=100)
