"""Draws Semel beside its peers, from the medians that `make bench ARGS="peers --json FILE"` saved."""

import argparse
import json
from html import escape
from pathlib import Path

from benchmarks.gateways import PlainProxy
from benchmarks.report import COLUMNS

RATE, LATENCY, MEMORY = "per_second", "p50_ms", "rss_mib"
UNITS = {RATE: "per second; more is better", LATENCY: "median ms; less is better", MEMORY: "peak MiB; less is better"}
# Title, scenario, appendfsync and figure, two to a row.
PANELS = [
    ("New keys, 64 connections", "new-keys", "always", RATE),
    ("Replays, 64 connections", "replays", "always", RATE),
    ("A new key, one connection, no fsync", "one-connection", "no", LATENCY),
    ("Gateway's memory under load", "new-keys", "always", MEMORY),
    ("Delivering messages", "drain", "always", RATE),
    ("Publish to receiver, idle, no fsync", "publish-latency", "no", LATENCY),
    ("Publishing singly (the peer includes its producer)", "publish", "always", RATE),
    ("Publishing in batches (likewise)", "publish-batches", "always", RATE),
]

# In pixels.
MARGIN, PANEL_WIDTH, HEADING_HEIGHT, ROW_HEIGHT, BAR_HEIGHT = 20, 430, 42, 22, 15
NAME_WIDTH, LONGEST_BAR, GAP = 178, 175, 6
# The chart brings its own background, since an image cannot know the colour of the page around it.
PAPER, EDGE, INK, FAINT_INK, SEMEL_BAR, PEER_BAR = "#ffffff", "#d0d7de", "#1f2328", "#59636e", "#0969da", "#afb8c1"


def _text(x, y, words, colour=INK, weight="normal"):
    return f'<text x="{x:.0f}" y="{y}" fill="{colour}" font-weight="{weight}">{escape(words)}</text>'


def _panel(x, y, title, figure, values):
    yield _text(x, y + 12, title, weight="bold")
    yield _text(x, y + 30, UNITS[figure], FAINT_INK)
    for row, (name, value) in enumerate(values.items()):
        top, width = y + HEADING_HEIGHT + row * ROW_HEIGHT, LONGEST_BAR * value / max(values.values())
        colour = PEER_BAR if row else SEMEL_BAR
        yield _text(x, top + 12, name)
        yield f'<rect x="{x + NAME_WIDTH}" y="{top}" width="{width:.1f}" height="{BAR_HEIGHT}" fill="{colour}"/>'
        yield _text(x + NAME_WIDTH + width + GAP, top + 12, format(value, COLUMNS[figure][1]))


def draw(saved):
    results = {(result["scenario"], result["fsync"]): result["systems"] for result in saved["results"]}
    shapes, y = [], MARGIN
    for pair in zip(PANELS[::2], PANELS[1::2], strict=True):
        rows = 0
        for column, (title, scenario, fsync, figure) in enumerate(pair):
            if (scenario, fsync) not in results:
                raise SystemExit(f"The file has no {scenario} with appendfsync {fsync}: run the whole group peers.")
            # The plain proxy protects nothing, so it is no alternative.
            values = {name: one[figure] for name, one in results[scenario, fsync].items() if name != PlainProxy.name}
            shapes += _panel(MARGIN + column * PANEL_WIDTH, y, title, figure, values)
            rows = max(rows, len(values))
        y += HEADING_HEIGHT + rows * ROW_HEIGHT + MARGIN
    caption = f"{saved['machine']}. One process for each service. Redis with appendfsync always, unless stated."
    width, height = 2 * PANEL_WIDTH + MARGIN, y + 12 + MARGIN
    lines = [
        f'<svg xmlns="http://www.w3.org/2000/svg" width="{width}" height="{height}" viewBox="0 0 {width} {height}"'
        ' role="img" font-family="Helvetica, Arial, sans-serif" font-size="13">',
        "<title>Semel beside its peers</title>",
        f'<rect x="0.5" y="0.5" width="{width - 1}" height="{height - 1}" rx="8" fill="{PAPER}" stroke="{EDGE}"/>',
        *shapes,
        _text(MARGIN, y + 12, caption, FAINT_INK),
        "</svg>",
    ]
    return "\n".join(lines) + "\n"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(prog="python -m benchmarks.chart", description=__doc__)
    parser.add_argument("medians", type=Path, metavar="FILE")
    parser.add_argument("--out", type=Path, default=Path("docs/performance.svg"), help="(default: %(default)s)")
    options = parser.parse_args()
    options.out.write_text(draw(json.loads(options.medians.read_text())))
