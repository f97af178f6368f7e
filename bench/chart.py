"""Draws the shared workloads as an SVG of bar charts, one panel per metric."""

from collections.abc import Iterator
from html import escape

from report import SYSTEM_LABELS, Medians, format_number
from workloads import AGENT_RATE, CHAIN_RATE, FANOUT_TIME, IDLE_MEMORY, LOADED_MEMORY, STEP_LATENCY

PANELS = {
    CHAIN_RATE: "more",
    AGENT_RATE: "more",
    STEP_LATENCY: "less",
    FANOUT_TIME: "less",
    IDLE_MEMORY: "less",
    LOADED_MEMORY: "less",
}
PANEL_WIDTH, LABEL_WIDTH, BAR_WIDTH, ROW_HEIGHT, MARGIN = 420, 84, 260, 22, 16
STYLE = """
text { font: 13px system-ui, sans-serif; fill: #24292f }
.title { font-weight: 600 } .hint { font-weight: 400; fill: #656d76 }
rect { fill: #afb8c1 } rect.hopwise { fill: #0969da } rect.page { fill: #fff }
"""


def draw_panel(metric: str, values: dict[str, float]) -> Iterator[str]:
    yield f'<text class="title" y="14">{escape(metric)} <tspan class="hint">({PANELS[metric]} is better)</tspan></text>'
    best_first = sorted(values, key=values.__getitem__, reverse=PANELS[metric] == "more")
    for row, system in enumerate(best_first, start=1):
        y, width = row * ROW_HEIGHT + 4, max(1, BAR_WIDTH * values[system] / max(values.values()))
        yield f'<text y="{y + 12}">{SYSTEM_LABELS[system]}</text>'
        yield f'<rect class="{system}" x="{LABEL_WIDTH}" y="{y}" width="{width:.1f}" height="15" rx="2"/>'
        yield f'<text x="{LABEL_WIDTH + width + 6:.1f}" y="{y + 12}">{format_number(values[system])}</text>'


def draw_chart(medians: Medians) -> str:
    plotted_metrics = [metric for metric in PANELS if metric in medians]
    elements, top = [], MARGIN
    for pair in (plotted_metrics[i : i + 2] for i in range(0, len(plotted_metrics), 2)):
        for column, metric in enumerate(pair):
            transform = f"translate({MARGIN + column * PANEL_WIDTH} {top})"
            elements += [f'<g transform="{transform}">', *draw_panel(metric, medians[metric]), "</g>"]
        top += (max(len(medians[metric]) for metric in pair) + 2) * ROW_HEIGHT
    return "\n".join(
        [
            f'<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 {2 * PANEL_WIDTH + MARGIN} {top}" role="img">',
            f"<title>Hopwise beside its peers</title><style>{STYLE}</style>",
            '<rect class="page" width="100%" height="100%" rx="6"/>',
            *elements,
            "</svg>\n",
        ]
    )
