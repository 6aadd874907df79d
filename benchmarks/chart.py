"""Draw the README's chart from the first table under "Speed" in docs/benchmarks.md."""

import re
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

DOCS = Path(__file__).parent.parent / "docs"
OURS, PEER = "#1f5f99", "#a9b4bf"
BARS = ("ridgedask", "plain Dask, tuned", "plain Dask", "scikit-learn, float64")


def speed_table():
    section = (DOCS / "benchmarks.md").read_text(encoding="utf-8").partition("## Speed")[2]
    lines = re.search(r"(^\|.*\n)+", section, re.MULTILINE)[0].splitlines()
    rows = ([cell.strip(" *") for cell in line.strip("|").split("|")] for line in lines)
    return {label: cells for label, *cells in rows}


def draw(table):
    figure = Figure(figsize=(10, 2.4), layout="constrained")
    for column, axes in enumerate(figure.subplots(1, len(table["X"]), sharey=True)):
        cells = [table[label][column] for label in BARS]
        seconds = [float(cell.split()[0]) for cell in cells]
        axes.bar_label(axes.barh(BARS, seconds, color=[OURS, *[PEER] * (len(BARS) - 1)]), cells, padding=4, size=9)
        axes.set(xlim=(0, 1.9 * max(seconds)), ylim=(len(BARS) - 0.5, -0.5), xticks=[])
        axes.set_title(table["X"][column], size=10, loc="left")
        axes.tick_params(left=False)
        axes.spines[["top", "right", "bottom"]].set_visible(False)
    return figure


if __name__ == "__main__":
    # Fixed names and no date, so that the same figures give the same file.
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "speed"}):
        draw(speed_table()).savefig(DOCS / "speed.svg", metadata={"Date": None, "Creator": None})
