"""One measurement's figures, and what all the rounds come to."""

from collections.abc import Iterable
from dataclasses import dataclass
from itertools import pairwise
from statistics import mean, median

from benchmarks.client import Reply


@dataclass(frozen=True)
class Run:
    """One server on one workload in one round. An invalid reply takes time but counts for nothing."""

    workload: str
    server: str
    round: int
    figures: dict[str, float]
    short_replies: int
    errors: list[str]


@dataclass(frozen=True)
class Spread:
    median: float
    low: float
    high: float

    @classmethod
    def of(cls, values: Iterable[float]) -> "Spread":
        ordered = sorted(values)
        return cls(median(ordered), ordered[0], ordered[-1])


@dataclass(frozen=True)
class Row:
    """One server on one workload, over all rounds. The subject is the first server that was named."""

    workload: str
    server: str
    figures: dict[str, Spread]
    short_replies: int
    invalid_replies: int
    subject_ratio: Spread | None  # The subject's requests/s over this server's, round by round.
    subject_first_token_delay_ms: Spread | None


def figures(seconds: float, replies: list[Reply], memory_bytes: int, *, embeds: bool) -> dict[str, float]:
    valid = [reply for reply in replies if not reply.error]
    tokens = sum(reply.prompt_tokens if embeds else reply.tokens for reply in valid)
    found = {"requests_per_s": len(valid) / seconds, "tokens_per_s": tokens / seconds}
    if valid and embeds:
        found |= {
            "reply_ms": 1000 * median(r.times_s[0] for r in valid),
            "prompt_tokens": mean(r.prompt_tokens for r in valid),
        }
    elif valid:
        # Per token, not per chunk: a server may send several tokens in one.
        per_token = [(r.times_s[-1] - r.times_s[0]) / max(1, r.tokens - 1) for r in valid]
        pauses = [after - before for r in valid for before, after in pairwise(r.times_s)]
        found |= {
            "first_token_ms": 1000 * median(r.times_s[0] for r in valid),
            "inter_token_ms": 1000 * median(per_token),
            "longest_pause_ms": 1000 * max(pauses, default=0),
            "prompt_tokens": mean(r.prompt_tokens for r in valid),
            "computed_tokens": sum(r.prompt_tokens - r.cached_tokens for r in valid),
            "reply_tokens": mean(r.tokens for r in valid),
        }
    if memory_bytes:
        found["memory_mb"] = memory_bytes / 1e6
    return found


def summarize(runs: list[Run], subject: str) -> list[Row]:
    groups: dict[tuple[str, str], list[Run]] = {}
    for run in runs:
        groups.setdefault((run.workload, run.server), []).append(run)
    return [
        _row(group, [] if server == subject else groups.get((workload, subject), []))
        for (workload, server), group in groups.items()
    ]


def best_peers(rows: list[Row]) -> list[Row]:
    """The fastest peer on each workload. One whose replies fell short did less work, and comes last."""
    best: dict[str, Row] = {}
    for row in rows:
        if row.subject_ratio:
            best[row.workload] = max(best.get(row.workload, row), row, key=_rank)
    return list(best.values())


def _rank(row: Row) -> tuple[bool, float]:
    return not row.short_replies, row.figures["requests_per_s"].median


def _row(runs: list[Run], subject_runs: list[Run]) -> Row:
    names = dict.fromkeys(name for run in runs for name in run.figures)
    answered = {run.round: run.figures for run in subject_runs if run.figures["requests_per_s"]}
    pairs = [
        (answered[r.round], r.figures) for r in runs if r.round in answered and r.figures["requests_per_s"]
    ]
    ratios = [ours["requests_per_s"] / theirs["requests_per_s"] for ours, theirs in pairs]
    delays = [
        ours["first_token_ms"] - theirs["first_token_ms"]
        for ours, theirs in pairs
        if "first_token_ms" in ours
    ]
    return Row(
        runs[0].workload,
        runs[0].server,
        {name: Spread.of(run.figures[name] for run in runs if name in run.figures) for name in names},
        short_replies=sum(run.short_replies for run in runs),
        invalid_replies=sum(len(run.errors) for run in runs),
        subject_ratio=Spread.of(ratios) if pairs else None,
        subject_first_token_delay_ms=Spread.of(delays) if delays else None,
    )
