"""The results as Markdown."""

from benchmarks.results import Row, Spread, best_peers

_NONE = "n/a"
_COLUMNS = {
    "requests_per_s": ("Requests/s", ".2f"),
    "tokens_per_s": ("Tokens/s", ".0f"),
    "first_token_ms": ("First token, ms", ".0f"),
    "inter_token_ms": ("Between tokens, ms", ".1f"),
    "longest_pause_ms": ("Longest pause, ms", ".0f"),
    "reply_ms": ("Reply, ms", ".1f"),
    "computed_tokens": ("Prompt tokens computed", ".0f"),
    "memory_mb": ("Memory, MB", ".0f"),
}


def markdown(rows: list[Row], subject: str) -> str:
    parts = [_ratios(best, subject)] if (best := best_peers(rows)) else []
    parts += [_details(rows), "Medians over the rounds, with the lowest and highest in brackets."]
    for row in rows:
        if row.short_replies:
            parts.append(
                f"{row.server} ended {row.short_replies} of its {row.workload} replies "
                "before the fixed length, so its requests/s are for less work."
            )
        if row.invalid_replies:
            parts.append(f"**{row.server} gave {row.invalid_replies} invalid {row.workload} replies.**")
    return "\n\n".join(parts) + "\n"


def _ratios(best: list[Row], subject: str) -> str:
    return _table(
        ["Workload", "Best peer", f"Requests/s, {subject} ÷ peer", f"First token, {subject} − peer, ms"],
        [
            [
                row.workload,
                row.server,
                _cell(row.subject_ratio, ".2f"),
                _cell(row.subject_first_token_delay_ms, "+.0f"),
            ]
            for row in best
        ],
    )


def _details(rows: list[Row]) -> str:
    return _table(
        ["Workload", "Server", *(title for title, _ in _COLUMNS.values()), "Tokens in / out"],
        [
            [
                row.workload,
                row.server,
                *(_cell(row.figures.get(name), spec) for name, (_, spec) in _COLUMNS.items()),
                " / ".join(
                    f"{row.figures[n].median:.0f}"
                    for n in ("prompt_tokens", "reply_tokens")
                    if n in row.figures
                ),
            ]
            for row in rows
        ],
    )


def _cell(spread: Spread | None, spec: str) -> str:
    if spread is None:
        return _NONE
    if spread.low == spread.high:
        return f"{spread.median:{spec}}"
    return f"{spread.median:{spec}} ({spread.low:{spec}} to {spread.high:{spec}})"


def _table(titles: list[str], rows: list[list[str]]) -> str:
    """Leaves out the columns that apply to no row."""
    columns = zip(titles, ["---"] * len(titles), *rows, strict=True)
    lines = zip(*(column for column in columns if set(column[2:]) != {_NONE}), strict=True)
    return "\n".join("| " + " | ".join(cell.replace("|", r"\|") for cell in line) + " |" for line in lines)
