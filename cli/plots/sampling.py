"""A picture of a video's sampling: its saliency curve, and the picked frames."""

import math
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image, ImageOps

from framesift.cli.plots.saving import save
from framesift.pipeline import Sampling

FRAMES_IN_A_ROW = 8
CURVE, POINT = "#1f5fa8", "#d9480f"


def plot_sampling(sampling: Sampling, path: Path) -> None:
    save(lambda: draw_sampling(sampling), path)


def draw_sampling(sampling: Sampling) -> Figure:
    columns = min(len(sampling.pictures), FRAMES_IN_A_ROW)
    rows = math.ceil(len(sampling.pictures) / columns)
    height, width = sampling.pictures[0].shape[:2]
    row_height = 0.35 + 1.45 * min(height / width, 1.8)
    figure = Figure(figsize=(12, 3 + rows * row_height), dpi=110, layout="constrained")
    cells = figure.add_gridspec(1 + rows, columns, height_ratios=[2.6] + [row_height] * rows)

    curve = figure.add_subplot(cells[0, :])
    curve.plot(sampling.differences, color="0.75", linewidth=0.8, label="frame difference")
    curve.plot(sampling.saliency, color=CURVE, linewidth=2, label="saliency")
    edge = curve.get_xaxis_transform()
    curve.vlines(
        sampling.frame_index[sampling.pictured], 0, 1, transform=edge, color=POINT, linewidth=1, label="sample point"
    )
    if len(sampling.pictures) < len(sampling.frame_index):
        curve.vlines(sampling.frame_index, 0, 0.04, transform=edge, color=POINT, linewidth=0.5)
    curve.set(xlabel="frame", ylabel="change", xlim=(-0.5, sampling.frames - 0.5), ylim=(0, sampling.plot_height))
    curve.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside upper right", ncols=3, frameon=False)

    for place, (number, picture) in enumerate(zip(sampling.pictured, sampling.pictures, strict=True)):
        cell = figure.add_subplot(cells[1 + place // columns, place % columns])
        cell.imshow(ImageOps.contain(Image.fromarray(picture), (320, 320)))
        cell.set_title(f"frame {sampling.frame_index[number]}, {sampling.timestamp[number]:.2f} s", fontsize=9)
        cell.set_axis_off()
    return figure
