"""One run's speed-ups as a chart."""

from collections.abc import Sequence
from pathlib import Path

from bench.measure import Result

COLOURS = {"onnxruntime": "#1f6f8b", "openvino": "#e0a040"}
LONGEST_BAR = 4


def draw(results: Sequence[Result], path: Path) -> None:
    """A panel for each thread count, with a bar for each row and peer. Left of the line, the peer is faster."""
    from matplotlib.figure import Figure

    rows = list(dict.fromkeys(result.row for result in results))
    counts = sorted({result.threads for result in results})
    figure = Figure(figsize=(2 + 3.5 * len(counts), 1 + 0.24 * len(rows)), layout="constrained")
    panels = figure.subplots(1, len(counts), sharey=True, squeeze=False)[0]
    for axes, threads in zip(panels, counts, strict=True):
        for shift, (peer, colour) in zip((-0.2, 0.2), COLOURS.items(), strict=True):
            ratios = {rows.index(r.row): ratio for r in results if r.threads == threads and (ratio := r.speedup(peer))}
            lengths = [min(ratio, LONGEST_BAR) for ratio in ratios.values()]
            bars = axes.barh([place + shift for place in ratios], lengths, 0.4, color=colour, label=peer)
            axes.bar_label(bars, [f"{ratio:.2f}" for ratio in ratios.values()], fontsize=6, padding=2)
        axes.axvline(1, color="black", linewidth=0.7)
        axes.set(xlim=(0, LONGEST_BAR + 0.5), ylim=(len(rows) - 0.4, -0.6), title=f"threads: {threads}")
        axes.set_xlabel("times as fast as the peer")
        axes.set_yticks(range(len(rows)), rows, fontsize=8)
    panels[-1].legend(loc="upper right", fontsize=8)
    figure.savefig(path, dpi=110)
