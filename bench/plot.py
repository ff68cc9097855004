"""Draws each row's speed relative to Triton, from what `run.py --json` wrote."""

from __future__ import annotations

import argparse
import json
from pathlib import Path
from typing import Any

from matplotlib import pyplot, ticker

SERIES = {"eft": "eft, on the same source", "eft.ops": "eft.ops", "torch": "torch, cuBLAS or cuDNN"}
COLOURS = {"eft": "#d9541e", "eft.ops": "#f2b134", "torch": "#9aa5b1"}


def speedups(row: dict[str, Any]) -> dict[str, float]:
    seconds = {peer: result["seconds"] for peer, result in row["results"].items() if "seconds" in result}
    return {peer: seconds["triton"] / seconds[peer] for peer in SERIES if {peer, "triton"} <= seconds.keys()}


def draw(rows: list[dict[str, Any]], path: Path) -> None:
    figure, axes = pyplot.subplots(figsize=(8, 1 + 0.42 * len(rows)), layout="constrained")
    for place, row in enumerate(rows):
        found = speedups(row)
        for index, (peer, speedup) in enumerate(found.items()):
            height = place + 0.28 * (index - (len(found) - 1) / 2)
            axes.barh(height, speedup - 1, 0.26, left=1, color=COLOURS[peer])
            axes.text(max(speedup, 1) * 1.02, height, f"{speedup:.2f}", va="center", fontsize=7)
    axes.set(xscale="log", yticks=range(len(rows)), yticklabels=[row["name"] for row in rows])
    axes.set(ylim=(len(rows) - 0.4, -0.6), xlabel="Speed relative to Triton")
    axes.xaxis.set(major_locator=ticker.LogLocator(2), minor_locator=ticker.NullLocator())
    axes.xaxis.set_major_formatter("{x:g}×")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.spines[["top", "right"]].set_visible(False)
    axes.legend([pyplot.Rectangle((0, 0), 1, 1, color=COLOURS[peer]) for peer in SERIES], SERIES.values())
    peer = rows[0]["results"]["triton"]
    axes.set_title(f"{peer['device']}, Triton {peer['version']}")
    pyplot.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "eft"})
    figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("picture", type=Path, help="its suffix chooses the format")
    options = parser.parse_args()
    rows = json.loads(options.results.read_text())["rows"]
    rows = [row for row in rows if row["clock"] == "device" and speedups(row)]
    if not rows:
        parser.error(f"{options.results} has no row of device time that Triton ran")
    draw(rows, options.picture)


if __name__ == "__main__":
    main()
