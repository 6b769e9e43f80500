"""Time against sentence length, as an SVG without a background, in colours for light and dark."""

import re
from pathlib import Path

import matplotlib.pyplot as plt

from benchmarks.results import FASTPARSE, Results
from tests.support.workloads import LENGTH_WORKLOADS

PANELS = {
    "mst": "Best tree",
    "eisner": "Best projective tree",
    "matrix-tree marginals": "Marginals",
    "projective marginals": "Projective marginals",
}
GREY = "#7d8590"
# Colour and marker.
LINE_STYLES = {
    FASTPARSE: ("#2f81f7", "o"),
    "Numba": (GREY, "x"),
    "ufal": ("#d9640d", "s"),
    "ltp": ("#d9640d", "s"),
    "SuPar": ("#d9640d", "s"),
    "torch-struct": ("#2a9d63", "^"),
}
STYLE = {
    **dict.fromkeys(["text.color", "axes.labelcolor", "axes.edgecolor", "grid.color"], GREY),
    **dict.fromkeys(["xtick.color", "ytick.color"], GREY),
    **dict.fromkeys(["axes.spines.top", "axes.spines.right", "legend.frameon"], False),
    "grid.alpha": 0.25,
    "font.size": 11,
    "svg.fonttype": "none",
    "svg.hashsalt": "",  # The same results give the same file.
}
TIME_TICK_LABELS = {1e-7: "100 ns", 1e-6: "1 µs", 1e-5: "10 µs", 1e-4: "100 µs", 1e-3: "1 ms"}
TIME_TICK_LABELS |= {1e-2: "10 ms", 1e-1: "100 ms", 1: "1 s"}


@plt.rc_context(STYLE)
def draw_plot(results: Results, path: Path) -> None:
    figure, panels = plt.subplots(2, 2, figsize=(8, 6.5), sharex=True, layout="constrained")
    sentence_counts, lengths = zip(
        *(map(int, name.split("x")) for name in LENGTH_WORKLOADS), strict=True
    )
    for axes, (job, title) in zip(panels.flat, PANELS.items(), strict=True):
        axes.set(title=title, xscale="log", yscale="log")
        axes.set_yticks(list(TIME_TICK_LABELS), TIME_TICK_LABELS.values())
        axes.set_xticks(lengths, map(str, lengths))
        for implementation, (colour, marker) in LINE_STYLES.items():
            times = [
                results.get_seconds(job, workload, implementation) for workload in LENGTH_WORKLOADS
            ]
            if all(times):
                times = [time / count for time, count in zip(times, sentence_counts, strict=True)]
                axes.plot(
                    lengths, times, color=colour, marker=marker, markersize=4, label=implementation
                )
        axes.minorticks_off()
        axes.grid()
        axes.legend(labelcolor="linecolor", reverse=True)
    figure.supxlabel("words")
    figure.supylabel("time per sentence")
    figure.savefig(path, transparent=True, metadata={"Date": None, "Creator": None})
    plt.close(figure)
    # A hundredth of a point is enough, and the indentation is not needed.
    if path.suffix == ".svg":
        text = re.sub(r"(\.\d\d)\d+|(?<=\n) +", r"\1", path.read_text(encoding="utf-8"))
        path.write_text(text, encoding="utf-8")
