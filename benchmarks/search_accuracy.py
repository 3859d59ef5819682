"""How well `search` and `duplicates` do on the real clips in $FRAMESIFT_DATA.

    python -m benchmarks.search_accuracy {captions,calibration,held-out} [--recipe NAME] [--work DIR]

captions     each MSVD caption as a query, with the `siglip` recipe
calibration  copies of the clips that the thresholds of `duplicates` were chosen on
held-out     the same for other clips, of other cameras

Copies and stores stay in the work folder, so an interrupted benchmark goes on where it stopped.
"""

import argparse
import csv
import os
from itertools import combinations
from pathlib import Path
from statistics import fmean

import av

from benchmarks.harness import print_table
from benchmarks.videos import clips_in
from framesift.pipeline import duplicates, extract, search

CHANGES = {
    "re-encoded": {"crf": 30},
    "resized": {"scale": 0.5},
    "trimmed": {"trim": (0.1, 0)},
    "mpeg4": {"codec": "mpeg4"},
    "all": {"scale": 0.75, "trim": (0.04, 0.04), "crf": 28},
}
PARTS = {"calibration": (slice(20), "01"), "held-out": (slice(20, None), "23")}  # MSVD clips, and the fights' folds


def read_rows(path):
    with path.open(newline="") as file:
        return list(csv.DictReader(file))


def captions(data, store):
    extract(data / "videos/msvd", store, recipe="siglip")
    rows = read_rows(data / "annotations/msvd-captions.csv")
    found = [[hit.id for hit in hits] for hits in search(store, [row["caption"] for row in rows], top=5)]
    shares = (fmean(row["video"] in ids[:top] for row, ids in zip(rows, found, strict=True)) for top in (1, 5))
    print_table(["Captions", "Clip is first", "Among five"], [[len(rows), *(f"{share:.1%}" for share in shares)]])


def write_copy(clip, path, codec="libx264", crf=23, scale=1, trim=(0, 0)):
    with av.open(clip) as source, av.open(path, "w") as out:
        frames, rate = list(source.decode(video=0)), source.streams.video[0].average_rate.limit_denominator(1001)
        options = {"preset": "veryfast", "crf": str(crf)} if codec == "libx264" else {"qmin": "6", "qmax": "6"}
        stream = out.add_stream(codec, rate, options=options)
        stream.width, stream.height = (2 * round(side * scale / 2) for side in (frames[0].width, frames[0].height))
        stream.thread_count = 1
        for number, frame in enumerate(frames[round(trim[0] * len(frames)) : round((1 - trim[1]) * len(frames))]):
            frame = frame.reformat(stream.width, stream.height, "yuv420p", interpolation="BICUBIC")
            frame.pts, frame.time_base, frame.pict_type = number, 1 / rate, 0
            out.mux(stream.encode(frame))
        out.mux(stream.encode())


def copies(data, part, videos, store, recipe):
    """Each MSVD clip gets two copies, and every other fight clip one."""
    some, folds = PARTS[part]
    msvd, rows = clips_in(data / "videos/msvd")[some], read_rows(data / "videos/fight/questions.csv")
    fights = sorted(data / "videos/fight" / row["video"] for row in rows if row["fold"] in folds)
    videos.mkdir(parents=True, exist_ok=True)
    made = {kind: [] for kind in CHANGES}
    for number, clip in enumerate(msvd + msvd + fights[::2]):
        kind = list(CHANGES)[(number + 2 * (number >= len(msvd))) % len(CHANGES)]
        made[kind].append(frozenset([clip.name, name := f"{clip.stem}.{kind}.mp4"]))
        if not (videos / name).exists():
            write_copy(clip, videos / ".part.mp4", **CHANGES[kind])
            (videos / ".part.mp4").rename(videos / name)
    for clip in msvd + fights:
        if not (videos / clip.name).exists():
            (videos / clip.name).symlink_to(clip.resolve())
    extract(videos, store, recipe=recipe, motion="none")

    reported = {frozenset(pair) for group in duplicates(store) for pair in combinations(group, 2)}
    false = sorted(sorted(pair) for pair in reported if len({name.partition(".")[0] for name in pair}) > 1)
    print_table(
        ["Copy", "Made", "Found"], [[kind, len(pairs), len(reported & {*pairs})] for kind, pairs in made.items()]
    )
    print(f"{len(false)} of the {len(reported)} reported pairs are of different clips", *false, sep="\n")


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("case", choices=["captions", *PARTS])
    parser.add_argument("--recipe", default="quick", help="for the copies")
    parser.add_argument("--work", type=Path, default=Path("build/search-accuracy"))
    options, data = parser.parse_args(), Path(os.environ["FRAMESIFT_DATA"])
    if options.case == "captions":
        captions(data, options.work / "captions.zarr")
    else:
        store = options.work / f"{options.case}-{Path(options.recipe).stem}.zarr"
        copies(data, options.case, options.work / options.case, store, options.recipe)


if __name__ == "__main__":
    main()
