"""Requests per second as an SVG bar chart, a panel for each workload."""

from html import escape

from benchmarks.results import Row, best_peers

# Mid-tones on no background read on light and dark pages alike, whatever the system's own theme is.
_TEXT, _SUBJECT, _PEER, _RANGE = "#78808a", "#2f81f7", "#8c959f", "#d1640f"
_LINE, _BAR_WIDTH, _CHARACTER_WIDTH = 24, 440, 7.5


def svg(rows: list[Row], subject: str) -> str:
    left = round(24 + _CHARACTER_WIDTH * max(len(row.server) for row in rows))
    ratios = {row.workload: row.subject_ratio.median for row in best_peers(rows) if row.subject_ratio}
    caption = "Requests per second: median and range of the rounds. Each workload has its own scale."
    parts, y = [_text(8, _LINE, caption)], _LINE
    for workload in dict.fromkeys(row.workload for row in rows):
        y += _LINE * 3 // 2
        gain = f": {ratios[workload]:.2f}× the best peer" if workload in ratios else ""
        parts.append(_text(8, y, workload.capitalize() + gain, 'font-weight="bold" font-size="15"'))
        panel = [row for row in rows if row.workload == workload]
        scale = _BAR_WIDTH / (max(row.figures["requests_per_s"].high for row in panel) or 1)
        for row in panel:
            y += _LINE
            parts.append(_bar(row, left, y, scale, _SUBJECT if row.server == subject else _PEER))
    width, height = left + _BAR_WIDTH + 150, y + _LINE
    return (
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" viewBox="0 0 {width} {height}" role="img" '
        f'font-family="system-ui, sans-serif" font-size="13" fill="{_TEXT}">\n<title>{caption}</title>\n'
        + "\n".join(parts)
        + "\n</svg>\n"
    )


def _bar(row: Row, left: int, y: int, scale: float, colour: str) -> str:
    rate = row.figures["requests_per_s"]
    low, high = left + rate.low * scale, left + rate.high * scale
    note = " (invalid replies)" if row.invalid_replies else " (shorter replies)" if row.short_replies else ""
    whisker = f"M{low:.1f} {y - 8.5}v8m0 -4H{high:.1f}m0 -4v8"
    return (
        _text(left - 8, y, row.server, 'text-anchor="end"')
        + f'<rect x="{left}" y="{y - 13}" width="{rate.median * scale:.1f}" height="17" fill="{colour}"/>'
        + f'<path d="{whisker}" fill="none" stroke="{_RANGE}" stroke-width="1.5"/>'
        + _text(round(high + 8), y, f"{rate.median:.2f}{note}")
    )


def _text(x: int, y: int, text: str, attributes: str = "") -> str:
    return f'<text x="{x}" y="{y}" {attributes}>{escape(text)}</text>'
