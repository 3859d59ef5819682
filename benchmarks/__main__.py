"""Runs each case beside its reference, and with --save writes the table and chart of docs/performance.md."""

import argparse
import json
import os
import re
import tempfile
from dataclasses import asdict
from pathlib import Path

from matplotlib.figure import Figure

from benchmarks.cases import (
    answers,
    clips,
    clusters,
    collections,
    embeddings,
    extraction,
    long_videos,
    sampling,
    scale,
    search,
    stores,
    training,
)
from benchmarks.harness import Row, hardware, table

ROOT = Path(__file__).parent.parent
RESULTS, PAGE, CHART = ROOT / "benchmarks/results.json", ROOT / "docs/performance.md", ROOT / "docs/images/speed.png"
GROUPS = {
    group.__name__: group
    for group in (
        extraction.interfaces, extraction.networks, extraction.feeding,
        extraction.start_up, extraction.recipes, extraction.growth,
        clusters.two_workers, clusters.many_workers,
        collections.collections, clips.clips, embeddings.siglip, search.search,
        sampling.sampling, sampling.long_video, stores.reading, stores.timelines, scale.index, scale.ten_million,
        training.training, training.dataset,
        answers.priors, answers.aligned, long_videos.ten_minutes, long_videos.three_hours,
    )
}  # fmt: skip


def as_table(rows):
    cells = [
        (row.case, f"{float(f'{row.ours:.3g}'):,g} {row.unit}", row.reference, row.theirs,
         row.speedup and f"{row.speedup:.2f}×", row.target, row.peak_gb)
        for row in rows
    ]  # fmt: skip
    return table(["Case", "framesift", "Reference", "Its figure", "Ratio", "Target", "Peak GB"], cells)


def draw(machines):
    rows = [
        (f"{row.case.replace('`', '')}  /  {row.reference}", row.speedup)
        for rows in machines.values()
        for row in rows
        if row.reference.startswith(("plain", "loader", "batched"))
    ]
    figure = Figure(figsize=(10, 1 + 0.32 * len(rows)), layout="constrained")
    axes = figure.add_subplot()
    axes.bar_label(axes.barh(range(len(rows)), [ratio for _, ratio in rows], color="#1f5fa8"), fmt=" %.2f×")
    axes.set_yticks(range(len(rows)), [label for label, _ in rows], fontsize=9)
    axes.axvline(1, color="0.3", linewidth=1)
    axes.set(xlabel="times as fast as the reference", ylim=(len(rows) - 0.4, -0.6))
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(CHART, dpi=100)


def save(machine, measured):
    """Replaces these groups' rows for this kind of machine, and keeps the rest."""
    results = json.loads(RESULTS.read_text()) if RESULTS.exists() else {}
    results.setdefault(machine, {}).update({name: list(map(asdict, rows)) for name, rows in measured.items()})
    RESULTS.write_text(json.dumps(results, indent=1, ensure_ascii=False) + "\n")
    machines = {m: [Row(**row) for name in GROUPS for row in found.get(name, [])] for m, found in results.items()}
    text = "\n\n".join(f"### {name}\n\n{as_table(rows)}" for name, rows in machines.items())
    PAGE.write_text(
        re.sub(r"(?s)(?<=<!-- results -->\n).*(?=<!-- end -->)", lambda _: f"\n{text}\n\n", PAGE.read_text())
    )
    draw(machines)


def main():
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)}; all by default")
    parser.add_argument("--data", type=Path, default=os.environ.get("FRAMESIFT_DATA"), help="see docs/performance.md")
    parser.add_argument("--save", action="store_true")
    options = parser.parse_args()
    if options.data is None or set(options.groups) - GROUPS.keys():
        parser.error(f"give --data, and groups from {', '.join(GROUPS)}")
    print(machine := hardware())
    for name in options.groups or GROUPS:
        with tempfile.TemporaryDirectory() as scratch:
            rows = list(GROUPS[name](options.data, Path(scratch)))
        print(as_table(rows), flush=True)
        if options.save:
            save(machine, {name: rows})


main()
