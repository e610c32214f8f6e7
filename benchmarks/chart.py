"""Draw the speed-ups in the first table of a Markdown page: python chart.py docs/performance.md docs/speed.png"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt


def main() -> None:
    page, picture = sys.argv[1:]
    table = next(part for part in Path(page).read_text().split("\n\n") if part.startswith("| module |"))
    rows = [[cell.strip() for cell in line.strip("|").split("|")] for line in table.splitlines()[2:]]
    sizes = list(dict.fromkeys(row[1] for row in rows))
    modules = list(dict.fromkeys(row[0] for row in rows))

    figure, axes = plt.subplots(figsize=(7.5, 3.4), layout="constrained")
    for i, module in enumerate(modules):
        places = [sizes.index(row[1]) + 0.27 * (i - 1) for row in rows if row[0] == module]
        bars = axes.bar(places, [float(row[5]) for row in rows if row[0] == module], 0.25, label=module)
        axes.bar_label(bars, fmt="%.1f×")
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set_xticks(range(len(sizes)), sizes)
    axes.set(xlabel="positions × channels", ylabel="speed-up", title="A training pass, against the fastest peer")
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend(frameon=False)
    figure.savefig(picture, dpi=110, metadata={"Software": None})


if __name__ == "__main__":
    main()
