"""Draw the latest results: pinrun beside each peer, a panel for each job."""

import json
from collections import defaultdict
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, TypeAlias

from _pinrun.stats.plots import canvas
from benchmarks.harness import OURS, RESULTS

PICTURE = RESULTS / "performance.png"
FAMILIES = ("decisions", "pairs", "dna")
UNITS = {"tokens/s": "tokens a second", "pairs/s": "pairs a second"}

Races: TypeAlias = dict[tuple[str, str], dict[str, float]]


def races(entries: Iterable[Mapping[str, Any]]) -> Races:
    """By job and unit, the rates of every contestant, wherever pinrun was one."""
    found: Races = defaultdict(dict)
    for entry in entries:
        if entry["unit"] in UNITS:
            found[entry["work"], entry["unit"]][entry["name"]] = entry["value"]
    return {job: rates for job, rates in found.items() if any(n.startswith(OURS) for n in rates)}


def draw(jobs: Races, picture: Path) -> None:
    rows = -(-len(jobs) // 2)
    with canvas(picture, 11, 2.4 * rows) as drawing:
        for number, ((work, unit), rates) in enumerate(jobs.items(), 1):
            panel, names = (
                drawing.add_subplot(rows, 2, number),
                sorted(rates, key=rates.__getitem__),
            )
            values = [rates[name] for name in names]
            colours = ["tab:blue" if name.startswith(OURS) else "darkgray" for name in names]
            labels = [f"{value:,.0f}" if value >= 100 else f"{value:.3g}" for value in values]
            panel.bar_label(panel.barh(names, values, color=colours), labels, padding=3)
            panel.set(xlabel=f"{UNITS[unit]} (more is faster)", xticks=[])
            panel.set_title(work[0].upper() + work[1:], loc="left")
            panel.margins(x=0.12)


def main() -> None:
    files = [file for family in FAMILIES for file in RESULTS.glob(f"{family}-speed.json")]
    jobs = races(entry for file in files for entry in json.loads(file.read_bytes()))
    if not jobs:
        raise SystemExit(f"{RESULTS} has no results to draw; run a benchmark's speed section first")
    draw(jobs, PICTURE)
    print(f"wrote {PICTURE}")


if __name__ == "__main__":
    main()
