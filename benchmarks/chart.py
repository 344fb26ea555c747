"""Draw the speed targets of the latest results, met and missed alike."""

import json

from _pinrun.stats.plots import figure
from benchmarks.harness import RESULTS

PICTURE = RESULTS / "performance.png"
PANELS = {"pairs": "Pairs", "decisions": "Decisions", "dna": "DNA"}


def main() -> None:
    with figure(PICTURE, len(PANELS)) as panels:
        for panel, (name, title) in zip(panels, PANELS.items(), strict=True):
            files = sorted(RESULTS.glob(f"{name}-*.json"))
            entries = [entry for file in files for entry in json.loads(file.read_bytes())]
            ratios = [entry for entry in entries if entry.get("at_least") and entry["unit"] == "x"]
            for row, entry in enumerate(ratios):
                colour = "tab:blue" if entry["met"] else "tab:orange"
                panel.barh(row, entry["value"], 0.35, color=colour)
                panel.vlines(entry["at_least"], row - 0.25, row + 0.25, "black")
                label = f" {entry['work']}, {entry['name']}: {entry['value']:.3g}"
                panel.text(0, row - 0.28, label, size=8, transform=panel.get_yaxis_transform())
            panel.set(title=title, xscale="log", yticks=[], ylim=(len(ratios) - 0.5, -0.7))
            panel.set(xlim=(0.5, None), xlabel="times as fast (black: the target; orange: missed)")
            panel.xaxis.set_major_formatter("{x:g}")
            panel.xaxis.set_minor_formatter("")
    print(f"wrote {PICTURE}")


if __name__ == "__main__":
    main()
