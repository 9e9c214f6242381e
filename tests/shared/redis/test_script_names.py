"""Lua scripts are reached only through typed functions, where mypy sees their arguments and results."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[3]
REDIS = ROOT / "shared" / "redis"
SCRIPTS = sorted(path.stem for path in REDIS.rglob("*.lua") if path.stem != "prelude")


def names_run_in(path):
    return re.findall(r'\.run(?:_with_retry)?\(\s*"(\w+)"', path.read_text())


def test_each_script_is_run_by_exactly_one_function():
    assert SCRIPTS
    assert sorted(name for path in REDIS.glob("*.py") for name in names_run_in(path)) == SCRIPTS


def test_no_other_package_runs_a_script():
    sources = [
        path for package in ("api", "cli", "shared", "worker") for path in (ROOT / package).rglob("*.py")
    ]
    for path in sources:
        if REDIS not in path.parents:
            assert not set(names_run_in(path)) & set(SCRIPTS), path
            assert not re.search(r"scripts\.run", path.read_text()), path
