import numpy as np
import pytest
import torch

from framesift.cli.plots.answer import draw_answer, plot_answer
from framesift.models import Answer
from framesift.models.qa.nets.model import Attention
from framesift.schemas import FramesiftError


def answer_with(attention, samples=2):
    return Answer("Who runs?", "$x_$", [("$x_$", 0.9)], [], list(range(samples)), [0.0] * samples, attention)


def test_the_plot_lights_the_attended_cell_and_names_each_row():
    cells = torch.tensor([[0.01, 0.97], [0.01, 0.01]]).expand(2, 2, 2)
    attention = {
        "spatial": Attention(("sample", "y", "x"), cells),
        "motion": Attention(("sample",), torch.tensor([0.2, 0.8])),
        "appearance": Attention(("word", "sample"), torch.eye(2)),
    }
    _, lit, rows = draw_answer(answer_with(attention), [np.full((30, 50, 3), 200, np.uint8)] * 2).subfigs
    picture = lit.axes[0].images[0].get_array()
    assert picture[:15, 25:].min() > 3 * max(picture[15:].max(), picture[:, :25].max())
    labels = [label.get_text() for label in rows.axes[0].get_yticklabels()]
    assert labels == ["motion", "appearance: who", "appearance: runs"]


def test_a_plot_needs_no_attention_but_a_known_format(tmp_path):
    answer, pictures = answer_with({}, samples=9), [np.zeros((40, 20, 3), np.uint8)] * 9
    plot_answer(answer, pictures, tmp_path / "plot.png")
    assert (tmp_path / "plot.png").read_bytes().startswith(b"\x89PNG")
    with pytest.raises(FramesiftError, match="End its name with .png"):
        plot_answer(answer, pictures, tmp_path / "plot.docx")


def test_no_focus_is_dim_and_the_plots_weights_stand_under_their_frames():
    cells = torch.stack([torch.full((4, 4), 1 / 16), torch.eye(16)[0].view(4, 4)] * 5)
    attention = {"spatial": Attention(("sample", "y", "x"), cells), "motion": Attention(("sample",), torch.rand(10))}
    asked = Answer("Who?", "me", [("me", 1.0)], [], list(range(10)), [0.0] * 10, attention)
    figure = draw_answer(asked, [np.full((40, 40, 3), 255, np.uint8)] * 10)
    figure.draw_without_rendering()
    panels = [panel.axes for panel in figure.subfigs]  # frames, lit frames and weights, in turn
    frames, lit = ([image for panel in panels[kind::3] for axes in panel for image in axes.images] for kind in (0, 1))
    weights = [text for panel in panels[2::3] for text in panel[0].texts]
    assert lit[0].get_array().max() < lit[1].get_array().max() / 2
    for frame, weight in zip(frames, weights, strict=True):
        above, below = frame.get_window_extent(), weight.get_window_extent()
        assert above.x0 < below.x0 < below.x1 < above.x1 and below.y1 < above.y0
