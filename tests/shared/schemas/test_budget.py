import os
import signal
import sys
import threading
import weakref

import pytest
import regex

from shared.errors import RelayError
from shared.limits import sandbox
from shared.limits.budget import Budget, OverBudget
from shared.schemas import check_schema
from shared.schemas.patterns.matching import _compile, matches

ENDLESS = (sum, range(10**15))
"""Native code, which passes no checkpoint."""


def test_native_code_is_stopped_at_the_budget():
    with pytest.raises(OverBudget, match=r"0\.05 s of CPU"), Budget(0.05).charged():
        sandbox.call(*ENDLESS)
    assert sandbox.call(abs, -1).result == 1


def test_native_code_is_stopped_when_the_client_leaves():
    child, budget = sandbox.call(os.getpid).result, Budget(3600)
    threading.Timer(0.05, lambda: setattr(budget, "is_cancelled", True)).start()
    with pytest.raises(RelayError, match="client left"), budget.charged():
        sandbox.call(*ENDLESS)
    with pytest.raises(ProcessLookupError):
        os.kill(child, 0)


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux limits a process's memory")
def test_too_much_memory_is_a_400():
    with pytest.raises(OverBudget, match="128 MB"), Budget().charged():
        sandbox.call(bytes, 2**30)


@pytest.mark.parametrize("sent", [signal.SIGKILL, signal.SIGTERM, signal.SIGSTOP])
def test_a_child_that_is_killed_or_hangs_is_not_the_requests_fault(sent, monkeypatch):
    child = sandbox.call(os.getpid).result
    monkeypatch.setattr(sandbox, "MAX_WALL_S", 0.2)
    with pytest.raises(RelayError) as failure:
        sandbox.call(os.kill, child, sent)
    assert (failure.value.status, failure.value.code) == (503, "process_killed")
    monkeypatch.undo()
    assert sandbox.call(abs, -1).result == 1


def test_one_budget_spans_a_requests_schemas_also_those_that_are_cached():
    schema = {"properties": {f"p{n}": {"type": "integer", "maximum": n} for n in range(100)}}
    first = Budget()
    with first.charged():
        check_schema(schema, param="tools[0]", strict=True)
    with pytest.raises(OverBudget) as refusal, Budget(first.spent_s * 20).charged():
        [check_schema(schema, param=f"tools[{n}]", strict=True) for n in range(100)]
    assert refusal.value.param != "tools[0]"


def test_compiled_patterns_are_not_kept_for_good():
    first = weakref.ref(_compile("^[a-z]{19000}$", regex.ASCII))
    assert first()
    assert not any(matches(f"^[a-z]{{{count}}}$", "a") for count in (19_001, 19_002))
    assert not first()
