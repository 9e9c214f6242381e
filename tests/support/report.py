"""The last lines of `make test`: each layer's result, what was skipped and how to get it.

Usage: python -m tests.support.report JUNIT_XML...
"""

import sys
from collections import Counter, defaultdict
from pathlib import Path
from xml.etree import ElementTree

from tests.support.needs import REMEDY


def report(paths):
    lines, skips = [], defaultdict(Counter)
    for path in paths:
        if not path.exists():
            lines.append(f"{path.stem}: pytest ended without a result")
            continue
        suite = ElementTree.parse(path).find("testsuite")
        outcomes = Counter(map(_outcome, suite.iter("testcase")))
        counts = ", ".join(f"{count} {outcome}" for outcome, count in sorted(outcomes.items()))
        lines.append(f"{path.stem}: {counts or 'no tests'} in {float(suite.get('time')):.0f} s")
        for skip in suite.iterfind("testcase/skipped[@type='pytest.skip']"):
            reason, _, remedy = skip.get("message").partition(REMEDY)
            skips[remedy][reason] += 1
    for remedy, reasons in skips.items():
        lines.append(f"Skipped {reasons.total()}: {'; '.join(reasons)}.")
        if remedy:
            lines.append(f"  To run them, {remedy}.")
    return lines if skips else [*lines, "Nothing was skipped."]


def _outcome(case):
    tags = {child.tag for child in case}
    if tags & {"failure", "error"}:
        return "FAILED"
    return "skipped" if "skipped" in tags else "passed"


if __name__ == "__main__":
    print("", *report(map(Path, sys.argv[1:])), sep="\n")
