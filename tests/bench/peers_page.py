"""The table and the chart of `docs/reference/peers.md`."""

import statistics
from html import escape

from tests.support.programs import ROOT

PAGE = ROOT / "docs/reference/peers.md"
_BEGIN, _END = "<!-- figures -->\n", "<!-- /figures -->\n"
_WIDTH, _LABELS, _LONGEST_BAR, _ROW, _TOP = 760, 220, 400, 32, 48


def _ratio(value):
    return f"{value:.2f}" if value < 10 else f"{value:.0f}"


def table(subjects, baseline):
    rows = [["Proxy", "CPU per request", "Ratio (range)", "Requests a second", "p50", "p99", "Peak resident"]]
    rows.append(["---"] * len(rows[0]))
    for each in subjects:
        ratios = each.ratios(baseline)
        ratio = f"{_ratio(statistics.median(ratios))} ({_ratio(min(ratios))}–{_ratio(max(ratios))})"
        waits = [f"{each.median(key) / 1000:.1f} ms" for key in ("p50", "p99")]
        cpu, rate = f"{each.median('cpu'):,.0f} µs", f"{each.median('rate'):,.0f}"
        rows.append([each.name, cpu, ratio, rate, *waits, f"{each.server.peak_megabytes():.0f} MB"])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def chart(subjects, baseline):
    title, most = "CPU per 1 KB chat request (less is better)", max(each.median("cpu") for each in subjects)
    height = _TOP + _ROW * len(subjects) + 8
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {_WIDTH} {height}" font-family="sans-serif"'
        ' font-size="14" role="img">',
        f'<title>{title}</title><rect width="100%" height="100%" fill="white"/>',
        f'<text x="16" y="28" font-weight="bold">{title}</text>',
    ]
    for row, each in enumerate(subjects):
        top, width = _TOP + _ROW * row, max(1, _LONGEST_BAR * each.median("cpu") / most)
        colour = "#1f6feb" if each.name.startswith("Sidegate") else "#8c959f"
        figure = f"{each.median('cpu'):,.0f} µs, {_ratio(statistics.median(each.ratios(baseline)))} ×"
        lines += [
            f'<text x="{_LABELS - 8}" y="{top + 16}" text-anchor="end">{escape(each.name)}</text>',
            f'<rect x="{_LABELS}" y="{top}" width="{width:.1f}" height="22" fill="{colour}"/>',
            f'<text x="{_LABELS + width + 8:.1f}" y="{top + 16}">{figure}</text>',
        ]
    return "\n".join([*lines, "</svg>\n"])


def publish(figures, svg):
    before, rest = PAGE.read_text().split(_BEGIN)
    PAGE.write_text(f"{before}{_BEGIN}{figures}{_END}{rest.split(_END)[1]}")
    PAGE.with_suffix(".svg").write_text(svg)
